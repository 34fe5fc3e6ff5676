"""What is sent, and what is not, when alerts are old, muted or routed elsewhere."""

import pytest

from tests.support.delivery import changed, overload, resolved

HOUR = 3600


def told(webhook):
    return [(body["data"]["id"], body["data"]["state"], body["data"]["revision"]) for body in webhook.accepted]


async def test_an_incident_that_ended_hours_ago_pages_nobody(harness, webhook):
    old = [overload(harness.now_s - 5 * HOUR, id=f"a{number}") for number in range(500)]
    await harness.publish(*old, *(resolved(alert, harness.now_s - 4 * HOUR) for alert in old))
    await harness.show(*old[:3])  # the status cache may lag the alerts

    await harness.run(await harness.dispatcher(webhook.settings))

    assert webhook.attempts == []


async def test_an_incident_of_minutes_ago_is_told_though_it_is_over(harness, webhook):
    alert = overload(harness.now_s - 1200)
    await harness.publish(alert, resolved(alert, harness.now_s - 300))

    await harness.run(await harness.dispatcher(webhook.settings))

    assert told(webhook) == [("a1", "firing", 0), ("a1", "resolved", 1)]


async def test_an_old_alert_waits_until_the_analysis_reaches_the_present_with_it_still_firing(harness, webhook):
    alert = overload(harness.now_s - 5 * HOUR)
    update = changed(alert, harness.now_s - 4 * HOUR)
    await harness.publish(alert, update)
    await harness.show(update, time_s=harness.now_s - 4 * HOUR)

    await harness.run(await harness.dispatcher(webhook.settings))
    assert told(webhook) == []

    await harness.show(update)
    await harness.run(await harness.dispatcher(webhook.settings))
    assert told(webhook) == [("a1", "firing", 1)]


async def test_what_ended_while_a_receiver_was_down_for_hours_is_dropped_but_open_alerts_resolve(harness, webhook):
    dispatcher = await harness.dispatcher(webhook.settings)
    await harness.publish(delivered := overload(harness.now_s))
    await harness.run(dispatcher)

    webhook.stop()
    await harness.publish(missed := overload(harness.now_s, id="a2"))
    await harness.publish(resolved(missed, harness.now_s + 60), resolved(delivered, harness.now_s + 60))
    await harness.run(dispatcher, seconds=3 * HOUR, step_s=900)
    webhook.start()
    await harness.run(dispatcher)

    assert told(webhook) == [("a1", "firing", 0), ("a1", "resolved", 1)]


async def test_a_resolve_that_the_log_lost_is_made_up_for(harness, webhook):
    dispatcher = await harness.dispatcher(webhook.settings)
    await harness.publish(alert := overload(harness.now_s))
    for shown in [[alert]] * 5 + [[]] * 3:
        await harness.show(*shown)
        await harness.run(dispatcher, seconds=200, step_s=100)
    assert told(webhook) == [("a1", "firing", 0)]

    await harness.show()
    await harness.run(dispatcher, seconds=200, step_s=100)
    assert told(webhook) == [("a1", "firing", 0), ("a1", "resolved", 1)]


@pytest.mark.parametrize("muted", ["shadow", "silence"])
async def test_a_muted_alert_goes_to_nobody(harness, webhook, muted):
    alert = overload(harness.now_s, muted=muted, page=False)
    await harness.publish(alert, resolved(alert, harness.now_s))

    await harness.run(await harness.dispatcher(webhook.settings))

    assert webhook.attempts == []


async def test_an_alert_that_was_delivered_and_then_muted_still_resolves(harness, webhook, pagerduty):
    alert = overload(harness.now_s)
    muted = changed(alert, harness.now_s, muted="silence", page=False)
    await harness.publish(alert, muted, resolved(muted, harness.now_s))

    await harness.run(await harness.dispatcher(webhook.settings), await harness.dispatcher(pagerduty.settings, "pd"))

    assert told(webhook) == [("a1", "firing", 0), ("a1", "resolved", 2)]
    assert (len(pagerduty.pages), pagerduty.open) == (1, set())


async def test_the_end_of_a_silence_pages_only_for_what_has_not_paged(harness, pagerduty):
    now_s = harness.now_s
    paged = overload(now_s)
    muted = [changed(paged, now_s, muted="silence", page=False), overload(now_s, id="a2", muted="silence", page=False)]
    await harness.publish(paged, *muted, *(changed(alert, now_s, muted=None, page=True) for alert in muted))

    await harness.run(await harness.dispatcher(pagerduty.settings))

    assert len(pagerduty.accepted) == len(pagerduty.open) == 2


@pytest.mark.parametrize(
    ("route", "ids"),
    [
        ({}, ["page", "scale", "marketing"]),
        ({"tiers": ["marketing", "scale"]}, ["scale", "marketing"]),
        ({"page": True}, ["page"]),
        ({"page": False, "pools": ["llama-*"]}, ["scale"]),
        ({"pools": ["llama-3[8b]"]}, ["scale"]),
        ({"pools": ["mai"]}, []),
    ],
)
async def test_routing_by_tier_pool_and_page(harness, webhook, route, ids):
    await harness.publish(
        overload(harness.now_s, id="page"),
        overload(harness.now_s, id="scale", tier="scale", pool="llama-3[8b]", page=False),
        overload(harness.now_s, id="marketing", tier="marketing", page=False),
    )

    await harness.run(await harness.dispatcher(webhook.settings | route))

    assert [body["data"]["id"] for body in webhook.accepted] == ids


async def test_an_alert_resolves_where_it_was_sent_after_the_route_has_changed(harness, webhook):
    await harness.publish(alert := overload(harness.now_s))
    await harness.run(await harness.dispatcher(webhook.settings))

    await harness.publish(resolved(alert, harness.now_s))
    await harness.run(await harness.dispatcher(webhook.settings | {"tiers": ["marketing"]}))

    assert told(webhook) == [("a1", "firing", 0), ("a1", "resolved", 1)]
