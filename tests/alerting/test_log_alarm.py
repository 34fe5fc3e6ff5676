from foreshock.schemas.controls import Tick
from tests.support.live import Live


def changes(live, *fills):
    before = len(live.alerts)
    for fill in fills:
        live.true_s += 10
        live.apply(Tick(time=live.wall_s, log_fill=fill))
    return [(alert.state, alert.page) for alert in live.alerts[before:]]


def test_it_warns_at_half_pages_before_the_log_is_full_and_is_one_alert_across_a_restart():
    live = Live()
    assert changes(live, 0.1, 0.5) == []
    assert changes(live, 0.51, 0.7) == [("firing", False)]
    assert changes(live, 0.8, 0.79, 0.9) == [("firing", True)]
    assert changes(live.restart(), 1.01, 0.99, 1.01) == [("firing", True)]
    assert "foreshock: its log is full" in live.alerts[-1].summary
    assert changes(live, *[0.45] * 9, *[0.1] * 5) == []
    assert changes(live, 0.1, 0.1) == [("resolved", True)]

    assert len({alert.id for alert in live.alerts}) == 1
    assert changes(live, 0.6) == [("firing", False)]


def test_it_obeys_its_rule():
    assert changes(Live(rules={"log_filling": {"enabled": False}}), 0.9) == []

    live = Live(rules={"log_filling": {"hold_s": 20}})
    assert changes(live, 0.9, 0.9) == []
    assert changes(live, 0.9) == [("firing", True)]
