"""Nothing holds a page up, and one cause is one page."""

import json

import pytest

from foreshock.delivery.dispatcher import QUEUE_MAX
from foreshock.delivery.outbox import Outbox
from foreshock.delivery.receivers.webhook import Webhook
from foreshock.delivery.transport import SendResult
from foreshock.log.base import VALUE_MAX_BYTES
from foreshock.log.status_cache import StatusCache
from foreshock.schemas.alerts import Evidence
from foreshock.schemas.fields import epoch_s
from tests.support.delivery import changed, overload, resolved

HOUR = 3600


def silent(pool, time_s, natural_s=60):
    measured = [Evidence(label="Silent for", observed=natural_s + 10, expected=natural_s, unit="s")]
    fields = {"kind": "no_data", "tier": "notice", "summary": f"{pool}: no data.", "evidence": measured}
    return overload(time_s, id=f"no_data-{pool}", pool=pool, **fields)


def paged_pools(pagerduty):
    return [page["payload"]["source"] for page in pagerduty.pages]


async def test_a_page_goes_ahead_of_a_thousand_notices(harness, slack):
    dispatcher = await harness.dispatcher(slack.settings)
    await harness.publish(*(overload(harness.now_s, id=f"n{n}", page=False) for n in range(1000)))
    await harness.run(dispatcher, seconds=1)

    await harness.publish(warning := overload(harness.now_s, page=False, summary="first"))
    await harness.publish(changed(warning, harness.now_s, page=True, summary="the page"))
    await harness.run(dispatcher, seconds=2)

    assert [body["text"] for body in slack.accepted[1:]] == ["main: first", "Update: main: the page"]


def test_a_full_queue_fits_in_one_entry():
    outbox = Outbox()
    outbox.add([silent(f"{hash(str(n)):x}", 1.7e9 + n * 1.234) for n in range(QUEUE_MAX)])
    assert len(outbox.snapshot()) < VALUE_MAX_BYTES / 2


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_page_leaves_after_the_clock_is_set_back(harness, pagerduty, restarts):
    dispatcher = await harness.dispatcher(pagerduty.settings)
    harness.now_s += HOUR
    await harness.publish(overload(harness.now_s))
    await harness.run(dispatcher, seconds=1)
    harness.now_s -= HOUR

    await harness.publish(overload(harness.now_s, id="a2"))
    await harness.run(await harness.dispatcher(pagerduty.settings) if restarts else dispatcher, seconds=2)

    assert len(pagerduty.pages) == 2


def test_an_outbox_that_an_earlier_release_left_waiting_for_the_future_is_freed():
    outbox = Outbox(not_before_s=1000 + HOUR)
    outbox.follow_clock(1000)
    assert outbox.not_before_s <= 1001


async def test_a_pulse_from_before_the_clock_was_set_back_does_not_keep_the_heartbeat_going(harness):
    harness.now_s += HOUR
    await harness.show()
    harness.now_s -= HOUR
    assert not harness.status_cache.is_analysis_live
    await harness.show()
    assert harness.status_cache.is_analysis_live


async def test_an_alert_of_which_no_message_can_be_made_holds_up_no_other(harness, webhook, monkeypatch):
    posts = Webhook.posts
    monkeypatch.setattr(Webhook, "posts", lambda self, n, now_s: 1 / (n.alert.id != "a1") and posts(self, n, now_s))
    await harness.publish(overload(harness.now_s), overload(harness.now_s, id="a2"))
    await harness.run(await harness.dispatcher(webhook.settings), seconds=2)
    assert [body["data"]["id"] for body in webhook.accepted] == ["a2"]


@pytest.fixture
def many_pools(monkeypatch):
    monkeypatch.setattr(StatusCache, "pools", 3)


async def test_pools_that_fall_silent_together_are_one_page(harness, pagerduty, webhook, many_pools):
    dispatchers = await harness.dispatcher(pagerduty.settings, "pd"), await harness.dispatcher(webhook.settings)
    await harness.show()
    alerts = []
    for pools in ("ab", "c"):
        await harness.publish(*(new := [silent(pool, harness.now_s) for pool in pools]))
        await harness.run(*dispatchers, seconds=10, step_s=2)
        alerts += new
    await harness.run(*dispatchers, seconds=20, step_s=2)
    for alert in alerts:
        await harness.publish(resolved(alert, harness.now_s))
        await harness.run(*dispatchers, seconds=30, step_s=10)
    await harness.run(*dispatchers, seconds=300, step_s=100)

    assert (paged_pools(pagerduty), pagerduty.open) == (["a"], set())
    assert "at the same time in b, c" in pagerduty.pages[0]["payload"]["summary"]
    assert [body["data"]["page"] for body in webhook.accepted] == [True, False, False] * 2


async def test_a_pool_that_falls_silent_later_or_stays_silent_longer_pages(harness, pagerduty, many_pools):
    dispatcher = await harness.dispatcher(pagerduty.settings)
    await harness.show()
    await harness.publish(first := silent("a", harness.now_s), silent("b", harness.now_s))
    await harness.run(dispatcher, seconds=600, step_s=100)
    await harness.publish(silent("thin", harness.now_s, natural_s=900), silent("later", harness.now_s))
    await harness.run(dispatcher, seconds=2 * HOUR, step_s=1200)
    assert paged_pools(pagerduty) == ["a", "later"]

    await harness.publish(resolved(first, harness.now_s))
    await harness.run(await harness.dispatcher(pagerduty.settings), seconds=200, step_s=20)
    assert paged_pools(pagerduty) == ["a", "later", "b"]


async def test_a_page_that_went_elsewhere_stands_for_nothing(harness, pagerduty):
    await harness.publish(silent("a", harness.now_s), silent("b", harness.now_s))
    await harness.run(await harness.dispatcher(pagerduty.settings | {"pools": ["b"]}), seconds=2)
    assert paged_pools(pagerduty) == ["b"]


async def test_alertmanagers_ticket_fires_for_as_long_as_the_page_does(harness, monkeypatch):
    sent = []

    async def send(_, method, url, body, headers):
        sent.append(json.loads(body))
        return SendResult(200, "")

    def latest():
        return sorted((each["labels"]["page"], epoch_s(each["endsAt"]) > harness.now_s) for each in sent[-1])

    monkeypatch.setattr("foreshock.delivery.transport.send", send)
    settings = {"type": "alertmanager", "url": "http://127.0.0.1:9"}
    await harness.publish(warning := overload(harness.now_s, page=False))
    await harness.publish(page := changed(warning, harness.now_s, page=True))
    await harness.run(await harness.dispatcher(settings), seconds=2)
    await harness.run(dispatcher := await harness.dispatcher(settings), seconds=300, step_s=50)
    assert latest() == [("false", True), ("true", True)]
    assert all(epoch_s(each["endsAt"]) > warning.time for post in sent for each in post)

    before = len(sent)
    await harness.publish(resolved(page, harness.now_s, replicas=None))
    await harness.run(dispatcher, seconds=100, step_s=50)
    assert latest() == [("false", False), ("true", False)]
    assert all("9,400" not in str(post) and "Resolved" in str(post) for post in sent[before:])
