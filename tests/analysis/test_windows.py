import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foreshock.analysis.windows.histogram import VALUES, Histogram, bucket_of
from foreshock.schemas.controls import Tick
from foreshock.simulator.scenario import Telemetry
from foreshock.simulator.simulation import START_S
from tests.support.pools import Watched, merged, requests, samples, scripted, simulate, stream, watch, watcher_for

amounts = st.lists(st.floats(0.01, 2e9), min_size=1, max_size=200).map(np.array)


def histogram_of(values):
    buckets, counts = np.unique(bucket_of(values), return_counts=True)
    return Histogram([(buckets, counts.astype(float))])


@given(st.lists(amounts, min_size=1, max_size=5))
def test_merged_histograms_give_true_quantiles_within_one_percent(parts):
    (summary,) = Histogram.merged(map(histogram_of, parts)).summaries()
    exact = np.quantile(np.concatenate(parts), [0.5, 0.95, 0.99], method="inverted_cdf")
    assert [summary.p50, summary.p95, summary.p99] == pytest.approx(exact, rel=0.01, abs=1e-4)


def test_zero_stays_zero():
    assert VALUES[bucket_of(np.zeros(1))] == 0


def test_a_window_adds_up_its_requests_and_gauges():
    events = [
        {"time": 1, "tenant": "a", "input_tokens": 100, "cached_tokens": 40, "output_tokens": 11, "cost_usd": 0.25}
        | {"queue_ms": 50, "ttft_ms": 200, "tool_ms": 300, "duration_ms": 1000},
        {"time": 2, "tenant": "b", "input_tokens": 900, "output_tokens": 1, "ttft_ms": 2500, "duration_ms": 2500},
        {"time": 3, "status": "error"},
        {"time": 4, "status": "timeout"},
        {"time": 5, "status": "rejected"},
        *samples(0, 10, "a", waiting=2, running=10, kv_usage=0.2),
        *samples(0, 10, "b", waiting=4, running=20, kv_usage=0.6),
    ]
    (window,) = watch(scripted(events)).windows
    assert (window.requests, window.ok, window.errors, window.timeouts, window.rejections) == (5, 2, 1, 1, 1)
    assert (window.input_tokens, window.cached_tokens, window.output_tokens, window.slow) == (1000, 40, 12, 2)
    assert (window.replicas, window.waiting, window.concurrency, window.cost_usd) == (2, 6, 36, 0.25)
    assert (window.kv_usage, window.kv_usage_max) == pytest.approx((0.4, 0.6))
    assert window.distributions["tpot_ms"].p50 == pytest.approx(50, rel=0.01)
    assert window.distributions["context_tokens"].p99 == pytest.approx(901, rel=0.01)
    assert [use.tenant for use in window.tenants] == ["b", "a"]


def test_rolling_quantiles_are_within_one_percent_of_the_last_minute():
    events = simulate(300, stream(0.5))
    status = watch(events).status(295)
    rows = [row for row in events.to_pylist() if row["type"] == "request" and 230 <= row["time"] - START_S < 290]
    for measure in ("input_tokens", "output_tokens", "ttft_ms", "duration_ms"):
        exact = np.quantile([row[measure] for row in rows], [0.5, 0.95, 0.99], method="inverted_cdf")
        rolling = status.rolling[measure]
        assert [rolling.p50, rolling.p95, rolling.p99] == pytest.approx(exact, rel=0.01)


def test_a_late_event_amends_its_own_window_and_an_older_one_is_left_out():
    watcher = watcher_for()
    watcher.observe(scripted(requests(0, 300)))
    outcome = watcher.observe(scripted([{"time": 231}, {"time": 100}]))
    outcome.extend(watcher.finish())
    (amended,) = [window for window in outcome.windows if window.revision]
    assert (amended.time - START_S, amended.requests) == (230, 21)
    assert outcome.left_out == {"late": 1}


def test_one_event_from_the_far_future_closes_nothing():
    events = scripted(requests(0, 200))
    stray = scripted([{"time": 10**8}])
    stray = stray.set_column(1, "received", pa.array([START_S + 100.0]))
    watched = watch(pa.concat_tables([events.slice(0, 200), stray, events.slice(200)]))
    assert watched.windows == watch(events).windows
    assert watched.outcome.left_out == {"ahead": 1}


def test_gateway_records_that_come_a_minute_late_hold_up_no_queue_alert_and_lose_nothing():
    records = scripted(requests(0, 600))
    gauges = scripted(samples(0, 660, waiting=lambda at_s: 80 * (at_s >= 300), running=lambda at_s: 6 + at_s % 2))
    arrival = [*(records["time"].to_numpy() // 55 + 1) * 55, *gauges["time"].to_numpy()]
    watched = watch(pa.concat_tables([records, gauges]).take(np.argsort(arrival, kind="stable")))
    assert watched.fired_s("queue_emergency") == watch(merged(records, gauges)).fired_s("queue_emergency")
    assert sum({window.time: window.requests for window in watched.windows}.values()) == 1200
    assert not watched.kinds & {"coverage", "no_data"}


def test_ticks_close_windows_but_our_own_downtime_is_not_silence():
    watcher = watcher_for()
    outcome = watcher.observe(scripted(samples(0, 100, waiting=0, running=1)))
    for wall_s in (5000, 5001, 9000, 9001):
        outcome.extend(watcher.apply(Tick(time=wall_s)))
    assert Watched(outcome).status().time - START_S == 105
    assert not outcome.alerts


def test_records_spans_and_counters_for_the_same_traffic_count_once():
    events = simulate(600, stream(0.5), telemetry=Telemetry(counters=True))
    spans = events.filter(pa.compute.field("type") == "request")
    spans = spans.set_column(spans.schema.get_field_index("layer"), "layer", pa.array(["engine"] * len(spans)))
    watched = watch(merged(events, spans))
    assert sum({window.time: window.requests for window in watched.windows}.values()) == len(spans)
    assert watched.capacity().load == watch(simulate(600, stream(0.5))).capacity().load


def test_counters_alone_give_token_rates_and_distributions_across_a_restart():
    def scrape(at_s):
        up_s = at_s % 150
        ttft = {"edges": [100, 250, 500], "counts": [0, 2 * up_s, 2 * up_s], "count": 2 * up_s, "sum": 400 * up_s}
        counters = {"requests_total": 2 * up_s, "input_tokens_total": 1000 * up_s, "output_tokens_total": 200 * up_s}
        return {
            "time": at_s,
            "type": "engine",
            "replica": "a",
            "running": 5,
            "histograms": {"ttft_ms": ttft},
        } | counters

    watched = watch(scripted(map(scrape, range(0, 300, 15))))
    status = watched.status()
    assert (status.assessment.input_tokens_per_s, status.assessment.output_tokens_per_s) == (1000, 200)
    assert 100 < status.rolling["ttft_ms"].p50 < 250
    assert max(window.requests for window in watched.windows) == 20


def test_pools_and_tenants_are_bounded():
    flood = [{"time": n / 1000, "pool": f"pool-{n}"} for n in range(1200)]
    crowd = [{"time": n / 500, "tenant": f"t{n}" if n % 4 else "heavy", "input_tokens": 10} for n in range(20_000)]
    watcher = watcher_for()
    outcome = watcher.observe(scripted(crowd))
    assert len(watcher.snapshot()["main"]) < 256_000
    assert outcome.windows[0].tenants[0].model_dump(include={"tenant", "requests"}) == {
        "tenant": "heavy",
        "requests": 1250,
    }
    assert watcher.observe(scripted(flood)).left_out == {"unwatched_pool": 200}
