import asyncio
import time

import numpy as np
import pytest

from foreshock.errors import UserError
from foreshock.planning.capacity import learned_capacity
from foreshock.planning.load_test.lengths import Lengths, lengths_in_history
from foreshock.planning.load_test.ramp import Ramp
from foreshock.planning.load_test.record import record
from foreshock.planning.load_test.run import LoadTestRun
from foreshock.schemas.objectives import LATENCY_WORDS
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.plans.load_test import LoadStep, LoadTestSettings
from tests.support.history import batch, window
from tests.support.model_server import ModelServer
from tests.support.planning import MONDAY, context_at

QUICK = {"start_rps": 100, "max_rps": 100, "step_seconds": 0.2, "objective_ms": 20_000}


async def ramp_against(server, path="/v1", key=None, **settings):
    async with server.running() as url:
        asked = LoadTestSettings(**{"target": url + path, "model": "m", "pool": "main", "replicas": 2} | settings)
        return await LoadTestRun(asked, Lengths.fixed(40, 0 if "embeddings" in path else 5), key).report()


@pytest.mark.slow
async def test_a_known_limit_is_found_within_15_percent_and_calibrates_the_pool(history):
    for _ in range(3):  # a machine that stalls too much to measure on says so, and that is no wrong answer
        report = await ramp_against(ModelServer(limit_rps=80), objective_ms=400, start_rps=46, step_seconds=4)
        if "could not keep up" not in report.summary:
            break
    assert report.limit_rps == pytest.approx(80, rel=0.15), report.steps
    assert (report.mix.input_tokens, report.mix.output_tokens) == (40, 5)

    other_objective = context_at(history, MONDAY)
    assert not record(other_objective, report).calibrates
    assert other_objective.controls == []
    context = context_at(history, MONDAY, pools={"main": {"ttft_p95_ms": 400}})
    record(context, report)
    assert [(control.requests_per_s, control.replicas) for control in context.controls] == [(report.limit_rps, 2)]
    assert learned_capacity(context, "main").rps == report.limit_rps / 2


@pytest.mark.parametrize("limit_rps", [0.2, 1, 3.3, 17, 190])
def test_the_ramp_closes_in_on_any_limit(limit_rps):
    ramp = Ramp(start_rps=1, max_rps=200)
    while rps := ramp.next_rps():
        verdict = "held" if rps <= limit_rps else "broke"
        ramp.steps.append(LoadStep(requests_per_s=rps, sent=1, failed=0, ttft_ms=1, verdict=verdict))
    assert ramp.limit_rps == pytest.approx(limit_rps, rel=0.06)
    assert max(step.requests_per_s for step in ramp.steps) <= min(200, max(1, 1.5 * limit_rps))


async def test_a_stall_of_the_sender_is_not_taken_for_the_endpoints_limit():
    server = ModelServer(limit_rps=1000)

    async def stall():
        while len(server.bodies) < 5:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        time.sleep(0.6)  # noqa: ASYNC251

    report, _ = await asyncio.gather(ramp_against(server, **QUICK | {"objective_ms": 400}), stall())
    assert report.steps[0].verdict == "unsound"
    assert "broke" not in [step.verdict for step in report.steps]


@pytest.mark.parametrize(
    ("objective", "latency"), [({"tpot_objective_ms": 10}, "tpot_ms"), ({"duration_objective_ms": 200}, "duration_ms")]
)
async def test_prompt_first_tokens_do_not_excuse_slow_answers(objective, latency):
    for _ in range(3):  # a step that this machine spoiled is no verdict
        report = await ramp_against(ModelServer(1000, token_s=0.15), **QUICK | objective, max_tokens=20 * 45)
        if (step := report.steps[0]).verdict != "unsound":
            break
    assert (step.verdict, step.missed) == ("broke", latency)
    assert getattr(step, latency) > 100
    assert LATENCY_WORDS[latency] in report.summary


async def test_only_a_limit_against_all_of_a_pools_objectives_calibrates_it(history, pool):
    held = await ramp_against(ModelServer(1000), **QUICK, pool=pool, tpot_objective_ms=5000)
    assert held.held_rps == 100

    def calibrates(tpot_objective_ms, **settings):
        report = held.model_copy(update={"limit_rps": 120, "tpot_objective_ms": tpot_objective_ms})
        return record(context_at(history, MONDAY, pools={pool: {"ttft_p95_ms": 20_000} | settings}), report).calibrates

    assert calibrates(50, tpot_p95_ms=50)
    assert not calibrates(None, tpot_p95_ms=50)
    assert not calibrates(50, tpot_p95_ms=50, duration_p95_ms=9000)
    assert not calibrates(None, quota_requests_per_minute=600)


async def test_embeddings_are_judged_by_duration():
    server = ModelServer(limit_rps=1000)
    with pytest.raises(UserError, match="set the pool's duration_p95_ms"):
        await ramp_against(server, "/v1/embeddings", **QUICK)
    assert server.bodies == []

    report = await ramp_against(server, "/v1/embeddings", **QUICK, duration_objective_ms=20_000)
    assert (report.held_rps, report.mix.input_tokens, report.mix.output_tokens) == (100, 40, 0)
    assert (report.steps[0].ttft_ms, report.steps[0].duration_ms > 0) == (None, True)


def test_embeddings_lengths_need_no_output(history, pool):
    history.write_batch(batch(pool, {"time": MONDAY, "input_tokens": 300}))
    assert lengths_in_history(history, pool, embeds=True).rows.tolist() == [[300, 0, 0]]


async def test_refusals_count_as_late():
    server = ModelServer(limit_rps=10, longest_wait_s=0)
    report = await ramp_against(server, **QUICK, max_tokens=20 * 45)
    assert (report.steps[0].verdict, report.limit_rps) == ("broke", None)


async def test_the_token_bound_is_never_passed():
    server = ModelServer(limit_rps=1000)
    report = await ramp_against(server, **QUICK | {"max_rps": 1000}, max_tokens=2500)
    assert report.tokens_sent == 45 * (len(server.bodies) - 1) <= 2500
    assert "--max-tokens ended the ramp" in report.summary


async def test_a_step_that_would_outlast_the_time_bound_is_not_begun():
    server = ModelServer(limit_rps=1000)
    with pytest.raises(UserError, match="--max-seconds does not allow for one step"):
        await ramp_against(server, objective_ms=2000, max_seconds=20)
    assert len(server.bodies) == 1


async def test_a_strict_api_with_a_key_is_served_and_no_prompt_repeats():
    server = ModelServer(limit_rps=1000, key="sesame", strict=True)
    report = await ramp_against(server, "", "sesame", **QUICK)
    assert (report.held_rps, report.limit_rps) == (100, None)
    assert len({body["messages"][0]["content"] for body in server.bodies[2:]}) == len(server.bodies) - 2
    assert "sesame" not in report.model_dump_json()


@pytest.mark.parametrize(("path", "complaint"), [("/v1", "401; give the key"), ("/v2", "404"), ("/moved", "307")])
async def test_a_wrong_target_is_explained_and_a_redirect_not_followed(path, complaint):
    server = ModelServer(limit_rps=1000, key="sesame")
    with pytest.raises(UserError, match=complaint):
        await ramp_against(server, path, **QUICK)
    assert len(server.bodies) == (path == "/v1")


def test_lengths_are_drawn_from_history_with_their_tail(history, pool):
    sizes = [(100, 10)] * 90 + [(8000, 900)] * 10
    events = ({"time": MONDAY + n, "input_tokens": size[0], "output_tokens": size[1]} for n, size in enumerate(sizes))
    history.write_batch(batch(pool, *events))
    drawn = lengths_in_history(history, pool).draw(20, np.random.default_rng(0))
    assert sorted(drawn.tolist()) == [[100, 0, 10]] * 18 + [[8000, 0, 900]] * 2
    assert lengths_in_history(history, "unheard of") is None


def test_a_pool_with_only_counters_gives_lengths_from_its_histograms(history, pool):
    counted = window(pool, MONDAY, ttft_ms=[500])
    counted.distributions = dict.fromkeys(["input_tokens", "output_tokens"], counted.distributions["ttft_ms"])
    history.write_outcome(Outcome(windows=[counted]))
    assert lengths_in_history(history, pool).rows[0].tolist() == pytest.approx([500, 0, 500], rel=0.01)
