"""From events posted to a real `foreshock run` to a real Alertmanager and the stand-ins."""

import json
import re
import time
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest

from tests.support import receivers
from tests.support.faults import OVERLOADED, SLICE_S, SLICES, incident
from tests.support.machine import wait_for
from tests.support.service import Service

pytestmark = pytest.mark.slow

IDLE_SLICES = 60
ADMIN, READER = "admin-token-0123456789", "reader-token-0123456789"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paging")
    with ExitStack() as stack:
        kinds = {"pager": receivers.PagerDuty, "slack": receivers.Slack, "marketing": receivers.SignedWebhook}
        parts = {name: stack.enter_context(kind()) for name, kind in (kinds | {"switch": receivers.StandIn}).items()}
        world = SimpleNamespace(**parts, alertmanager=stack.enter_context(receivers.Alertmanager(folder / "am")))
        settings = {
            "pools": {"chat": {"max_replicas": 2}, "voice": {"shadow": True}},
            "rules": {"no_data": {"enabled": False}},  # the events stop whenever the test looks at something
            "tokens": [
                {"name": "ana", "secret": ADMIN, "can": "admin"},
                {"name": "bo", "secret": READER, "can": "read"},
            ],
            "heartbeat": {"url": world.switch.url, "interval_s": 1},
            "receivers": [
                world.alertmanager.settings | {"name": "am", "pools": ["chat", "voice", "test"]},
                world.pager.settings | {"name": "pager"},
                world.slack.settings | {"name": "slack", "page": True},
                world.marketing.settings | {"name": "marketing", "tiers": ["marketing"]},
            ],
        }
        world.service = stack.enter_context(Service(folder, settings, token=ADMIN))
        yield world
    assert [fault for part in parts.values() for fault in part.faults] == []


def post(service, slices):
    for start in range(0, len(slices), 12):
        service.send(event for events in slices[start : start + 12] for event in events)


def overload_then_idle():
    """Slices of events that end now."""
    busy = incident(time.time() - (SLICES + IDLE_SLICES) * SLICE_S)
    engines = [event | {"waiting": 0, "running": 0, "kv_usage": 0} for event in busy[-1] if event["type"] == "engine"]
    return busy + [[e | {"time": e["time"] + n * SLICE_S} for e in engines] for n in range(1, IDLE_SLICES + 1)]


def test_an_overload_is_one_page_through_a_kill_and_a_silence(world):
    service, alertmanager, pager = world.service, world.alertmanager, world.pager
    slices = overload_then_idle()
    post(service, slices[: OVERLOADED + 6])
    wait_for(lambda: alertmanager.firing(alertname="overload", pool="chat"), "the overload to fire")
    wait_for(lambda: pager.pages and world.slack.titles and world.marketing.accepted, "everyone to be told")

    service.kill()
    service.start()
    silenced = service.post("/v1/pools/chat/silences", {"for_s": 3600, "reason": "on it"})
    assert silenced.json()["author"] == "ana"
    assert pager.open
    post(service, slices[OVERLOADED + 6 :])

    wait_for(lambda: not alertmanager.firing(tier="degrade") and not pager.open, "the overload to resolve")
    wait_for(lambda: world.slack.titles[-1].startswith("Resolved"), "Slack to hear the end")
    wait_for(lambda: world.marketing.accepted[-1]["data"]["title"].startswith("All clear"), "the all-clear")
    assert [page["payload"]["source"] for page in pager.pages] == ["chat"]
    assert world.marketing.accepted[0]["data"]["title"] == "Please pause promotions for chat"
    assert alertmanager.notifications(pool="voice") == []

    def stored_report():
        answer = service.get("/v1/report?since=1d", token=READER)
        return answer.status == 200 and len(answer.json()["breaches"]) == 2

    wait_for(stored_report, "history to hold both breaches")
    report = json.loads(service.command("report", "--format", "json").stdout)
    assert [(each["pool"], each["would_page"]) for each in report["breaches"]] == [("chat", True), ("voice", True)]
    assert (report["scores"]["Foreshock"]["missed"], report["scores"]["Foreshock"]["pages"]) == (0, 2)
    drafts = service.get(f"/v1/incidents/{pager.pages[0]['dedup_key']}/announcements").json()["announcements"]
    assert "UTC" in drafts["status-page"]


def test_a_silence_is_made_listed_and_lifted_by_command(world):
    service, times_s = world.service, count(time.time() - 86_400, 10)
    service.send({"time": next(times_s), "pool": "org/model 8b"} for _ in range(3))

    def listed():
        service.send([{"time": next(times_s), "pool": "org/model 8b"}])  # a status is made when the pool's time moves
        return [each for each in service.get("/v1/silences").json()["silences"] if each["pool"] == "org/model 8b"]

    wait_for(lambda: service.get("/v1/pools/org%2Fmodel%208b/policy").status == 200, "the pool to be known")
    made = service.command("silence", "org/model 8b", "--for", "2h", "--kind", "errors", "--reason", "new\x1bnodes")
    (silence,) = wait_for(listed, "the silence to be in force")
    assert made.stdout.split()[-1] == silence["id"]
    assert re.search(rf"{silence['id']} +org/model 8b +errors .* new\\x1bnodes", service.command("silence").stdout)

    assert service.command("silence", "org/model 8b", "--lift", silence["id"]).returncode == 0
    wait_for(lambda: not listed(), "the silence to end")


def test_a_test_alert_says_who_got_it(world):
    sent = world.service.command("test-alert", "--tier", "degrade", "--page", "--wait", "90s")

    assert sent.returncode == 0, sent.stderr
    assert re.findall(r"(\w+) +(delivered|not routed here)", sent.stdout) == [
        *((name, "delivered") for name in ("am", "pager", "slack")),
        ("marketing", "not routed here"),
    ]
    assert "Nothing is wrong" in world.pager.pages[-1]["payload"]["summary"]
    assert world.alertmanager.firing(alertname="test", page="true")


def test_a_test_alert_names_the_receiver_that_failed_or_why_nobody_is_told(world):
    world.marketing.script += [503] * 100
    failed = world.service.command("test-alert", "--tier", "marketing", "--wait", "1s")
    assert failed.returncode == 1
    assert re.search("marketing +(failed: status 503|not sent yet)", failed.stdout)
    wait_for(lambda: world.service.metric("foreshock_delivery_failing", receiver="marketing"), "the failure to show")

    for pool, problem in {"voice": "shadow mode", "elsewhere": "no receiver takes"}.items():
        refused = world.service.command("test-alert", "--pool", pool)
        assert (refused.returncode, problem in refused.stderr) == (2, True)


def test_the_dead_mans_switch_is_fed(world):
    beats = len(world.switch.accepted)

    wait_for(lambda: len(world.switch.accepted) > beats, "another beat")


@pytest.mark.parametrize(
    ("path", "body", "token", "status", "problem"),
    [
        ("/v1/pools/chat/silences", {"for_s": 60, "reason": "x"}, READER, 403, "admin"),
        ("/v1/test-alerts", {}, READER, 403, "admin"),
        ("/v1/pools/caht/silences", {"for_s": 60, "reason": "x"}, ADMIN, 404, "no pool named"),
        ("/v1/pools/chat/silences", {"for_s": 60}, ADMIN, 400, "reason"),
        ("/v1/pools/chat/silences", {"reason": "x"}, ADMIN, 400, "for_s"),
        ("/v1/pools/chat/silences", {"for_s": 1e9, "reason": "x"}, ADMIN, 400, "for_s"),
        ("/v1/pools/chat/silences", {"for_s": 60, "reason": "x", "kind": "overlaod"}, ADMIN, 400, "no such alert"),
        ("/v1/test-alerts", "{", ADMIN, 400, "not valid JSON"),
        ("/v1/report?sinse=7d", None, READER, 400, "did you mean since"),
    ],
)
def test_a_wrong_request_is_explained(world, path, body, token, status, problem):
    answer = world.service.request("GET" if body is None else "POST", path, body, token=token)

    assert answer.status == status
    assert problem in answer.json()["error"]
