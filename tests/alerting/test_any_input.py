"""The watcher re-reads the log after a crash, so one valid event that raised would stop every pool for good."""

import functools
import json
import random

import pytest

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.assessment import Mix
from foreshock.schemas.controls import LoadTest, Tick
from foreshock.simulator.simulation import START_S
from tests.support.pools import scripted, simulate, stream, watcher_for

pytestmark = pytest.mark.slow

COUNTS, MILLIS = [0, 0, 1, 2, 40, 1000, 30_000, 2**31 - 1], [0, 0, 1e-9, 1, 90, 2500, 70_000, 1e9]
SHARES, TOTALS = [0, 1e-12, 0.4, 1], [0, 1, 50, 9000, 2**53]
FIELDS = {
    "request": dict.fromkeys(["input_tokens", "cached_tokens", "output_tokens"], COUNTS)
    | dict.fromkeys(["queue_ms", "ttft_ms", "duration_ms", "tool_ms"], MILLIS)
    | dict.fromkeys(["tenant", "version", "model", "source", "id", "plan"], ("a", "b", "free"))
    | {"status": ["ok", "ok", "ok", "error", "timeout", "rejected", "cancelled"], "attempt": [0, 1, 2]}
    | {"layer": ["gateway", "client", "engine"], "lane": ["batch", "interactive"], "cost_usd": [0, 1e6]},
    "engine": dict.fromkeys(["waiting", "running", "max_running", "kv_tokens"], COUNTS)
    | dict.fromkeys(["kv_usage", "gpu_usage"], SHARES)
    | {f"{name}_total": TOTALS for name in ("preemptions", "requests", "errors", "input_tokens", "output_tokens")}
    | {"replica": ["x", "y", "z"], "role": ["both", "prefill", "decode"], "version": ["1", "2"]}
    | {"state": ["serving", "serving", "starting", "unreachable", "gone"]},
    "business": {"metric": ["a", "b"], "count": [0, 3, 1e15], "value": [-1e15, 0, 7]},
}
POOLS = [
    {},
    {"replicas": 2, "kv_tokens": 1000, "max_running": 4},
    {"replicas": 2, "tpot_p95_ms": 30, "duration_p95_ms": 900},
    {"quota_tokens_per_minute": 1000, "quota_requests_per_minute": 10},
]


@functools.cache
def healthy():
    return simulate(600, stream(0.5))


def odd_stretch(chance, start_s):
    """A few minutes in which each field is absent, fixed, or jumps between a few extremes."""
    events = []
    for kind, fields in FIELDS.items():
        choices = {name: chance.sample(list(values), chance.choice([1, 1, 2])) for name, values in fields.items()}
        choices = {name: values for name, values in choices.items() if chance.random() < 0.75}
        every_s = chance.choice([1, 1, 5, 40, 1000])
        for at_s in range(start_s, start_s + 240, every_s):
            event = {"time": at_s, "type": kind} | {name: chance.choice(values) for name, values in choices.items()}
            if kind == "engine" and every_s == 5:
                seen = {"edges": [0, 50], "counts": [0, at_s], "count": 2 * at_s, "sum": chance.choice(TOTALS)}
                event["histograms"] = dict.fromkeys(chance.sample(["ttft_ms", "tpot_ms", "input_tokens"], 2), seen)
            events.append(event)
    return scripted(events)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(16))
def test_extreme_values_give_finite_answers_within_bounds_and_state_that_restores(seed):
    chance = random.Random(seed)
    watcher = watcher_for(max_replicas=50, **POOLS[seed // 2 % len(POOLS)])
    outcome = watcher.observe(healthy()) if seed % 2 else watcher.finish()
    for start_s in range(600, 1800, 240):
        outcome.extend(watcher.observe(odd_stretch(chance, start_s)))
        outcome.extend(watcher.apply(Tick(time=START_S + start_s)))
        if chance.random() < 0.1:
            mix = Mix(input_tokens=chance.choice(COUNTS), output_tokens=chance.choice(COUNTS))
            watcher.apply(
                LoadTest(time=START_S, id="t", pool="main", author="a", requests_per_s=3, replicas=1, mix=mix)
            )
        watcher = Watcher.restore(watcher.snapshot())
    outcome.extend(watcher.finish())
    assert json.dumps([each.model_dump() for each in (*outcome.statuses, *outcome.windows)], allow_nan=False)
    assert all(status.has_quota or 1 <= status.scale.replicas <= 50 for status in outcome.statuses)
    capacities = [status.assessment.capacity for status in outcome.statuses]
    assert all(0 <= (each.load or 0) <= 100.001 and (each.replicas_needed or 0) < 1000 for each in capacities)
