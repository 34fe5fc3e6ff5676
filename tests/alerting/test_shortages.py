import functools

import pytest

from foreshock.simulator.scenario import Fault, Scenario
from foreshock.simulator.simulation import START_S, Simulation
from tests.support.pools import (
    GPU,
    REPLICAS,
    Watched,
    requests,
    samples,
    scripted,
    simulate,
    stream,
    watch,
    watcher_for,
)

RAMP = [(900, 0.45), (2400, 1.35), (2700, 1.35), (2800, 0.4)]


@functools.cache
def ramp():
    """The events of a surge that is left to run its course, and when users first suffered."""
    simulation = Simulation(Scenario(GPU, [stream(RAMP)], REPLICAS), 1)
    events = simulation.run(3700)
    return events, 60 * int((simulation.ledger.missed_by_minute(2000) > 0.05).argmax())


def closed_loop(load, seconds, cold_start_s=240, **pool):
    simulation = Simulation(Scenario(GPU, [stream(load)], REPLICAS, cold_start_s=cold_start_s), 1)
    watcher = watcher_for(autoscaled=True, min_replicas=REPLICAS, **pool)
    outcome = watcher.finish()
    for _ in range(seconds // 10):
        outcome.extend(watcher.observe(simulation.run(10)))
        simulation.fleet.wanted = outcome.statuses[-1].scale.replicas if outcome.statuses else REPLICAS
    return Watched(outcome), simulation.ledger


def test_a_ramp_is_announced_a_cold_start_ahead_in_tiers_and_pages_once():
    events, suffered_s = ramp()
    watched = watch(events, max_replicas=REPLICAS)
    warning = watched.first("shortage_ahead")
    assert 900 < watched.fired_s("shortage_ahead") <= suffered_s - 240
    assert watched.fired_s("shortage_ahead") < watched.fired_s("overload") < watched.fired_s("lasting_shortage")
    assert (warning.tier, warning.cause, warning.impact) == ("scale", "traffic", "Users feel nothing yet.")
    assert {"scale", "degrade", "marketing"} <= watched.tiers
    assert [page.id for page in watched.pages] == [warning.id]
    assert watched.pages[0].time < START_S + suffered_s
    assert all(watched.resolved_s(kind) > 2700 for kind in ("shortage_ahead", "overload", "lasting_shortage"))
    assert not watched.status().alerts


def test_the_page_stays_open_until_the_whole_incident_is_over():
    watched = watch(ramp()[0], rules={"shortage_ahead": {"clear_s": 0}, "ttft_breach": {"clear_s": 500}})
    assert watched.resolved_s("shortage_ahead") == watched.resolved_s("ttft_breach")
    assert len(watched.pages) == 1


def test_an_autoscaled_pool_whose_replicas_arrive_wakes_nobody():
    watched, ledger = closed_loop(RAMP, 2700)
    assert not watched.pages
    assert ledger.missed_share(2000) < 0.01
    assert watched.status().assessment.replicas >= 5


def test_an_autoscaled_pool_pages_when_its_replicas_never_come():
    watched = watch(ramp()[0], autoscaled=True)
    (page,) = watched.pages
    assert not watched.first("shortage_ahead").page
    assert page.time - watched.first("shortage_ahead").time > 240
    assert watched.latest("shortage_ahead").replicas >= 1.35 * REPLICAS
    assert "lasting_shortage" in watched.kinds


def test_a_cold_start_longer_than_configured_is_measured_and_allowed_for():
    watched, _ = closed_loop(RAMP, 2400, cold_start_s=420)
    (measured,) = watched.first("slow_cold_start").evidence
    assert (measured.observed, measured.expected) == (pytest.approx(420, abs=30), 240)
    assert watched.status().assessment.cold_start_s == pytest.approx(420, abs=30)


@pytest.mark.parametrize(
    ("streams", "faults", "cause"),
    [
        (lambda: [stream([(900, 0.5), (901, 1.7)])], [], "traffic"),
        (lambda: [stream(0.55, input_tokens=[(900, 1000), (901, 3500)])], [], "input_length"),
        (lambda: [stream(0.55, output_tokens=[(900, 250), (901, 900)])], [], "output_length"),
        (lambda: [stream(0.6)], [Fault("lost", 900, replicas=2)], "capacity_loss"),
        (lambda: [stream(0.6)], [Fault("slow", 900, replicas=REPLICAS, factor=2.5)], "capacity_loss"),
    ],
)
def test_a_sudden_overload_is_seen_quickly_and_its_cause_named(streams, faults, cause):
    watched = watch(simulate(1200, *streams(), faults=faults), autoscaled=True)
    assert 900 < watched.fired_s("overload") <= 980
    assert watched.latest("overload").cause == cause
    assert len(watched.pages) == 1


def test_the_tenant_behind_a_surge_is_named_but_ordinary_growth_blames_nobody():
    flood = stream([(900, 0), (1500, 0.9)], tenants=["scraper"])
    assert watch(simulate(1600, stream(0.5), flood)).latest("shortage_ahead").tenant == "scraper"
    assert {alert.tenant for alert in watch(ramp()[0]).alerts} == {None}


def test_the_release_behind_longer_answers_is_named():
    old = stream([(900, 0.55), (1200, 0.1)], version="v1")
    new = stream([(900, 0), (1200, 0.45)], version="v2", output_tokens=800)
    alert = watch(simulate(1400, old, new)).latest("shortage_ahead")
    assert (alert.cause, alert.version, alert.tenant) == ("output_length", "v2", None)


def test_bursts_that_drain_and_a_step_that_fits_raise_nothing():
    bursts = [
        point
        for at_s in (900, 1403, 1906)
        for point in ((at_s, 0.4), (at_s + 1, 1.4), (at_s + 20, 1.4), (at_s + 21, 0.4))
    ]
    assert not watch(simulate(3000, stream([*bursts, (2400, 0.3), (2401, 0.6)]))).alerts


@pytest.mark.parametrize(
    ("waiting", "lasts_s", "rules", "expected"),
    [
        (8, 300, None, set()),
        (15, 300, None, {"queue_warning"}),
        (70, 300, None, {"queue_warning", "queue_emergency"}),
        (70, 25, None, set()),
        (15, 300, {"queue_warning": {"above": 20}}, set()),
        (70, 300, {"queue_emergency": {"enabled": False}}, {"queue_warning"}),
    ],
)
def test_only_a_lasting_queue_is_a_warning_or_an_emergency_even_with_no_kv_gauge(waiting, lasts_s, rules, expected):
    gauges = samples(0, 1200, running=40, waiting=lambda at_s: waiting * (300 <= at_s < 300 + lasts_s))
    watched = watch(scripted(gauges), rules=rules)
    assert watched.kinds & {"queue_warning", "queue_emergency"} == expected
    assert watched.status(500).assessment.kv_usage is None
    assert not watched.status().alerts


def test_a_steadily_growing_queue_is_announced_before_it_is_long():
    watched = watch(scripted(samples(0, 900, running=40, waiting=lambda at_s: max(0, at_s - 300) // 15)))
    assert watched.fired_s("queue_growth") < watched.fired_s("queue_warning") - 60


def test_a_lasting_breach_pages_whatever_the_load():
    watched = watch(
        scripted([*requests(0, 900), *requests(900, 1300, ttft_ms=5000, duration_ms=8000)]), autoscaled=True
    )
    assert 900 < watched.pages[0].time - START_S <= 1080
    assert watched.first("ttft_breach").tier == "degrade"


def test_errors_ask_to_degrade_and_page():
    watched = watch(scripted([*requests(0, 1500), *requests(600, 900, rps=0.5, status="error")]))
    assert [(page.kind, page.tier) for page in watched.pages] == [("errors", "degrade")]
    assert watched.resolved_s("errors") > 900


def test_preemptions_are_kv_pressure():
    gauges = samples(0, 600, running=30, waiting=0, preemptions_total=lambda at_s: max(0, at_s - 200) // 4)
    assert 300 < watch(scripted(gauges)).fired_s("kv_pressure") < 400


@pytest.mark.parametrize("gauges", [{"kv_usage": 0.7, "waiting": 0}, {"kv_usage": 0.85, "waiting": 1}, {"waiting": 3}])
def test_a_pool_that_is_steady_and_quick_raises_nothing_however_full_it_looks(gauges):
    assert not watch(scripted([*requests(0, 1200), *samples(0, 1200, running=30, **gauges)])).alerts


def test_the_page_resolves_soon_after_all_is_as_usual_again():
    calm = [
        each
        for span in ((0, 600), (1000, 1600))
        for each in (*requests(*span), *samples(*span, running=6, waiting=0, kv_usage=0.3))
    ]
    slow = requests(600, 1000, rps=4, queue_ms=8000, ttft_ms=8200, duration_ms=11_200)
    watched = watch(scripted([*calm, *slow, *samples(600, 1000, running=64, waiting=80, kv_usage=0.99)]))
    (page,) = watched.pages
    assert 1000 < watched.resolved_s(page.kind) < 1500
    assert watched.latest("shortage_ahead").replicas > 1


def test_mass_rejections_page_though_all_that_is_served_is_quick():
    watched = watch(scripted([*requests(0, 1200), *requests(600, 900, rps=4, status="rejected", ttft_ms=None)]))
    assert [page.kind for page in watched.pages] == ["rejections"]


def test_a_huge_queue_in_the_first_seconds_asks_for_more_replicas_and_pages_only_if_it_lasts():
    watched = watch(scripted(samples(0, 200, every_s=1, running=30, kv_usage=0.99, waiting=lambda at_s: 9 * at_s)))
    first = watched.first("shortage_ahead")
    assert watched.fired_s("shortage_ahead") <= 30
    assert (first.replicas, first.page, len(watched.pages)) == (3, False, 1)


@pytest.mark.parametrize("above", [1, 10_000])
def test_the_threshold_of_a_disabled_queue_emergency_does_not_steer_overload(above):
    rules = {"queue_emergency": {"enabled": False, "above": above}}
    small, huge = (samples(0, 60, every_s=1, running=2, waiting=lambda at_s, k=k: int(k * at_s)) for k in (0.3, 9))
    assert "overload" not in watch(scripted(small), rules=rules).kinds
    assert "overload" in watch(scripted(huge), rules=rules).kinds


def test_a_queue_warning_that_is_told_to_page_does_so_without_an_emergency():
    watched = watch(scripted(samples(0, 400, running=40, waiting=15)), rules={"queue_warning": {"page": True}})
    assert [page.kind for page in watched.pages] == ["queue_warning"]
