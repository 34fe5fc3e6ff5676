"""Mistyped names keep no real pool out, and a limit that is reached is announced."""

import msgspec
import pytest

from foreshock.alerting import snapshot
from foreshock.alerting.watcher import OWN_POOL, Watcher
from foreshock.schemas.config.loading import config_from
from tests.support.live import Live, gateway, scraper
from tests.support.pools import requests, scripted


def typos(live, count=5):
    return [{"time": live.true_s, "model": f"typo-{live.true_s}-{n}", "status": "rejected"} for n in range(count)]


def watched(watcher):
    return set(watcher.snapshot()) - {""}


@pytest.mark.parametrize("status", ["ok", "error"])
def test_a_real_pool_gets_in_and_stays_though_typos_keep_coming(status):
    live = Live(max_pools=5, rules={"errors": {"hold_s": 10}}).run(5, typos)
    live.run(80, gateway("real", status=status), typos)

    assert live.now("real").time > live.wall_s - 15
    assert [page.pool for page in live.pages] == ["real"] * (status == "error")
    assert len(watched(live.watcher)) == 5
    assert [(alert.pool, alert.state) for alert in live.alerts if alert.kind == "limit_reached"] == [
        (OWN_POOL, "firing")
    ]


def test_listed_pools_do_not_count_and_pools_that_serve_do_not_give_way():
    live = Live(max_pools=2, pools={"a": {}, "b": {}}, rules={"limit_reached": {"clear_s": 20}})
    live.run(20, *map(gateway, "abcde"))
    assert watched(live.watcher) == set("abcd")
    assert "first by e" in live.first("limit_reached").summary

    assert not live.restart().run(30, *map(gateway, "abcd")).firing(OWN_POOL)


def test_a_name_that_never_served_is_not_missed_unless_it_is_listed():
    live = Live(pools={"listed": {}}).run(5, typos, gateway("listed", status="rejected")).run(700)
    assert {alert.pool for alert in live.alerts} == {"listed"}


def test_who_gives_way_does_not_depend_on_how_the_events_are_cut():
    junk = [{"time": n, "pool": f"typo-{n % 17}", "status": "error"} for n in range(60)]
    events = scripted([*junk, *requests(20, 60, rps=0.5, pool="real")])

    def decided(rows):
        watcher = Watcher(config_from({"max_pools": 3}).for_watch())
        outcome = watcher.finish()
        for start in range(0, len(events), rows):
            outcome.extend(watcher.observe(events.slice(start, rows)))
        outcome.extend(watcher.finish())
        return sorted(outcome.windows, key=lambda each: (each.pool, each.time)), outcome.left_out, watched(watcher)

    assert decided(3) == decided(1000)
    assert "real" in decided(1000)[2]


def test_typos_in_state_that_was_saved_without_a_roster_give_way():
    live = Live(max_pools=6).run(5, typos, scraper("old"))
    saved = live.watcher.snapshot()
    partition = msgspec.msgpack.decode(snapshot._unpack(saved[""])[1])
    del partition["roster"]
    live.watcher = Watcher.restore(saved | {"": snapshot._pack(partition)})

    live.run(5, *map(gateway, "abcdef"))
    assert watched(live.watcher) == {"old", *"abcde"}


def test_too_many_business_metrics_are_announced():
    def metrics(live):
        return [{"type": "business", "time": live.true_s, "metric": f"m{n}", "count": 1} for n in range(13)]

    assert "12 business metrics" in Live().run(30, metrics).first("limit_reached").summary
