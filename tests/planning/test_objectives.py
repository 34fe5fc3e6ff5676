"""Plans for pools that an objective on token pace or on duration holds back."""

import pytest

from foreshock.errors import UserError
from foreshock.planning.campaign import book
from foreshock.planning.sizing.size import size
from foreshock.schemas.assessment import Engine, Mix
from foreshock.schemas.plans.campaign import Campaign
from foreshock.schemas.plans.sizing import SizingQuestion
from tests.support.planning import MONDAY, context_at, store_capacity, store_demand

ENCODER = Engine(prefill_ms_per_token=0.1, kv_tokens=32_000)
ROOMY = {"token_ms": 20, "prefill_ms_per_token": 0.05, "context_ms_per_token": 1e-4, "kv_tokens": 5_000_000}


@pytest.fixture
def context(history, pool):
    def learned(engine, answer=250):
        store_demand(history, pool, MONDAY, 2, lambda _: 10, answer)
        mix = Mix(input_tokens=1000, output_tokens=answer)
        store_capacity(history, pool, MONDAY, replicas=4, replica_rps=4, engine=engine, mix=mix)
        return context_at(history, MONDAY, pools={pool: {"max_replicas": 8}})

    return learned


def campaign(pool, **more):
    return Campaign(name=pool, pool=pool, start="2026-01-06", end="2026-01-06", peak_concurrency=150, **more)


def test_embeddings_are_sized_by_their_prompts_alone(pool, context):
    office = context(ENCODER, answer=0)
    sizing = size(office, SizingQuestion(pool=pool))

    assert [(case.name, case.peak_replicas, case.concurrency) for case in sizing.what_ifs] == [
        ("today", 4, None),
        ("prompts x2", 7, None),
    ]
    assert "The mean request is 1,000 tokens (from history)." in sizing.assumptions
    assert book.review(office, campaign(pool, output_tokens=0)).replicas == 5
    with pytest.raises(UserError, match="generates none"):
        book.review(office, campaign(pool, output_tokens=200))


def test_more_memory_does_not_help_a_pool_that_its_pace_holds_back(pool, context):
    sizing = size(context(Engine(**ROOMY, mean_limits_ms={"tpot": 30})), SizingQuestion(pool=pool, if_kv_bits=8))

    assert [(case.binding, case.replica_rps) for case in sizing.what_ifs] == [("tpot", pytest.approx(4))] * 2
    assert "The lowest ceiling is its objective on time per token." in " ".join(sizing.assumptions)


def test_answers_too_long_for_the_objective_get_no_replica_count(pool, context):
    office = context(Engine(**ROOMY, mean_limits_ms={"duration": 10_000}))
    today, longer = size(office, SizingQuestion(pool=pool, if_answers=3)).what_ifs

    assert (today.peak_replicas, longer.peak_replicas, longer.replica_rps) == (4, None, 0)
    with pytest.raises(UserError, match="even on an idle replica"):
        book.review(office, campaign(pool, output_tokens=750))
