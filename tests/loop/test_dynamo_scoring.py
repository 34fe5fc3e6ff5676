"""The Dynamo benchmark's truth and scoring, on a queue whose limit is known. Dynamo itself is not run."""

import heapq
import json
import math
from datetime import UTC, datetime

import pytest

from benchmarks.dynamo.plan import PLANS
from benchmarks.dynamo.record import ENGINES, MACHINE, PLAN, REQUESTS, STARTED
from benchmarks.dynamo.score import Alarm, alarms_of, print_scores, warned_at_s
from benchmarks.dynamo.truth import Timings

RAMP = PLANS["slots"]
START_S, SLOTS, TOKEN_S = 1_767_225_600, 24, 0.027
LIMIT_RPS = SLOTS / TOKEN_S / RAMP.output_tokens


def served_in_slots():
    free_s = [0.0] * SLOTS
    for at_s, input_tokens, output_tokens in RAMP.arrivals():
        begun_s = max(at_s, free_s[0])
        heapq.heapreplace(free_s, ended_s := begun_s + output_tokens * TOKEN_S)
        timings = {"ttft_ms": (begun_s + TOKEN_S - at_s) * 1000, "duration_ms": (ended_s - at_s) * 1000}
        lengths = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        yield {"time": START_S + ended_s, "pool": RAMP.pool, **timings, **lengths}


def test_the_limit_is_measured_from_the_backlog():
    timings = Timings(served_in_slots(), 2000)
    assert timings.served_rps(*timings.backlog()) == pytest.approx(LIMIT_RPS, rel=0.03)
    assert 0.75 < RAMP.rate_at(timings.break_s() - START_S) / LIMIT_RPS < 1.05


def test_a_bad_minute_is_no_sustained_break_and_a_failure_misses_the_objective():
    def request(sent_s):
        outcome = {"ttft_ms": 5000 if 100 <= sent_s < 130 else 100, "output_tokens": 10}
        return {"time": sent_s + 6, "duration_ms": 6000, **({"status": "error"} if sent_s >= 500 else outcome)}

    timings = Timings(map(request, range(800)), 2000)
    assert (timings.break_s(minutes=1), timings.break_s()) == (100, 500)
    calm = Timings(map(request, range(200, 500)), 2000)
    assert (calm.break_s(), calm.backlog()) == (None, None)


@pytest.mark.parametrize(
    ("alarms", "expected_s"),
    [
        ([(10, 20), (40, 70), (60, math.inf)], 40),
        ([(10, 90), (130, 140), (150, math.inf)], 130),
        ([(10, 90)], None),
    ],
)
def test_only_an_alarm_that_lasts_until_the_break_is_a_warning(alarms, expected_s):
    assert warned_at_s([Alarm(*each) for each in alarms], break_s=100) == expected_s


def test_an_alert_counts_only_while_it_asks_for_action():
    changes = [
        (1, "notice", "firing"),
        (2, "scale", "firing"),
        (3, "degrade", "firing"),
        (4, "notice", "firing"),
        (5, "scale", "firing"),
        (6, "scale", "resolved"),
    ]
    alerts = [
        {"id": "a", "time": f"1970-01-01T00:00:0{at_s}Z", "tier": tier, "state": state} for at_s, tier, state in changes
    ]
    assert alarms_of(alerts) == [(2, 4), (5, 6)]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_recording_is_scored_and_a_slow_machine_is_named(tmp_path, capsys):
    times_s = range(START_S, START_S + round(RAMP.length_s), 5)
    # With so empty a cache the mock would take 11 ms a step, where these requests took 27.
    engine = {"type": "engine", "pool": RAMP.pool, "replica": "a", "running": SLOTS, "kv_usage": 0.1}
    rows = {
        REQUESTS: served_in_slots(),
        ENGINES: (engine | {"time": datetime.fromtimestamp(at_s, UTC).isoformat()} for at_s in times_s),
        MACHINE: ({"time": at_s, "late_ms": 1, "cores": [0.1]} for at_s in times_s),
        PLAN: [RAMP.model_dump()],
        STARTED: [START_S],
    }
    (tmp_path / "queue").mkdir()
    for name, lines in rows.items():
        (tmp_path / "queue" / name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    print_scores(tmp_path)
    printed = capsys.readouterr().out
    assert "record again" in printed
    assert "| queue | requests |" in printed
