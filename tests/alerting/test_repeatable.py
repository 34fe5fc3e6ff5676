"""The same log gives the same decisions: however it is batched, wherever it is cut, and across a restore."""

import functools
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Configure, Floor, RedLine, Reservation, Silence, Tick, TrialAlert
from foreshock.simulator.scenario import Telemetry
from foreshock.simulator.simulation import START_S
from tests.support.pools import Watched, merged, simulate, stream, watch, watcher_for, without

BY = {"time": START_S, "pool": "main", "author": "ops"}


@functools.cache
def eventful():
    """Two pools with a shift, a surge and a rush of sign-ups, arriving up to eight seconds out of order."""
    load = [(700, 0.4), (710, 1.4), (900, 1.4), (910, 0.2)]
    business = {"signups": [(700, 0.2), (710, 3)]}
    main = simulate(1100, stream(load, input_tokens=[(500, 1000), (501, 1500)]), business=business)
    other = simulate(1100, stream(load), pool="other", telemetry=Telemetry(requests=False, counters=True))
    events = merged(main, other)
    return events.take((events["time"].to_numpy() + np.random.default_rng(0).uniform(0, 8, len(events))).argsort())


def by_pool(outcome):
    lists = outcome.windows, outcome.statuses, outcome.alerts, outcome.ladder_changes
    return [sorted(each, key=lambda record: record.pool) for each in lists]


@functools.cache
def in_one_go():
    return watch(eventful())


@settings(max_examples=8, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=12), st.booleans())
def test_neither_batching_nor_a_restore_changes_anything(cuts, restore):
    events, watcher = eventful(), watcher_for()
    outcome = watcher.finish()
    for start, end in pairwise([0, *sorted(int(cut * len(events)) for cut in cuts), len(events)]):
        outcome.extend(watcher.observe(events.slice(start, end - start)))
        watcher = Watcher.restore(watcher.snapshot()) if restore else watcher
    outcome.extend(watcher.finish())
    assert {"overload", "context_shift", "business_anomaly"} <= in_one_go().kinds
    assert by_pool(outcome) == by_pool(in_one_go().outcome)


@pytest.mark.parametrize("cut_s", [640, 763, 905])
def test_cutting_the_events_short_changes_no_alert_before_the_cut(cut_s):
    events = eventful().sort_by("time")

    def before_the_cut(watched):
        return sorted((alert for alert in watched.alerts if alert.time < START_S + cut_s), key=lambda alert: alert.pool)

    assert before_the_cut(watch(without(events, cut_s))) == before_the_cut(watch(events)) != []


def test_a_snapshot_is_small():
    watcher = watcher_for()
    watcher.observe(eventful())
    assert max(map(len, watcher.snapshot().values())) < 256_000


def with_controls(controls, at_s, **pool):
    events, watcher = eventful().filter(pa.compute.field("pool") == "main"), watcher_for(**pool)
    outcome = watcher.observe(without(events, at_s))
    for control in controls:
        outcome.extend(watcher.apply(control))
    watcher = Watcher.restore(watcher.snapshot())
    outcome.extend(watcher.observe(without(events, 0, at_s)))
    return Watched(outcome)


def test_changed_rules_keep_the_incident_and_what_was_learned():
    config = config_from({"rules": {"overload": {"clear_s": 600}, "queue_warning": {"enabled": False}}}).for_watch()
    watched = with_controls([Configure(time=START_S, config=config)], 860)
    assert len({alert.id for alert in watched.alerts if alert.kind == "overload"}) == len(watched.pages) == 1
    assert watched.resolved_s("queue_warning") < 880
    assert watched.capacity(880).confidence == "calibrated"


def test_a_silence_holds_the_page_until_it_expires():
    watched = with_controls([Silence(**BY, id="s", expires=START_S + 880)], 600)
    assert watched.first("overload").muted == "silence"
    assert [page.time - START_S for page in watched.pages] == [885]


def test_a_shadow_pool_records_the_page_that_it_would_have_sent():
    watched = with_controls([], 600, shadow=True)
    assert not watched.pages
    assert {alert.muted for alert in watched.alerts} == {"shadow"}
    assert any(alert.would_page for alert in watched.alerts)


def test_a_reservation_raises_the_count_and_a_red_line_tells_marketing():
    span = {"start": START_S + 300, "end": START_S + 1000}
    controls = [
        Reservation(**BY, id="r", floors=[Floor(**span, replicas=20)]),
        RedLine(**BY, **span, id="Spring", requests_per_s=8),
    ]
    watched = with_controls(controls, 100)
    assert [watched.status(at_s).scale.replicas == 20 for at_s in (290, 310, 1010)] == [False, True, False]
    assert 700 < watched.fired_s("red_line") < 850
    assert '"Spring"' in watched.first("red_line").summary


def test_a_test_alert_fires_and_resolves_without_making_a_pool():
    watcher = watcher_for()
    outcome = watcher.apply(TrialAlert(**BY, id="t", page=True))
    outcome.extend(watcher.apply(Tick(time=START_S + 31)))
    assert [(alert.kind, alert.state, alert.page) for alert in outcome.alerts] == [
        ("test", "firing", True),
        ("test", "resolved", True),
    ]
    assert list(watcher.snapshot()) == [""]


def test_settings_saved_before_a_rule_existed_still_run():
    config = config_from({}).for_watch()
    older = config.model_copy(update={"rules": {kind: rule for kind, rule in config.rules.items() if kind != "errors"}})
    assert "overload" in Watched(Watcher(older).observe(eventful())).kinds
