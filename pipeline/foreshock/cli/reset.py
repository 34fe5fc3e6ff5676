"""`foreshock reset`: make one pool learn again, or forget it."""

import argparse

from foreshock.cli import client
from foreshock.cli.arguments import add_author_argument, pool_path
from foreshock.cli.output import printable
from foreshock.schemas.config.root import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pool", metavar="POOL")
    parser.add_argument(
        "--forget",
        action="store_true",
        help="also resolve its alerts, and drop its ladder step, replica count, silences, overrides and reservations",
    )
    parser.add_argument("--reason", default="", help="for the audit trail")
    add_author_argument(parser)
    client.add_url_argument(parser)


def run(args: argparse.Namespace, config: Config) -> int:
    body = {"forget": args.forget, "author": args.author, "reason": args.reason}
    client.call(config, "POST", pool_path(args.pool, "resets"), body, url=args.url)
    if args.forget:
        print(printable(f"{args.pool} is forgotten and its alerts resolve. Its next event begins it anew."))
    else:
        print(
            printable(f"{args.pool} learns again. It keeps its open alerts, ladder step, replica count and controls.")
        )
    return 0
