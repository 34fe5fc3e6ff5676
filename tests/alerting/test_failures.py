"""An error in one pool stays with that pool, which keeps its incident and says what has happened."""

import math

import pytest

from foreshock.alerting import snapshot
from foreshock.alerting.pool_watch import PoolWatch
from foreshock.alerting.scaling.scaler import Scaler
from foreshock.alerting.tracker import AlertTracker
from foreshock.alerting.watcher import Watcher
from foreshock.analysis.windows import arrivals
from foreshock.analysis.windows.timeline import Timeline
from foreshock.log import codec
from foreshock.schemas.alerts import Evidence
from foreshock.schemas.controls import Reset, Silence
from tests.support.live import Live, gateway

pytestmark = pytest.mark.usefixtures("errors_in_a_pool_are_survived")

SENDERS = gateway("main", status="error", tenant="odd"), gateway("other")
RULES = {"errors": {"hold_s": 10}, "analysis_failed": {"clear_s": 30}}


@pytest.fixture
def live():
    live = Live(rules=RULES, pools={"main": {"min_replicas": 3}}).run(60, *SENDERS)
    assert live.firing() == {"errors"}
    return live


def after(patch, owner, name, spoil):
    """Let `spoil` see the result and the arguments of each call."""
    call = getattr(owner, name)

    def spoiled(*arguments):
        spoil(result := call(*arguments), *arguments)
        return result

    patch.setattr(owner, name, spoiled)


def in_adding_up(patch):
    after(patch, arrivals, "add_up_batches", lambda _, columns, *rest: "odd" in columns.coded("tenant")[1] and 1 / 0)


def in_taking_events(patch):
    after(
        patch, Timeline, "add_requests", lambda _, *given: "odd" in given[3].totals.groups.get("tenant", ()) and 1 / 0
    )


def after_the_alerts_have_changed(patch):
    def spoil(_, tracker, context, *rest):
        if context.name == "main":
            tracker.firing.clear()
            raise ZeroDivisionError

    after(patch, AlertTracker, "step", spoil)


def a_count_of(replicas):
    def spoil(scale, scaler, _, pool, *rest):
        if pool.min_replicas == 3:
            scale.replicas = scaler.served = replicas

    return lambda patch: after(patch, Scaler, "step", spoil)


def a_figure_that_is_not_a_number(patch):
    def spoil(changes, tracker, context, *rest):
        if context.name == "main":
            nan = [Evidence(label="Load", observed=math.nan)]
            changes.append(tracker.firing["errors"].model_copy(update={"evidence": nan}))

    after(patch, AlertTracker, "step", spoil)


@pytest.mark.parametrize(
    "fault",
    [
        in_adding_up,
        in_taking_events,
        after_the_alerts_have_changed,
        a_count_of(2 * 10**22),
        a_count_of(2**40),
        a_figure_that_is_not_a_number,
    ],
)
def test_a_lasting_error_pages_once_stops_no_other_pool_and_keeps_the_incident(live, fault):
    with pytest.MonkeyPatch.context() as patch:
        fault(patch)
        live.run(50, *SENDERS)
    assert live.now("other").time > live.wall_s - 15
    assert live.now("other").assessment.served_rps == 2
    assert list(live.watcher.take_errors()) == ["main"]

    live.restart().run(80, *SENDERS)

    assert [(page.pool, page.kind) for page in live.pages] == [("main", "errors"), ("main", "analysis_failed")]
    assert (live.firing(), live.firing("other"), live.now().scale.replicas) == ({"errors"}, set(), 3)
    assert codec.OUTCOMES.decode(codec.OUTCOMES.encode(live.outcome)).alerts == live.alerts


def test_state_that_cannot_be_saved_is_a_notice(live):
    live.watcher._pools["main"].cold_start.measured_s = [10**30]
    live.restart().run(20, *SENDERS)

    assert live.firing() == {"errors", "analysis_failed"}
    assert len(live.pages) == 1


@pytest.mark.parametrize("saved", [b"", b"foreshock\x02\0\0\0\x09broken", snapshot._pack({"layout": 1})])
def test_state_that_cannot_be_read_at_all_is_begun_anew(live, saved):
    live.watcher = Watcher.restore(live.watcher.snapshot() | {"main": saved})
    live.run(30, *SENDERS)

    assert list(live.watcher.relearning) == ["main"]
    assert live.first("analysis_failed").pool == "main"


def test_a_control_that_fails_stops_nothing(live, monkeypatch):
    monkeypatch.setattr(PoolWatch, "apply", lambda *_: 1 / 0)
    live.apply(Silence(time=live.wall_s, id="s", pool="main", author="ada", expires=0))
    assert "ZeroDivisionError" in live.first("analysis_failed").summary


def test_a_reset_keeps_the_incident_and_forgetting_resolves_it(live):
    by = {"time": live.wall_s, "id": "r", "pool": "main", "author": "ada"}
    live.apply(Reset(**by))
    live.run(10, *SENDERS)
    assert (live.firing(), live.now().assessment.served_rps) == ({"errors"}, None)

    live.apply(Reset(**by, forget=True))
    live.apply(Reset(**by | {"pool": "unknown"}))
    assert (live.firing(), set(live.watcher.snapshot())) == (set(), {"", "other"})
