"""`foreshock report`: the warnings that were given, beside the breaches that happened."""

import argparse
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from foreshock.cli import client
from foreshock.cli.output import print_json, print_table, printable
from foreshock.cli.reading import open_reader
from foreshock.delivery.report.building import build_report
from foreshock.delivery.report.model import FORESHOCK, BreachEntry, Report
from foreshock.schemas.config.root import Config
from foreshock.schemas.periods import duration

_BRIEF_SHOWN = 10
_OUTCOMES = {
    "breach": "a real breach",
    "brief_breach": "a brief breach",
    "acted_on": "no breach; replicas were added or load was shed",
    "open": "no breach so far",
    "not_measured": "unknown; latency was not measured",
    "false_alarm": "false alarm",
    None: "not about latency",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", default="7d", help="a date or time, or a length back from the end (default: 7d)")
    parser.add_argument("--until", help="a date or time, or a length ago (default: where history ends)")
    parser.add_argument("--pool", default="", help="only this pool")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    client.add_url_argument(parser)


def run(args: argparse.Namespace, config: Config) -> int:
    if client.is_running(config, args.url):
        params = {"since": args.since, "until": args.until, "pool": args.pool}
        report = Report.model_validate(client.call(config, "GET", "/v1/report", params=params, url=args.url))
    else:
        with open_reader(config) as history:
            report = build_report(history, config, args.since, args.until, args.pool, time.time())
    if args.format == "json":
        print_json(report.model_dump(mode="json"))
    else:
        _print(report)
    return 0


def _print(report: Report) -> None:
    print(f"From {_time(report.since)} to {_time(report.until)} UTC")
    if not report.pools:
        print("History holds nothing for this period. Run the service, or store files with `foreshock replay`.")
        return
    rules = list(report.scores)
    _section(
        "Real breaches warned of, and the price in alarms",
        ("rule", "a cold start ahead", "later", "missed", "false alarms", "would-be pages", "false pages"),
        [(rule, *score.model_dump().values()) for rule, score in report.scores.items()],
    )
    header = (
        "pool",
        "began",
        "lasted",
        "slow or refused" if report.quotas else "slow requests",
        *rules,
        "cause",
        "page",
    )
    _section("Real breaches", header, [_breach_row(breach, rules) for breach in report.breaches])
    if brief := report.brief_breaches:
        worst = sorted(brief, key=lambda breach: -breach.slow_requests)[:_BRIEF_SHOWN]
        some = f" (the worst {len(worst)} of {len(brief)})" if len(worst) < len(brief) else ""
        _section(
            f"Breaches of under 3 minutes in all, not scored{some}",
            header,
            [_breach_row(breach, rules) for breach in worst],
        )
    _section(
        f"{FORESHOCK}'s warnings that no breach followed",
        ("pool", "began", "lasted", "alert", "what came of it"),
        [
            (each.pool, _time(each.start), duration(each.end - each.start), each.kind, _OUTCOMES[each.outcome])
            for each in report.warnings
            if each.outcome not in ("breach", "brief_breach")
        ],
    )
    _section(
        f"{FORESHOCK}'s would-be pages",
        ("pool", "time", "alert", "what came of it", "id"),
        [(each.pool, _time(each.time), each.kind, _OUTCOMES[each.outcome], each.alert) for each in report.pages],
    )
    _print_capacity(report)
    if report.not_measured:
        print(
            "\nNo breach can be seen without time to first token, or durations and a `duration_p95_ms`: "
            + printable(", ".join(report.not_measured))
        )


def _print_capacity(report: Report) -> None:
    if report.replica_hours or not report.quotas:
        _section(
            "Replica-hours",
            ("pool", "wanted", "used"),
            [(each.pool, round(each.wanted, 2), each.used and round(each.used, 2)) for each in report.replica_hours],
        )
    if report.quotas:
        rows = [
            (each.pool, None if each.peak_load is None else f"{each.peak_load:.0%}", unit, round(quota), needed)
            for each in report.quotas
            for unit, quota, needed in (
                ("tokens", each.tokens_per_minute, each.tokens_needed),
                ("requests", each.requests_per_minute, each.requests_needed),
            )
            if quota
        ]
        _section("Quotas, a minute", ("pool", "peak load", "of", "quota", "most needed"), rows)


def _section(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}{'' if rows else ': none'}")
    if rows:
        print_table(header, rows)


def _breach_row(breach: BreachEntry, rules: list[str]) -> Sequence[object]:
    when = (_time(breach.start), duration(breach.end - breach.start))
    leads = (_lead(breach.lead_s[rule]) for rule in rules)
    return (breach.pool, *when, breach.slow_requests, *leads, breach.cause, "yes" if breach.would_page else "no")


def _lead(lead_s: float | None) -> str:
    return "missed" if lead_s is None else f"{duration(abs(lead_s))} {'before' if lead_s >= 0 else 'after'}"


def _time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M}"
