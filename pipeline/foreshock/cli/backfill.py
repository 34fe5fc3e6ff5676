"""`foreshock backfill`: past weeks from Prometheus into history, so that forecasts need not wait for them."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from foreshock.cli import client
from foreshock.cli.output import print_table, warn
from foreshock.errors import UnavailableError, UserError
from foreshock.schemas.config.engines import BACKFILL_STEPS_S, PrometheusServer
from foreshock.schemas.config.loading import validated
from foreshock.schemas.config.root import Config
from foreshock.schemas.events import EngineEvent
from foreshock.schemas.fields import rfc3339

MAX_DAYS = 400
_DAY_S = 86_400

Store = Callable[[Sequence[EngineEvent]], dict[str, int]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--days", type=float, default=28, help="how far back to read (default: 28)")
    parser.add_argument(
        "--step", type=int, choices=BACKFILL_STEPS_S, default=60, help="seconds between samples (default: 60)"
    )
    parser.add_argument(
        "--histograms",
        action="store_true",
        help="read histogram buckets too, which a replay needs to judge latency; about ten times the data",
    )
    parser.add_argument("--prometheus", metavar="URL", help="read this server instead of those in the configuration")
    client.add_url_argument(parser)


def run(args: argparse.Namespace, config: Config) -> int:
    if not 0 < args.days <= MAX_DAYS:
        raise UserError(f"--days: must be above 0 and at most {MAX_DAYS}")
    named = [validated(PrometheusServer, {"url": args.prometheus}, "--prometheus")] if args.prometheus else []
    servers = named or config.prometheus
    if not servers:
        raise UserError("there is no Prometheus to read; give --prometheus URL, or list one under `prometheus`")
    with _opened_store(config, args) as store:
        spans, stored = asyncio.run(_backfill(servers, config, args, store))
    if not spans:
        raise UserError(
            f"no metrics of a known engine in the last {args.days:g} days; check the address and `selector`"
        )
    rows = [(pool, rfc3339(first_s), rfc3339(last_s)) for pool, (first_s, last_s) in sorted(spans.items())]
    print_table(("pool", "from", "to"), rows)
    print(f"Stored {stored['samples']:,} engine samples and {stored['windows']:,} windows. Nobody was notified.")
    return 0


async def _backfill(
    servers: Sequence[PrometheusServer], config: Config, args: argparse.Namespace, store: Store
) -> tuple[dict[str, tuple[float, float]], Counter[str]]:
    """For each pool the first and last time found, and how much was stored."""
    from foreshock.ingest.engines.fetch import SourceError, open_session
    from foreshock.ingest.engines.range_query import BackfillRange, read_range

    end_s = int(time.time()) // args.step * args.step
    time_range = BackfillRange(
        end_s - max(round(args.days * _DAY_S / args.step), 1) * args.step, end_s, args.step, args.histograms
    )
    spans: dict[str, tuple[float, float]] = {}
    stored: Counter[str] = Counter()
    days_told = 0
    async with open_session() as session:
        try:
            async for chunk in read_range(servers, config, session, time_range):
                for event in chunk.events:
                    first_s, last_s = spans.get(event.pool or "", (event.time, event.time))
                    spans[event.pool or ""] = min(first_s, event.time), max(last_s, event.time)
                if chunk.events:
                    stored.update(await asyncio.to_thread(store, chunk.events))
                    if (days := (end_s - chunk.start_s) // _DAY_S) > days_told:
                        warn(f"{days} of {args.days:g} days read")
                        days_told = days
        except SourceError as error:
            raise UnavailableError(f"{error}. What was read is stored, and running this again is safe") from None
    return spans, stored


@contextmanager
def _opened_store(config: Config, args: argparse.Namespace) -> Iterator[Store]:
    if client.is_running(config, args.url) and (args.url or not config.clickhouse):

        def post(events: Sequence[EngineEvent]) -> dict[str, int]:
            body = "\n".join(event.model_dump_json(exclude_none=True) for event in events).encode()
            return dict(client.call(config, "POST", "/v1/backfill", body, params={"step_s": args.step}, url=args.url))

        yield post
        return
    from foreshock.history.store import History
    from foreshock.ingest.engines.backfill import BACKFILL, store_backfill
    from foreshock.schemas.columns import table_of

    with History.open(config) as history:
        yield lambda events: store_backfill(history, table_of(events, BACKFILL, time.time()), args.step)
