"""Reads raw series through the Prometheus query API, and regroups them into the scrapes that they came from."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import aiohttp
import msgspec

from foreshock.ingest.engines.exposition import MetricSample, plain_name
from foreshock.ingest.engines.fetch import MetricsEndpoint, SourceError, refusal, shown
from foreshock.ingest.engines.recognise import EngineSnapshot, recognise
from foreshock.schemas.config.engines import PrometheusServer

MAX_ANSWER_BYTES = 256 << 20
# Two jobs, or the two halves of a highly available pair, may both scrape one target. These tell them apart.
_REPORTER_LABELS = ("job", "service", "endpoint", "prometheus", "prometheus_replica", "replica", "__replica__")
_HANDOVER_S = 90  # a reporter that has been silent for this long is replaced


class TimeSeries(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []
    value: tuple[float, str] | None = None


class _QueryData(msgspec.Struct):
    result: list[TimeSeries] = []


class _QueryResponse(msgspec.Struct):
    status: str
    data: _QueryData = msgspec.field(default_factory=_QueryData)
    error: str = ""


class Scrape(NamedTuple):
    target: str
    time_s: float
    snapshots: list[EngineSnapshot]


class QueryApi:
    def __init__(self, config: PrometheusServer, session: aiohttp.ClientSession) -> None:
        self._endpoint, self._matchers = MetricsEndpoint(config, session, MAX_ANSWER_BYTES), config.selector
        self.name = shown(self._endpoint.url)

    def selector(self, names: Collection[str]) -> str:
        """Selects these metrics in any of their spellings."""
        pattern = "|".join(name.replace("_", "[_:]", 1) for name in sorted(names))
        return f'{{__name__=~"(ray_)?({pattern})",{self._matchers}}}'

    async def query(self, expression: str) -> list[TimeSeries]:
        """Evaluated at the server's own current time, so that clock skew between it and us loses no samples."""
        return await self._ask("query", {"query": expression})

    async def query_range(self, expression: str, start_s: int, end_s: int, step_s: int) -> list[TimeSeries]:
        form = {"query": expression, "start": str(start_s), "end": str(end_s), "step": str(step_s)}
        return await self._ask("query_range", form)

    async def _ask(self, route: str, form: Mapping[str, str]) -> list[TimeSeries]:
        base = self._endpoint.url
        url = base.with_path(f"{base.path.rstrip('/').removesuffix('/api/v1')}/api/v1/{route}", keep_query=True)
        status, body = await self._endpoint.call(url, form)
        try:
            answer = msgspec.json.decode(body, type=_QueryResponse)
        except (ValueError, msgspec.DecodeError, RecursionError):
            if status == 200:
                raise SourceError("its answer is not that of the Prometheus query API") from None
            raise refusal(status) from None
        if answer.status != "success":
            raise SourceError(f"refused the query (HTTP {status}): {answer.error[:300]}")
        return answer.data.result


class ScrapeDeduplicator:
    """Gives each target's scrapes once and in order, from one reporter (a Prometheus job or replica) at a time.

    Mixing reporters could make a counter step back, which reads as a restart and then as a surge.
    """

    def __init__(self) -> None:
        # The time and reporter of each target's last scrape.
        self._newest: dict[str, tuple[float, tuple[str, ...]]] = {}

    @property
    def targets(self) -> Collection[str]:
        return self._newest.keys()

    def forget(self, before_s: float = 0.0, after_s: float = math.inf) -> None:
        """Drop the targets whose last scrape is outside these times."""
        self._newest = {target: last for target, last in self._newest.items() if before_s <= last[0] <= after_s}

    def unseen(self, answer: Iterable[TimeSeries]) -> list[Scrape]:
        scrapes: dict[tuple[float, str, tuple[str, ...]], list[MetricSample]] = defaultdict(list)
        for series in answer:
            labels = own_labels(series.metric)
            name, target = plain_name(labels.pop("__name__", "")), target_of(labels)
            reporter = tuple(series.metric.get(label, "") for label in _REPORTER_LABELS)
            for time_s, text in series.values:  # the series of one scrape share its time
                try:
                    scrapes[time_s, target, reporter].append(MetricSample(name, labels, float(text)))
                except ValueError:
                    continue
        unseen = []
        for (time_s, target, reporter), samples in sorted(scrapes.items(), key=lambda item: item[0]):
            last_s, last_reporter = self._newest.get(target, (0.0, reporter))
            is_new = time_s > last_s + (0 if reporter == last_reporter else _HANDOVER_S)
            if is_new and (snapshots := recognise(samples)):
                self._newest[target] = time_s, reporter
                unseen.append(Scrape(target, time_s, snapshots))
        # Workers come first, because the pools of frontends and GPUs are derived from theirs.
        return sorted(unseen, key=lambda scrape: any(snapshot.engine.kind != "worker" for snapshot in scrape.snapshots))


def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Prometheus renames a target's own `pod` or `instance` to `exported_...` when it has one to add itself."""
    return {**labels, **{k.removeprefix("exported_"): v for k, v in labels.items() if k.startswith("exported_")}}


def target_of(labels: Mapping[str, str]) -> str:
    """An address is unique only within its cluster."""
    address = labels.get("instance") or labels.get("pod") or labels.get("job", "")
    return f"{labels['cluster']}/{address}" if "cluster" in labels else address
