"""`foreshock announce`: drafts for the status page, the product and support, filled in from an incident."""

import argparse

from foreshock.cli import client
from foreshock.cli.output import print_json, printable_lines
from foreshock.cli.reading import open_reader
from foreshock.delivery.announcements import draft_announcements, latest_incident
from foreshock.errors import UserError
from foreshock.schemas.config.root import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="an alert's id (default: the latest that paged)")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    client.add_url_argument(parser)


def run(args: argparse.Namespace, config: Config) -> int:
    with open_reader(config, args.url) as history:
        alert_id = args.id or latest_incident(history)
        drafts = draft_announcements(history, config, alert_id) if alert_id else None
    if drafts is None:
        problem = "history has no incident with this id" if args.id else "nothing has paged yet, so name an alert"
        raise UserError(f'{problem}; list them with: foreshock sql "SELECT id, pool, kind, started FROM incidents"')
    if args.format == "json":
        print_json({"announcements": drafts})
    else:
        print("\n\n".join(f"--- {name} ---\n{printable_lines(text)}" for name, text in drafts.items()))
    return 0
