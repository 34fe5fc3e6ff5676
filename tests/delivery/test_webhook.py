from email.utils import formatdate

import pytest

from foreshock.delivery.messages import Templates
from foreshock.delivery.receivers.webhook import Webhook
from foreshock.delivery.transport import SendResult
from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.delivery import WebhookReceiver
from foreshock.schemas.fields import rfc3339
from tests.support.delivery import PUBLIC_URL, changed, overload, resolved
from tests.support.receivers import WEBHOOK_SECRET


def test_the_signature_matches_a_known_vector():
    settings = WebhookReceiver(type="webhook", url="http://127.0.0.1:1", secret=WEBHOOK_SECRET)

    headers = Webhook(settings, Templates(PUBLIC_URL)).signed_headers("msg_test1", '{"type":"alert.firing"}', 1.7e9)

    assert headers["webhook-signature"] == "v1,TKgUdFnxABcE0T4hlMhIuqOxG/Cj8/XYISIYOtIE0c4="


async def test_every_change_arrives_signed_with_both_keys_while_rotating(harness, webhook):
    now_s = round(harness.now_s)
    alert = overload(now_s, pool="模型")
    changes = [alert, update := changed(alert, now_s, replicas=14), resolved(update, now_s)]
    await harness.publish(*changes)

    await harness.run(await harness.dispatcher(webhook.settings | {"secret": f"whsec_{'A' * 32} {WEBHOOK_SECRET}"}))

    assert [body["type"] for body in webhook.accepted] == ["alert.firing", "alert.firing", "alert.resolved"]
    assert [Alert(**body["data"]) for body in webhook.accepted] == changes
    assert webhook.accepted[0]["data"]["expires"] == rfc3339(now_s + 600)
    assert len(set(webhook.ids)) == 3


async def test_a_retry_keeps_its_id_and_is_signed_afresh(harness, webhook):
    webhook.script += ["hang up", (503, {"Retry-After": 600}), 301, 401]
    await harness.publish(overload(harness.now_s))

    await harness.run(await harness.dispatcher(webhook.settings), seconds=800, step_s=20)

    assert webhook.attempts[2] - webhook.attempts[1] >= 600
    assert len(webhook.ids) == 2
    assert len(set(webhook.ids)) == 1


async def test_410_switches_the_endpoint_off_until_a_restart_and_loses_nothing(harness, webhook):
    webhook.script += [410]
    await harness.publish(overload(harness.now_s), overload(harness.now_s, id="a2"))

    await harness.run(await harness.dispatcher(webhook.settings), seconds=600, step_s=60)
    assert len(webhook.attempts) == 1

    await harness.run(await harness.dispatcher(webhook.settings))
    assert [body["data"]["id"] for body in webhook.accepted] == ["a1", "a2"]


async def test_a_message_that_the_endpoint_cannot_take_does_not_block_the_rest(harness, webhook):
    webhook.script += [422] * 6
    await harness.publish(overload(harness.now_s), overload(harness.now_s, id="a2"))

    await harness.run(await harness.dispatcher(webhook.settings), seconds=200, step_s=20)

    assert [body["data"]["id"] for body in webhook.accepted] == ["a2"]


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [("30", 30), (formatdate(1090, usegmt=True), 90), ("", 0), ("soon", 0), ("-5", 0), ("nan", 0), ("1e99", 3600)],
)
def test_retry_after_is_read_in_both_forms_and_bounded(header, wait_s):
    assert SendResult(429, "", retry_after=header).retry_after_s(now_s=1000) == wait_s
