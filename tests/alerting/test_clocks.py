"""Wrong clocks, ours or a sender's, and our own downtime, neither stop pages nor cause them."""

import pyarrow as pa
import pytest

from foreshock.schemas.columns import table_of
from foreshock.schemas.controls import Tick
from foreshock.schemas.events import parse_event
from tests.support.live import Live, gateway, scraper
from tests.support.pools import requests

HOUR = 3600
QUICK = {"errors": {"hold_s": 10}}


def paged(live):
    return [page.kind for page in live.pages]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("step_s", "lasts_s"),
    [(HOUR, 30), (-HOUR, 90), slow(HOUR, 90), slow(-HOUR, 30), slow(90, 30), slow(90, 90), slow(400 * 86_400, 90)],
)
def test_after_the_hosts_clock_has_stepped_and_come_back_errors_page_and_nothing_else_does(step_s, lasts_s):
    live = Live(rules=QUICK).run(60, scraper(), gateway())
    live.host_ahead_s = step_s
    live.run(lasts_s, scraper(), gateway())
    live.host_ahead_s = 0
    live.restart().run(5, scraper(), gateway())
    left_out = live.outcome.left_out.copy()

    live.run(100, scraper(), gateway(status="error"))

    assert paged(live) == ["errors"]
    assert 0 <= live.wall_s - live.now().time <= 10
    assert live.outcome.left_out == left_out


@pytest.mark.slow
def test_an_incident_stays_open_while_the_clock_leaps_and_is_set_back():
    live = Live(rules=QUICK).run(80, scraper(), gateway(status="error"))
    live.host_ahead_s = 30 * 86_400
    live.run(20, scraper(), gateway(status="error"))
    live.host_ahead_s = 0
    live.run(60, scraper(), gateway(status="error"))

    assert paged(live) == ["errors"]
    assert "errors" in live.firing()


def test_a_pool_stays_with_its_gateway_while_only_our_clock_is_wrong():
    live = Live().run(60, gateway())
    live.host_ahead_s = -HOUR
    live.run(100, gateway())

    assert 0 <= live.true_s - live.now().time <= 10
    assert (live.kinds, +live.outcome.left_out) == ({"clock_skew"}, {})


@pytest.mark.parametrize("ahead_s", [120, slow(86_400), slow(-2 * HOUR)])
def test_a_sender_with_a_steady_skew_is_watched_and_named(ahead_s):
    live = Live(rules=QUICK).run(150, gateway(ahead_s=ahead_s, source="kong-2", status="error"))

    assert paged(live) == ["errors"]
    assert abs(live.wall_s - live.now().time) <= 10
    assert "source kong-2" in live.first("clock_skew").summary
    assert live.first("clock_skew").evidence[0].observed == pytest.approx(abs(ahead_s), abs=1)


@pytest.mark.parametrize(("ahead_s", "source"), [(120, None), slow(120, "b"), slow(-600, None), slow(-600, "b")])
def test_one_wrong_gateway_of_two_is_counted_once_and_so_it_is_when_mended(ahead_s, source):
    live = Live().run(30, gateway()).run(150, gateway(), gateway(ahead_s=ahead_s, source=source))
    assert (live.windows[-1].requests, live.firing()) == (40, {"clock_skew"})

    live.run(210, gateway(), gateway(source=source))
    assert {window.requests for window in live.windows[-20:]} <= {39, 40, 41}
    assert not live.firing()
    assert not live.pages


@pytest.mark.parametrize(("before_s", "after_s"), [(0, -HOUR), slow(-600, 0), slow(0, HOUR)])
def test_a_senders_clock_may_step(before_s, after_s):
    live = Live(rules=QUICK).run(60, gateway(ahead_s=before_s)).run(150, gateway(ahead_s=after_s, status="error"))
    assert paged(live) == ["errors"]
    assert "no_data" not in live.kinds


def test_a_backlog_is_never_taken_for_the_present():
    def backlog(live):
        start_s = 2 * (live.true_s - began_s) + began_s - HOUR
        return requests(start_s, start_s + 10, pool="main", source="shipper")

    live = Live().run(30, gateway())
    began_s = live.true_s
    live.run(120, gateway(), backlog)

    assert max(window.requests for window in live.windows) == 20
    assert "not analysed" in live.first("clock_skew").summary


def test_a_sender_that_is_ahead_by_no_steady_amount_is_still_reported():
    live = Live().run(100, lambda live: [{"time": live.true_s + 1000 + 20 * (live.true_s % 1000), "pool": "main"}])
    assert "not analysed" in live.first("clock_skew").summary


def test_the_correction_does_not_depend_on_how_the_events_are_cut():
    def decided(rows):
        live = Live().run(20, gateway())
        bodies = [
            table_of(list(map(parse_event, requests(at_s + 115, at_s + 120, pool="main"))), "body", at_s)
            for at_s in range(live.true_s + 5, live.true_s + 60, 5)
        ]
        events = pa.concat_tables(bodies)
        for start in range(0, len(events), rows):
            live.outcome.extend(live.watcher.observe(events.slice(start, rows)))
        live.apply(Tick(time=live.true_s + 60))
        return live.outcome

    assert decided(7) == decided(1000)


@pytest.mark.parametrize("down_s", [80, slow(2 * HOUR)])
def test_our_own_downtime_raises_nothing_and_a_real_silence_after_it_pages_as_soon_as_ever(down_s):
    senders = scraper("scraped"), gateway("pushed"), scraper("both"), gateway("both")
    live = Live().run(100, *senders).restart(down_s).run(100, *senders)
    assert not live.alerts

    live.run(130)
    assert {page.pool for page in live.pages} == {"scraped", "both"}
    assert live.firing("pushed") == {"no_data"}


def test_a_pool_that_died_while_we_were_down_pages_once_and_a_restart_does_not_resolve_it():
    live = Live().run(30, scraper()).restart(600).run(100, scraper(state="unreachable"))
    live.restart(600).run(60, scraper(state="unreachable"))

    assert paged(live) == ["no_data"]
    assert "no_data" in live.firing()


@pytest.mark.parametrize(
    ("host_s", "before_s", "after_s"), [(-55, 0, -55), slow(-50, 0, 0), slow(0, 45, 0), slow(-20, 0, -20)]
)
def test_a_small_step_back_fills_no_window_twice(host_s, before_s, after_s):
    live = Live().run(80, scraper(), gateway(ahead_s=before_s))
    live.host_ahead_s = host_s
    live.run(120, scraper(), gateway(ahead_s=after_s))

    assert max(window.requests for window in live.windows) <= 30  # the round before the tick has come twice
    assert live.now().assessment.served_rps == pytest.approx(2, rel=0.1)
    assert live.kinds <= {"clock_skew"}


@pytest.mark.parametrize("step_s", [40, slow(15), slow(100)])
def test_a_sender_whose_clock_alone_steps_back_causes_no_shortage(step_s):
    live = Live(pools={"main": {"quota_requests_per_minute": 200}}).run(300, gateway())
    live.run(180, gateway(ahead_s=-step_s))

    assert max(window.requests for window in live.windows) <= 30  # its first body has counted
    assert max(status.assessment.capacity.load or 0 for status in live.outcome.statuses) < 0.65
    assert not live.pages


def test_a_late_body_counts():
    live = Live().run(60, gateway()).run(5, gateway(ahead_s=-30), gateway()).run(60, gateway())
    assert not +live.outcome.left_out


def test_a_gateway_that_is_behind_counts_between_the_rare_bodies_of_another():
    live = Live()
    for _ in range(4):
        before = live.outcome.left_out.copy()
        live.run(5, gateway(), gateway(ahead_s=-40)).run(55, gateway(ahead_s=-40))
    assert live.outcome.left_out == before
