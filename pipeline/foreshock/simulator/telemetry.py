"""What a simulated pool reports about itself, as event tables."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa

from foreshock.schemas.columns import table_from_columns
from foreshock.simulator.fleet import SimulatedFleet
from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.scenario import Scenario
from foreshock.simulator.traffic import Request

# As coarse as the histograms that real engines expose.
_EDGES = [digit * 10**power for power in range(6) for digit in (1, 2, 5)]
_COUNTERS = ("requests_total", "errors_total", "input_tokens_total", "cached_tokens_total", "output_tokens_total")


@dataclass
class _BucketCounts:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_EDGES) + 1))
    total: float = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(_EDGES, value)] += 1
        self.total += value

    def scraped(self) -> dict[str, Any]:
        *counts, count = accumulate(self.counts)
        return {"edges": _EDGES, "counts": counts, "count": count, "sum": self.total}


@dataclass
class _ReplicaMetrics:
    """One replica's cumulative figures."""

    counters: Counter[str] = field(default_factory=Counter)
    histograms: defaultdict[str, _BucketCounts] = field(default_factory=lambda: defaultdict(_BucketCounts))
    busy_s: float = 0.0  # at the last sample


class TelemetryReporter:
    def __init__(self, scenario: Scenario, seed: int, start_s: float) -> None:
        self._scenario, self._start_s, self._origin = scenario, start_s, f"simulator/{scenario.pool}/{seed}/{start_s}"
        self._requests: list[Request] = []
        self._others: list[dict[str, Any]] = []
        self._meters: defaultdict[str, _ReplicaMetrics] = defaultdict(_ReplicaMetrics)
        self._reported = 0

    def request(self, request: Request) -> None:
        if self._scenario.telemetry.requests:
            self._requests.append(request)

    def business(self, now_s: int, metric: str, count: int) -> None:
        self._others.append({"time": now_s, "type": "business", "metric": metric, "count": count})

    def count(self, replica: SimulatedReplica, request: Request) -> None:
        """Add an ended request to its replica's counters."""
        meter = self._meters[replica.name]
        meter.counters["requests_total"] += 1
        if request.status != "ok" or request.first_token_s is None or request.admitted_s is None:
            meter.counters["errors_total"] += 1
            return
        meter.counters["input_tokens_total"] += request.input_tokens
        meter.counters["cached_tokens_total"] += request.cached_tokens
        meter.counters["output_tokens_total"] += request.output_tokens
        measures = {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
            "queue_ms": (request.admitted_s - request.arrived_s) * 1000,
            "prefill_ms": (request.first_token_s - request.admitted_s) * 1000,
            "ttft_ms": (request.first_token_s - request.arrived_s) * 1000,
            "tpot_ms": (request.ended_s - request.first_token_s) * 1000 / max(request.output_tokens - 1, 1),
            "duration_ms": (request.ended_s - request.arrived_s) * 1000,
        }
        for name, value in measures.items():
            meter.histograms[name].observe(value)

    def sample(self, now_s: int, fleet: SimulatedFleet) -> None:
        unreachable = fleet.affected_by("unreachable")
        states = {
            "serving": [replica for replica in fleet.serving if replica not in unreachable],
            "unreachable": [replica for replica in fleet.serving if replica in unreachable],
            "starting": fleet.starting if self._scenario.telemetry.starting else [],
            "gone": fleet.retired,
        }
        for state, replicas in states.items():
            for replica in replicas:
                row = {"time": now_s, "type": "engine", "replica": replica.name, "state": state}
                self._others.append(row | self._gauges(replica) if state == "serving" else row)
        fleet.retired = []

    def take(self, until_s: float) -> pa.Table:
        """The events before or at a time that have not been taken yet, in order."""
        due = [request for request in self._requests if request.ended_s <= until_s]
        self._requests = [request for request in self._requests if request.ended_s > until_s]
        others, self._others = self._others, []
        own, size = self._request_columns(due), len(due) + len(others)
        names = own.keys() | {name for row in others for name in row}
        columns = {name: own.get(name, [None] * len(due)) + [row.get(name) for row in others] for name in names}
        columns["time"] = [self._start_s + time_s for time_s in columns["time"]]
        columns["pool"] = [self._scenario.pool] * size
        positions = range(self._reported, self._reported + size)
        self._reported += size
        return table_from_columns(columns, self._origin, positions=positions).sort_by("time")

    def _gauges(self, replica: SimulatedReplica) -> dict[str, Any]:
        telemetry, hardware, meter = self._scenario.telemetry, replica.hardware, self._meters[replica.name]
        gauges: dict[str, Any] = {
            "waiting": len(replica.waiting),
            "running": replica.running,
            "kv_usage": min(replica.kv_used / hardware.kv_tokens, 1.0),
            "gpu_usage": min((replica.busy_s - meter.busy_s) / (telemetry.sample_every_s or 1), 1.0),
            "preemptions_total": replica.preemptions,
        }
        meter.busy_s = replica.busy_s
        if telemetry.limits:
            gauges |= {"kv_tokens": hardware.kv_tokens, "max_running": hardware.max_running}
        if telemetry.counters:
            histograms = {name: histogram.scraped() for name, histogram in meter.histograms.items()}
            gauges |= {name: meter.counters[name] for name in _COUNTERS}
            gauges |= {"steps_total": replica.steps, "histograms": json.dumps(histograms) if histograms else None}
        return gauges

    def _request_columns(self, due: list[Request]) -> dict[str, list[Any]]:
        telemetry, price = self._scenario.telemetry, self._scenario.usd_per_million_tokens
        columns: dict[str, list[Any]] = {
            "time": [r.ended_s for r in due],
            "status": [r.status for r in due],
            "version": [r.stream.version for r in due],
            "tenant": [r.tenant for r in due],
            "plan": ["free" if r.free else "paid" for r in due],
            "lane": ["batch" if r.batch else "interactive" for r in due],
            "input_tokens": [r.input_tokens for r in due],
            "cached_tokens": [r.cached_tokens if r.status == "ok" else None for r in due],
            "retrieval_tokens": [r.retrieval_tokens or None for r in due],
            "output_tokens": [r.output_tokens if r.status == "ok" else None for r in due],
            "queue_ms": [None if r.admitted_s is None else (r.admitted_s - r.arrived_s) * 1000 for r in due],
            "ttft_ms": [None if r.first_token_s is None else (r.first_token_s - r.arrived_s) * 1000 for r in due],
            "duration_ms": [(r.ended_s - r.arrived_s) * 1000 for r in due],
            "tool_calls": [r.tool_calls if r.status == "ok" else None for r in due],
            "tool_ms": [r.tool_calls * r.tool_call_ms if r.tool_calls and r.status == "ok" else None for r in due],
        }
        if telemetry.attempts:
            columns["attempt"] = [r.attempt for r in due]
        if telemetry.gateways > 1:
            columns["source"] = [f"gateway-{int(r.arrived_s * 1e6) % telemetry.gateways + 1}" for r in due]
        if price is not None:
            tokens = (r.input_tokens + r.output_tokens if r.status == "ok" else 0 for r in due)
            columns["cost_usd"] = [count * price / 1e6 for count in tokens]
        return columns
