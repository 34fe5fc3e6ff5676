import pytest

from foreshock.errors import UserError
from foreshock.planning.campaign import book
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.plans.campaign import Campaign
from tests.support.history import batch, window
from tests.support.planning import DAY, HOUR, MONDAY, context_at, daily, ics, store_capacity, store_demand

START = MONDAY + 2 * DAY + 10 * HOUR


@pytest.fixture
def context(history, pool):
    """Usual demand peaks at 15 requests a second, which is 5 replicas with headroom. One carries 90 more people."""
    store_demand(history, pool, MONDAY, 4, lambda time_s: 9.98 * daily(time_s))
    store_capacity(history, pool, MONDAY, replicas=6, replica_rps=4)

    def at(now_s=MONDAY, calendar=None, **settings):
        return context_at(history, now_s, calendar=calendar, pools={pool: {"max_replicas": 8} | settings})

    return at


@pytest.fixture
def campaign(pool):
    def make(people, **more):
        usual = {"name": pool, "pool": pool, "start": "2026-01-07T10:00", "end": "2026-01-07T16:00"}
        return Campaign(**usual | {"peak_concurrency": people} | more)

    return make


@pytest.fixture
def release(tmp_path):
    path = tmp_path / "releases.ics"
    path.write_bytes(ics("SUMMARY:Release of the new model\nDTSTART:20260108T090000Z"))
    return path


def test_a_promotion_just_before_a_release_on_a_pool_with_little_buffer_is_refused(context, campaign, release):
    assert book.review(context(), campaign(200)).verdict == "go_with_reservation"

    office = context(calendar=release)
    review = book.submit(office, campaign(200))

    assert (review.verdict, review.replicas, review.red_line.concurrency) == ("no", 11, 30)
    assert review.summary.startswith('No. This close to the release "Release of the new model"')
    assert review.warnings[0].startswith("It ends 17.0 h before the release")
    assert office.controls[0].floors == []


def test_with_buffer_enough_the_same_promotion_is_only_flagged(context, campaign, release):
    review = book.review(context(calendar=release, max_replicas=20), campaign(200))
    assert (review.verdict, len(review.close_releases)) == ("go_with_reservation", 1)


def test_a_small_campaign_goes_with_what_is_there(context, campaign):
    review = book.review(context(), campaign(None, new_users=500))
    assert (review.verdict, review.peak_concurrency, review.red_line.concurrency) == ("go", 50, 90)


def test_replicas_are_reserved_and_warm_before_the_start(context, campaign):
    office = context(replica_usd_per_hour=3)
    review = book.submit(office, campaign(200))
    reservation, red_line = office.controls

    assert (review.replicas, review.warm_by, review.extra_cost_usd) == (8, START - 960, pytest.approx(38))
    assert [(f.start, f.end, f.replicas) for f in reservation.floors] == [(START - 1200, START + 6 * HOUR, 8)]
    assert (red_line.start, red_line.requests_per_s) == (START, pytest.approx(24))


def test_the_red_line_is_the_largest_campaign_that_passes(context, campaign):
    line = book.review(context(), campaign(5000)).red_line.concurrency
    assert [book.review(context(), campaign(n)).verdict for n in (line, line + 1)] == ["go_with_reservation", "no"]


def test_longer_prompts_cost_more_and_quiet_hours_less(context, campaign):
    assert book.review(context(), campaign(200, input_tokens=4000)).verdict == "no"
    assert book.review(context(), campaign(200, start="2026-03-04T00:00", end="2026-03-04T03:00")).verdict == "go"


def test_room_is_given_once_until_it_is_withdrawn(context, campaign, pool):
    book.submit(context(), campaign(200))
    assert book.review(context(), campaign(200)).verdict != "no"  # it does not compete with itself
    assert book.review(context(), campaign(200, name="other")).verdict == "no"

    office = context()
    book.withdraw(office, pool)
    reservation, red_line = office.controls
    assert (reservation.floors, red_line.end) == ([], red_line.start)
    assert book.review(context(), campaign(200, name="other")).verdict != "no"


def test_a_typo_cannot_order_unlimited_replicas(context, campaign):
    assert book.review(context(max_replicas=None, autoscaled=True), campaign(2_000_000)).verdict == "no"


def test_dates_are_in_the_pools_zone_and_include_the_last_day(context, campaign):
    review = book.review(context(time_zone="Asia/Tokyo"), campaign(10, start="2026-01-07", end="2026-01-07"))
    assert (review.start, review.end) == (MONDAY + 2 * DAY - 9 * HOUR, MONDAY + 3 * DAY - 9 * HOUR)


@pytest.mark.parametrize(
    ("dates", "complaint"),
    [
        ({"end": "2026-01-06"}, "must be after start"),
        ({"start": "2025-01-07", "end": "2025-01-08"}, "has passed"),
        ({"end": "9999-12-30"}, "may last 92 days"),
        ({"start": "2062-01-07", "end": "2062-01-08"}, "over two years away"),
    ],
)
def test_impossible_dates_are_explained(context, campaign, dates, complaint):
    with pytest.raises(UserError, match=complaint):
        book.review(context(), campaign(10, **dates))


@pytest.mark.parametrize(
    ("rps", "state", "words"),
    [
        (19, "as_planned", "Carry on"),
        (23, "above_estimate", "do not widen"),
        (30, "past_red_line", "pause the promotion"),
    ],
)
def test_actual_is_compared_with_estimate_in_plain_words(history, context, campaign, pool, rps, state, words):
    book.submit(context(), campaign(200, new_users=3600))
    assert book.find(context(START + 600), pool).progress.state == "no_data"
    windows = [window(pool, time_s, requests=10 * rps) for time_s in range(START, START + 600, 10)]
    history.write_outcome(Outcome(windows=windows))
    history.write_batch(batch(pool, {"type": "business", "time": START + 5, "metric": "signups", "count": 250}))

    progress = book.find(context(START + 600), pool).progress
    assert progress.state == state
    assert words in progress.summary
    busiest, _, signups, _ = progress.comparisons
    assert busiest.actual == pytest.approx((rps - 9.98 * daily(START)) * 30, abs=2)
    assert (signups.estimate, signups.actual) == (100, 250)
