"""Against a real Alertmanager, on the real clock. A test that advances the dispatcher's clock starts it in the past."""

import time

import pytest

from foreshock.schemas.fields import epoch_s
from tests.support.delivery import PUBLIC_URL, changed, overload, resolved
from tests.support.machine import wait_for

pytestmark = pytest.mark.slow


async def settle(harness, dispatcher):
    await harness.run(dispatcher, dispatcher, dispatcher, dispatcher, seconds=1)
    harness.now_s -= 1


async def test_an_overload_fires_and_resolves_though_event_time_runs_ahead(harness, alertmanager):
    dispatcher = await harness.dispatcher(alertmanager.settings)
    await harness.publish(alert := overload(harness.now_s + 25, pool='org/模型 "8b"'))
    await settle(harness, dispatcher)

    (shown,) = alertmanager.firing(alertname="overload", pool='org/模型 "8b"', severity="critical", page="true")
    assert shown["annotations"]["runbook_url"] == f"{PUBLIC_URL}/#/runbook/overload"
    assert "Cause: longer prompts" in shown["annotations"]["description"]
    wait_for(lambda: alertmanager.notifications() == ["firing"], "the notification")

    await harness.publish(resolved(alert, harness.now_s + 28))
    await settle(harness, dispatcher)

    assert alertmanager.firing() == []
    wait_for(lambda: alertmanager.notifications() == ["firing", "resolved"], "the second notification")


async def test_an_update_keeps_the_alert_and_an_escalation_joins_it(harness, alertmanager):
    dispatcher = await harness.dispatcher(alertmanager.settings | {"url": f"{alertmanager.url}/api/v2/alerts"})
    warning = overload(harness.now_s, page=False)
    await harness.publish(warning, update := changed(warning, harness.now_s, replicas=20))
    await settle(harness, dispatcher)
    assert [(a["labels"]["severity"], a["annotations"]["replicas"]) for a in alertmanager.firing()] == [
        ("warning", "20")
    ]

    await harness.publish(changed(update, harness.now_s, page=True))
    await settle(harness, dispatcher)
    assert sorted(alert["labels"]["severity"] for alert in alertmanager.firing()) == ["critical", "warning"]

    await harness.publish(resolved(update, harness.now_s, page=True))
    await settle(harness, dispatcher)
    assert alertmanager.firing() == []


async def test_the_lease_is_renewed_across_restarts_of_both_sides(harness, alertmanager):
    harness.now_s -= 600
    await harness.publish(overload(harness.now_s))
    await harness.run(await harness.dispatcher(alertmanager.settings), seconds=400, step_s=20)

    alertmanager.stop()
    restarted = await harness.dispatcher(alertmanager.settings)
    await harness.run(restarted, seconds=100, step_s=20)
    alertmanager.start()
    await harness.run(restarted, seconds=100, step_s=20)

    (shown,) = alertmanager.firing()
    assert epoch_s(shown["endsAt"]) > time.time()


async def test_a_lease_that_ran_out_is_renewed_only_if_the_alert_still_fires(harness, alertmanager):
    harness.now_s -= 3 * 3600
    alerts = [overload(harness.now_s), overload(harness.now_s, id="a2")]
    await harness.publish(*alerts)
    await harness.show(*alerts)
    await settle(harness, await harness.dispatcher(alertmanager.settings))

    harness.now_s += 3 * 3600
    restarted = await harness.dispatcher(alertmanager.settings)
    await settle(harness, restarted)
    assert alertmanager.firing() == []

    await harness.show(alerts[1])
    await settle(harness, restarted)
    assert [alert["labels"]["alert_id"] for alert in alertmanager.firing()] == ["a2"]


async def test_the_heartbeat_stops_when_the_analysis_stalls_but_alerts_do_not_resolve(harness, alertmanager):
    harness.now_s -= 900
    dispatcher = await harness.dispatcher(alertmanager.settings | {"heartbeat": True})
    await harness.publish(alert := overload(harness.now_s))
    await harness.show(alert)

    await harness.run(dispatcher, seconds=900, step_s=30)
    assert [alert["labels"]["alertname"] for alert in alertmanager.firing()] == ["overload"]

    await harness.show(alert)
    await harness.run(dispatcher, seconds=90, step_s=30)
    assert alertmanager.firing(alertname="ForeshockHeartbeat")
