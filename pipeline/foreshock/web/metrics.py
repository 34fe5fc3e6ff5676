"""Prometheus metrics: this process's own, and each pool's from the status cache. What is unknown is left out."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, disable_created_metrics, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from foreshock.alerting.serving import served_scale
from foreshock.log.status_cache import StatusCache
from foreshock.schemas.status import PoolStatus
from foreshock.schemas.windows import MEASURES
from foreshock.web.access import requires
from foreshock.web.backend import BACKEND

# The name after `foreshock_`, its help, and how to read it.
_GAUGES: list[tuple[str, str, Callable[[PoolStatus], float | None]]] = [
    ("ladder_level", "The degradation step; 0 is normal service.", lambda s: s.policy.level),
    ("replicas", "Replicas serving.", lambda s: s.assessment.replicas),
    ("load_ratio", "Demand over what the pool can sustain.", lambda s: s.assessment.capacity.load),
    ("time_to_saturation_seconds", "At the present trend.", lambda s: s.assessment.capacity.time_to_saturation_s),
    ("sustainable_requests_per_second", "At today's mix.", lambda s: s.assessment.capacity.sustainable_rps),
    ("demand_requests_per_second", "Served, rejected and queued.", lambda s: s.assessment.demand_rps),
    ("served_requests_per_second", "Requests that ended.", lambda s: s.assessment.served_rps),
    ("input_tokens_per_second", "Prompt tokens.", lambda s: s.assessment.input_tokens_per_s),
    ("output_tokens_per_second", "Generated tokens.", lambda s: s.assessment.output_tokens_per_s),
    ("running_requests", "Requests being served.", lambda s: s.assessment.running),
    ("waiting_requests", "Requests queued.", lambda s: s.assessment.waiting),
    ("kv_usage_ratio", "KV cache in use.", lambda s: s.assessment.kv_usage),
    ("slow_ratio", "Served requests that missed an objective.", lambda s: s.assessment.slow_share),
    ("error_ratio", "Requests that failed.", lambda s: s.assessment.error_share),
    ("timeout_ratio", "Requests that timed out.", lambda s: s.assessment.timeout_share),
    ("rejected_ratio", "Requests that were turned away.", lambda s: s.assessment.rejected_share),
    ("cost_per_success_dollars", "Cost over successful requests.", lambda s: s.assessment.cost_per_success_usd),
    ("quota_tokens_per_minute", "A provider's limit.", lambda s: s.assessment.capacity.engine.quota_tokens_per_minute),
    (
        "quota_requests_per_minute",
        "A provider's limit.",
        lambda s: s.assessment.capacity.engine.quota_requests_per_minute,
    ),
    ("quota_tokens_needed", "A minute, to keep the headroom.", lambda s: s.assessment.capacity.quota_tokens_needed),
    ("quota_requests_needed", "A minute, to keep the headroom.", lambda s: s.assessment.capacity.quota_requests_needed),
]

routes = web.RouteTableDef()
disable_created_metrics()  # type: ignore[no-untyped-call]


@routes.get("/metrics")
@requires("read")
async def metrics(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    collectors = [REGISTRY, *([PoolMetrics.of(backend.status_cache)] if "web" in backend.config.roles else [])]
    body = await asyncio.to_thread(lambda: b"".join(map(generate_latest, collectors)))
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@dataclass
class PoolMetrics(Collector):
    """A copy of the status cache, which can be rendered off the event loop."""

    current: list[PoolStatus]
    ages_s: dict[str, float]
    stale: set[str]

    @classmethod
    def of(cls, status_cache: StatusCache) -> "PoolMetrics":
        statuses = status_cache.all() if status_cache.caught_up else []
        return cls(
            current=[status for status in statuses if not status_cache.is_behind(status.pool)],
            ages_s={status.pool: max(0.0, time.time() - status_cache.as_of_s(status.pool)) for status in statuses},
            stale={status.pool for status in statuses if status_cache.is_stale(status.pool)},
        )

    def collect(self) -> Iterator[Metric]:
        yield _family("status_age_seconds", "Since the pool's status was refreshed.", [], _by_pool(self.ages_s))
        stale = {pool: float(pool in self.stale) for pool in self.ages_s}
        yield _family("stale", "1 if the pool has no data, or its status is old.", [], _by_pool(stale))
        wanted = {s.pool: served_scale(s).replicas for s in self.current if not (s.pool in self.stale or s.has_quota)}
        yield _family("replicas_wanted", "The total to run. Absent while the pool is stale.", [], _by_pool(wanted))
        for name, meaning, read in _GAUGES:
            yield _family(name, meaning, [], {(s.pool,): read(s) for s in self.current})
        yield from self._quantiles()
        objectives = {
            (s.pool, latency.removesuffix("_ms")): limit_ms / 1000
            for s in self.current
            for latency, limit_ms in s.objectives.items()
        }
        yield _family("objective_seconds", "What 95% of requests must stay within.", ["latency"], objectives)
        ceilings = {(s.pool, k): load for s in self.current for k, load in s.assessment.capacity.ceilings.items()}
        yield _family("ceiling_load_ratio", "Load against each ceiling.", ["ceiling"], ceilings)
        firing = Counter((s.pool, alert.kind, alert.tier) for s in self.current for alert in s.alerts)
        yield _family("alerts_firing", "Alerts that are firing.", ["kind", "tier"], firing)

    def _quantiles(self) -> Iterator[Metric]:
        for measure in MEASURES:
            per_unit = 1000 if measure.endswith("_ms") else 1
            values = {
                (status.pool, quantile): value / per_unit
                for status in self.current
                if (seen := status.rolling.get(measure)) and seen.count
                for quantile, value in (("0.5", seen.p50), ("0.95", seen.p95), ("0.99", seen.p99))
            }
            name = f"request_{measure.replace('_ms', '_seconds')}"
            yield _family(name, "Over the last minute's requests.", ["quantile"], values, "summary")


Samples = Mapping[Any, float | None]  # by label values, the pool first


def _by_pool(values: Mapping[str, float]) -> Samples:
    return {(pool,): value for pool, value in values.items()}


def _family(name: str, meaning: str, labels: list[str], samples: Samples, kind: str = "gauge") -> Metric:
    family = Metric(f"foreshock_{name}", meaning, kind)
    for label_values, value in samples.items():
        if value is not None:
            family.add_sample(family.name, dict(zip(["pool", *labels], label_values, strict=True)), value)
    return family
