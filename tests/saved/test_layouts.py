"""Saved state survives edits to the code, upgrades and rollbacks."""

import functools

import msgspec
import numpy as np
import pytest

from foreshock.alerting import snapshot
from foreshock.alerting.saved.migrations import LAYOUT
from foreshock.alerting.watcher import Watcher
from foreshock.errors import UserError
from foreshock.log import codec
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.controls import Configure
from foreshock.simulator.simulation import START_S
from tests.saved.freeze import FOLDER, layout_text
from tests.saved.incident import SAVED_AT_S, watcher_in_mid_incident, what_follows
from tests.support.pools import Watched, full_rps


@functools.cache
def todays():
    return watcher_in_mid_incident().snapshot()


def edited(edit, name="main"):
    """Today's snapshots, as a release with other code would have saved them."""
    plain = msgspec.msgpack.decode(snapshot._unpack(todays()[name])[1])
    edit(plain)
    return todays() | {name: snapshot._pack(plain)}


def carried_on(snapshots):
    watcher = Watcher.restore(snapshots)
    return Watched(watcher.observe(what_follows())), watcher.relearning


@functools.cache
def undisturbed():
    return carried_on(todays())[0].outcome


def assert_essentials_are_kept(watched):
    first = watched.outcome.statuses[0]
    (page,) = [alert for alert in first.alerts if alert.page]
    assert page.started < START_S + 900
    assert {alert.id for alert in watched.alerts if alert.page} == {page.id}
    assert watched.resolved_s(page.kind) > 1210
    assert first.policy.level >= 3
    assert not first.policy.switches.registration
    assert [silence.id for silence in first.silences] == ["s"]
    assert first.scale.replicas == 40
    assert "red_line" in {alert.kind for alert in first.alerts}
    assert not watched.status().alerts


def test_the_layout_has_not_changed_without_a_migration_step():
    frozen = FOLDER / f"{LAYOUT}.txt"
    assert frozen.exists(), "run `python -m tests.saved.freeze`"
    assert layout_text().splitlines() == frozen.read_text().splitlines(), "see Changing saved state in CONTRIBUTING.md"


@pytest.mark.parametrize("layout", range(1, LAYOUT + 1))
def test_every_layout_is_restored_with_its_incident_and_what_it_had_learned(layout):
    watched, relearning = carried_on(msgspec.msgpack.decode((FOLDER / f"{layout}.snapshot").read_bytes()))
    assert relearning == {}
    assert_essentials_are_kept(watched)
    capacity = watched.capacity(SAVED_AT_S + 15)
    assert capacity.confidence == "calibrated"
    assert capacity.sustainable_rps == pytest.approx(full_rps(), rel=0.2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda pool: pool.update(layout=LAYOUT + 1),
        lambda pool: pool["working"]["analysis"].update(timeline=[]),
        lambda pool: pool.update(layout=1),
    ],
    ids=["a rollback", "a field of another type", "a migration that fails"],
)
def test_working_state_that_cannot_be_read_is_relearned_and_the_incident_goes_on(edit):
    watched, relearning = carried_on(edited(edit))
    assert list(relearning) == ["main"]
    assert_essentials_are_kept(watched)


def test_a_pool_that_relearns_still_notices_that_nothing_comes():
    watcher = Watcher.restore(edited(lambda pool: pool.update(layout=LAYOUT + 1)))
    assert "no_data" in Watched(watcher.advance(START_S + 3000)).kinds


def without_column(pool, label, name, holders):
    place = pool["columns"][label].index(name)
    del pool["columns"][label][place]
    for holder, key in holders:
        dtype, shape, content = holder[key]
        narrower = np.delete(np.frombuffer(content, dtype).reshape(shape), place, axis=-1)
        holder[key] = dtype, narrower.shape, narrower.tobytes()


def test_a_column_that_is_new_in_the_middle_leaves_the_others_in_place():
    def edit(pool):
        without_column(
            pool, "gauges", "PREFILL_REPLICAS", [(pool["working"]["analysis"]["timeline"]["engines"], "rows")]
        )

    before, after = (
        snapshot.load_pool(each["main"])[0].analysis.timeline.engines.rows for each in (todays(), edited(edit))
    )
    assert np.isnan(after[:, 1]).all()
    np.testing.assert_array_equal(np.delete(after, 1, axis=1), np.delete(before, 1, axis=1))


@pytest.mark.parametrize("label", ["sums", "grouped sums", "gauges", "measures", "slopes", "curve"])
def test_a_column_that_has_given_way_to_another_stops_nothing(label):
    def edit(pool):
        pool["columns"][label][-1] = "since removed"

    watched, relearning = carried_on(edited(edit))
    assert relearning == {}
    assert_essentials_are_kept(watched)


def test_columns_in_another_order_are_found_by_name():
    def edit(pool):
        sums = pool["columns"]["sums"]
        sums[0], sums[1] = sums[1], sums[0]

    before, after = (snapshot.load_pool(each["main"])[0].analysis for each in (todays(), edited(edit)))
    np.testing.assert_array_equal(after.timeline.requests.rows[:, :2], before.timeline.requests.rows[:, 1::-1])
    np.testing.assert_array_equal(after.baseline.sums.sums[:2], before.baseline.sums.sums[1::-1])


def test_an_engine_sample_may_gain_and_lose_fields():
    def edit(pool):
        for replica in pool["working"]["analysis"]["timeline"]["fleet"]["replicas"].values():
            replica["last"] = {"since_removed": 1} | replica["last"]

    assert carried_on(edited(edit))[0].outcome == undisturbed()


def test_a_setting_that_this_release_lacks_is_ignored_in_a_checkpoint_and_in_the_log():
    def edit(partition):
        partition["config"]["pools"]["main"]["since_removed"] = 1

    assert carried_on(edited(edit, ""))[0].outcome == undisturbed()
    control = Configure(time=START_S, config=WatchConfig())
    written = control.model_dump()
    written["config"]["pool_defaults"]["since_removed"] = 1
    assert codec.CONTROLS.decode(codec._pack(msgspec.msgpack.encode(written))) == control


def test_an_alert_of_a_kind_that_this_release_lacks_resolves_and_hands_on_its_page():
    def edit(pool):
        (page,) = [alert for alert in pool["essentials"]["alerts"] if alert["page"]]
        page["kind"] = "since_removed"

    watched, _ = carried_on(edited(edit))
    assert watched.resolved_s("since_removed") <= SAVED_AT_S + 10
    assert [alert.kind for alert in watched.status(SAVED_AT_S + 150).alerts if alert.page] in (
        ["overload"],
        ["shortage_ahead"],
    )


def test_a_newer_format_of_the_essentials_is_refused():
    newer = todays()["main"].replace(b"foreshock" + bytes([snapshot.FORMAT]), b"foreshock\x63", 1)
    with pytest.raises(UserError, match="newer Foreshock"):
        Watcher.restore(todays() | {"main": newer})
