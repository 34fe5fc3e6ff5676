import json
import logging

import pytest

from tests.support.delivery import changed, overload, resolved


async def test_fifty_alerts_through_rate_limits_and_a_restart(harness, slack, pagerduty):
    alerts = [overload(harness.now_s, id=f"a{number}", pool=f"pool-{number:02}") for number in range(50)]
    await harness.publish(*(change for alert in alerts for change in (alert, resolved(alert, harness.now_s))))
    slack.script += [None, None, None, (429, {"Retry-After": 300}), None, (429, {"Retry-After": 30}), 500]

    await harness.run(
        await harness.dispatcher(slack.settings), await harness.dispatcher(pagerduty.settings, "pd"), seconds=110
    )
    assert (len(slack.accepted), len(pagerduty.pages), pagerduty.open) == (3, 50, set())

    restarted = await harness.dispatcher(slack.settings)
    await harness.run(restarted, seconds=440, step_s=2)

    assert slack.titles == [
        title
        for alert in alerts
        for title in (f"{alert.pool}: Demand is 130% of capacity", f"Resolved: overload in {alert.pool}")
    ]


async def test_messages_are_a_second_apart(harness, slack):
    await harness.publish(overload(harness.now_s), overload(harness.now_s, id="a2"))
    dispatcher = await harness.dispatcher(slack.settings)

    await harness.run(dispatcher, dispatcher, dispatcher, seconds=2)

    assert slack.attempts[1] - slack.attempts[0] == 1


async def test_updates_are_rationed_and_the_latest_is_the_one_sent(harness, slack):
    dispatcher = await harness.dispatcher(slack.settings)
    await harness.publish(alert := overload(harness.now_s))
    for replicas in range(13, 23):
        await harness.run(dispatcher, seconds=60, step_s=30)
        await harness.publish(alert := changed(alert, harness.now_s, replicas=replicas))
    assert len(slack.accepted) == 1

    await harness.run(dispatcher, seconds=3000, step_s=100)

    assert slack.titles[1:] == ["Update: main: Demand is 130% of capacity"]
    assert "Replicas wanted: 22" in json.dumps(slack.accepted[1])


async def test_becoming_a_page_is_told_at_once_and_a_resolve_cancels_a_waiting_update(harness, slack):
    warning = overload(harness.now_s, page=False)
    page = changed(warning, harness.now_s, page=True)
    update = changed(page, harness.now_s, replicas=30)
    await harness.publish(warning, page, update, resolved(update, harness.now_s))
    dispatcher = await harness.dispatcher(slack.settings)

    await harness.run(dispatcher, seconds=5)
    assert [title.split(":")[0] for title in slack.titles] == ["main", "Update", "Resolved"]
    await harness.run(dispatcher, seconds=2000, step_s=500)
    assert len(slack.titles) == 3


@pytest.mark.parametrize("name", ["<!channel> <@U123> <https://x.test|click> &amp;", "&" * 5000, "🙂<" * 2500])
async def test_names_stay_text_within_the_limits(harness, slack, name):
    await harness.publish(overload(harness.now_s, id=name[:99], pool=name, tenant=name, version=name, impact=name))

    await harness.run(await harness.dispatcher(slack.settings), seconds=1)

    assert len(slack.accepted) == 1  # the stand-in refuses live mentions, cut entities and long blocks
    assert "<" not in slack.titles[0]


@pytest.mark.parametrize("status", [400, 403, 404, 410])
async def test_a_refusal_is_not_retried_and_its_resolve_is_not_sent(harness, slack, status):
    alert = overload(harness.now_s)
    slack.script += [status]
    await harness.publish(alert, resolved(alert, harness.now_s))

    await harness.run(await harness.dispatcher(slack.settings))

    assert len(slack.attempts) == 1


async def test_the_address_stays_out_of_the_log(harness, slack, caplog):
    caplog.set_level(logging.DEBUG, "foreshock")
    await harness.publish(overload(harness.now_s))
    dispatcher = await harness.dispatcher(slack.settings)

    slack.stop()
    await harness.run(dispatcher, seconds=1)
    slack.script += ["hang up", (302, {"Location": slack.url}), 404]
    slack.start()
    await harness.run(dispatcher, seconds=20)

    for said in ("cannot connect", "no answer", "status 302", "status 404"):
        assert said in caplog.text
    assert "the-secret-part" not in caplog.text
