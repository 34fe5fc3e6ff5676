"""Plans for a provider's model. Its usual request is 1,250 tokens, so 1,500,000 a minute is 20 requests a second."""

import re
from contextlib import nullcontext

import pytest
import yaml

from foreshock.errors import UserError
from foreshock.planning.campaign import book
from foreshock.planning.forecast.pool import current_forecast, refresh
from foreshock.planning.sizing.size import size
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.plans.campaign import Campaign
from foreshock.schemas.plans.quota import Quota
from foreshock.schemas.plans.sizing import SizingQuestion
from tests.support.history import window
from tests.support.planning import DAY, HOUR, MONDAY, WEEK, context_at, daily, store_capacity, store_demand


@pytest.fixture
def context(history, pool):
    return lambda **more: context_at(history, MONDAY, pools={pool: {"quota_tokens_per_minute": 1_500_000} | more})


@pytest.fixture
def campaign(history, pool):
    store_demand(history, pool, MONDAY, 4, lambda _: 10)
    usual = {"name": pool, "pool": pool, "start": "2026-01-07T10:00", "end": "2026-01-07T16:00"}
    return lambda people, **more: Campaign(**usual | {"peak_concurrency": people} | more)


def hardware_words(plan):
    return re.findall("replica|GPU|fleet", " ".join([plan.summary, *plan.assumptions, *getattr(plan, "warnings", [])]))


def test_sizing_gives_the_quota_needed_and_the_day_it_runs_out(history, pool, context):
    store_demand(history, pool, MONDAY, 42, lambda time_s: (8 + 0.5 * (time_s - MONDAY) / WEEK) * daily(time_s))
    store_capacity(history, pool, MONDAY, replicas=10, replica_rps=4)  # from before it moved to a provider
    sizing = size(context(), SizingQuestion(pool=pool, users=600))
    peak, ahead = sizing.quota.levels[-2:]

    assert (peak.load, peak.needed.tokens_per_minute) == pytest.approx((0.6, 1_200_000), rel=0.01)
    assert ahead.needed.tokens_per_minute == pytest.approx((12 + 0.75 * 90 / 7) * 100_000, rel=0.01)
    assert sizing.quota.runs_out == pytest.approx(MONDAY + 4 * WEEK, abs=DAY)
    assert sizing.burst.drain_s == pytest.approx(30)
    assert sizing.what_ifs[1].peak_quota.tokens_per_minute == pytest.approx(1.8 * 1_200_000, rel=0.01)
    assert (sizing.tiers, sizing.growth, hardware_words(sizing)) == ([], None, [])


def test_a_peak_that_was_refused_in_the_unfinished_hour_is_sized_for(history, pool):
    store_demand(history, pool, MONDAY, 1, lambda _: 5)
    served = {"input_tokens": 200_000, "output_tokens": 50_000, "ok": 200}
    times = range(MONDAY, MONDAY + 600, 10)
    history.write_outcome(Outcome(windows=[window(pool, at, requests=300, rejections=100, **served) for at in times]))
    office = context_at(history, MONDAY + 600, pools={pool: {"quota_tokens_per_minute": 1_500_000}})

    assert "The peak uses 150% of the quota" in size(office, SizingQuestion(pool=pool)).summary


def test_only_the_quota_that_is_short_is_to_be_raised(pool, context):
    question = SizingQuestion(pool=pool, peak_rps=10, input_tokens=100, output_tokens=0)
    sizing = size(context(quota_requests_per_minute=600), question)

    assert "Raise it to 800 requests a minute." in sizing.summary
    assert sizing.what_ifs[0].binding == "request_quota"


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ({"replica_rps": 3}, "does not apply to a provider's model"),
        ({"peak_rps": 3}, "give both input_tokens and output_tokens"),
        ({"input_tokens": 9, "output_tokens": 9}, "--peak-rps"),
    ],
)
def test_a_sizing_that_cannot_be_answered_says_why(pool, context, question, complaint):
    with pytest.raises(UserError, match=complaint):
        size(context(), SizingQuestion(pool=pool, **question))


def test_a_campaign_fits_the_quota_or_is_told_what_to_ask_for(context, campaign):
    office = context()
    fits, too_large = book.review(office, campaign(100)), book.submit(office, campaign(300))

    assert (fits.verdict, too_large.verdict, too_large.replicas) == ("go", "no", None)
    assert too_large.quota_needed.tokens_per_minute == pytest.approx(2_000_000, rel=0.02)
    assert (fits.red_line.concurrency, fits.red_line.requests_per_s) == pytest.approx((150, 15), rel=0.05)
    assert "have the quota raised" in too_large.summary
    assert office.controls[0].floors == hardware_words(fits) == hardware_words(too_large) == []


def test_campaigns_that_overlap_share_the_quota(pool, context, campaign):
    book.submit(context(), campaign(100))

    assert book.review(context(), campaign(100, name=f"{pool} too")).verdict == "no"
    assert book.review(context(), campaign(100, name=f"{pool} too", input_tokens=50, output_tokens=50)).verdict == "go"


def test_a_forecast_counts_quota_and_reserves_nothing(history, pool, context):
    store_demand(history, pool, MONDAY, 5, lambda time_s: 30 if time_s % DAY == 9 * HOUR else 5)
    office = context()
    refresh(office, pool)
    forecast = current_forecast(office, pool)

    assert forecast.hours[9].quota_needed == Quota(tokens_per_minute=3_000_000)
    assert "falls short from Mon 2026-01-05 09:00" in forecast.summary
    assert {hour.replicas for hour in forecast.hours} == {None}
    assert office.controls[0].floors == hardware_words(forecast) == []


def test_the_commands_tables_name_no_hardware(history, foreshock, tmp_path, monkeypatch):
    monkeypatch.setattr("foreshock.history.store.History.open", lambda _: nullcontext(history))
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"pools": {"gpt": {"quota_tokens_per_minute": 1_500_000}}}))
    store_demand(history, "gpt", MONDAY, 2, lambda _: 10)

    for command in ("size", "forecast"):
        code, text, _ = foreshock(command, "--pool", "gpt", "--config", tmp_path / "c.yaml", "--data-dir", tmp_path)
        assert (code, "tokens/min needed" in text, re.findall("replica|GPU", text)) == (0, True, [])
