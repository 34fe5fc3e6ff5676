"""Reads past engine metrics from Prometheus, newest first, in chunks that can each be stored on their own."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import aiohttp

from foreshock.ingest.engines.catalogue import METRIC_NAMES
from foreshock.ingest.engines.fetch import SourceError
from foreshock.ingest.engines.query_api import QueryApi, ScrapeDeduplicator, TimeSeries
from foreshock.ingest.engines.targets import TargetTracker
from foreshock.ingest.names import NameMapper
from foreshock.schemas.config.engines import PrometheusServer
from foreshock.schemas.config.ingest import IngestConfig
from foreshock.schemas.events import EngineEvent

_POINTS_PER_QUERY = 200_000  # keeps a chunk to a few megabytes, and the load on a production Prometheus low
_SCRAPE_INTERVAL_MAX_S = 65
_FIRST_STEPS, _MAX_STEPS = 10, 720


@dataclass(frozen=True)
class BackfillRange:
    """Both ends are multiples of the step, so that reading the same days again gives the same events."""

    start_s: int
    end_s: int
    step_s: int
    with_buckets: bool = False


@dataclass(frozen=True)
class BackfillChunk:
    """Adjacent chunks share the samples on their border, because a counter's first sample is only a baseline."""

    start_s: int
    events: list[EngineEvent]


async def read_range(
    servers: Sequence[PrometheusServer], config: IngestConfig, session: aiohttp.ClientSession, time_range: BackfillRange
) -> AsyncIterator[BackfillChunk]:
    """Each chunk combines all the servers, since one pool may span several. Raises SourceError."""
    apis, names = [QueryApi(server, session) for server in servers], NameMapper(config)
    metrics = [name for name in METRIC_NAMES if time_range.with_buckets or not name.endswith("_bucket")]
    # A bare selector would repeat the last sample before an outage for five minutes, which reads as no demand.
    fresh_s = max(time_range.step_s - 1, _SCRAPE_INTERVAL_MAX_S)
    end_s, steps = time_range.end_s, _FIRST_STEPS
    while end_s > time_range.start_s:
        start_s = max(end_s - steps * time_range.step_s, time_range.start_s)
        events, series_count = [], 1
        peers: list[TargetTracker] = []
        for server, api in zip(servers, apis, strict=True):
            try:
                series = await api.query_range(
                    f"last_over_time({api.selector(metrics)}[{fresh_s}s])", start_s, end_s, time_range.step_s
                )
            except SourceError as error:
                raise SourceError(f"{api.name}: {error}") from None
            events += _events(series, TargetTracker(server, names, peers), end_s, time_range.step_s)
            series_count += len(series)
        yield BackfillChunk(start_s, events)
        end_s, steps = start_s, max(min(_POINTS_PER_QUERY // series_count, 4 * steps, _MAX_STEPS), 1)


def _events(series: Sequence[TimeSeries], tracker: TargetTracker, end_s: int, step_s: int) -> list[EngineEvent]:
    events, last_seen_s = [], {}
    for scrape in ScrapeDeduplicator().unseen(series):
        events += tracker.answered(*scrape)
        last_seen_s[scrape.target] = scrape.time_s
    for target, seen_s in last_seen_s.items():
        if seen_s < end_s:
            events += tracker.left(target, seen_s + step_s)
    return events
