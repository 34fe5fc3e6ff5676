"""The routes and commands, against a real service that is fed a simulated pool."""

import os
import subprocess
import sys
import time
from http.client import HTTPConnection

import pytest

from foreshock.schemas.fields import epoch_s
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Scenario, Stream
from foreshock.simulator.simulation import Simulation
from tests.support.machine import ROOT, free_port, wait_for
from tests.support.service import Service

POOL = "meta/llama-3.1:8b"
ADMIN, READER = "an-admin-token-for-tests", "a-reader-token-for-tests"
SETTINGS = {
    "pools": {POOL: {"enforce": True, "max_replicas": 5}, "unseen": {}, "gpt": {"quota_tokens_per_minute": 450_000}},
    "ladder": {"steps": {5: {"after_s": 0}}},
    "tokens": [{"name": "ops", "secret": ADMIN, "can": ["admin"]}, {"name": "keda", "secret": READER, "can": ["read"]}],
}


class SimulatedPool:
    """A pool whose events begin ten minutes ago, so that a test moves its clock by sending more."""

    def __init__(self, service, name, rps):
        self.service, self.path = service, f"/v1/pools/{name}"
        scenario = Scenario(HARDWARE["8b-rtx4090"], [Stream(rps)], 2, name)
        self.simulation = Simulation(scenario, start_s=time.time() - 600)

    def feed(self, seconds=10):
        self.service.send(self.simulation.run(seconds).drop_columns(["key", "received"]).to_pylist())

    def policy_when(self, condition):
        def look():
            self.feed()
            answer = self.service.get(f"{self.path}/policy")
            return answer.status == 200 and condition(answer.json()) and answer.json()

        return wait_for(look, "the policy to change")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("policy"), SETTINGS, token=ADMIN) as running:
        yield running


@pytest.fixture(scope="module")
def calm(service):
    pool = SimulatedPool(service, "calm", rps=2)
    pool.policy_when(bool)
    return pool


@pytest.mark.slow
def test_an_overload_is_served_to_the_autoscaler_and_the_gateways_and_step_five_needs_approval(service):
    pool = SimulatedPool(service, POOL, rps=16)
    pool.feed(150)
    waiting = pool.policy_when(lambda policy: policy["awaiting_approval"])
    assert (waiting["level"], waiting["enforce"], len(waiting["fallback"])) == (4, True, 4)
    assert waiting["actions"]["free_tokens_per_minute"] > 0
    assert time.time() < epoch_s(waiting["expires"]) <= time.time() + 61
    for spelling in (POOL, "meta%2Fllama-3.1%3A8b"):
        assert service.get(f"/v1/pools/{spelling}/scale", token=READER).json()["replicas"] in (3, 4, 5)
    assert service.get("/v1/switches").json()["subscription"]

    assert "is 5, not 4" in service.command("approve", POOL, "--level", "4").stderr
    assert service.command("approve", POOL, "--author", "ana").returncode == 0
    assert pool.policy_when(lambda policy: policy["level"] == 5)["version"] > waiting["version"]
    switches = service.get("/v1/switches").json()
    assert switches == {"registration": True, "subscription": False, "closed_by": {"subscription": [POOL]}}

    service.post(f"{pool.path}/overrides", {"level": 0, "for_s": 3600, "reason": "the test is over"})
    pool.policy_when(lambda policy: policy["level"] == 0)
    query = "SELECT author FROM ladder_changes WHERE author != '' ORDER BY time"
    wait_for(lambda: service.post("/v1/sql", query).body.count(b"ops") == 1, "the audit trail")
    assert b"ana (" in service.post("/v1/sql", query).body


def test_a_misspelt_pool_is_404_and_one_without_data_is_503(service):
    for route in ("scale", "policy"):
        assert service.get(f"/v1/pools/mian/{route}").status == 404
        assert service.get(f"/v1/pools/unseen/{route}").status == 503


def test_the_sign_up_page_follows_an_override_and_fails_open(service, calm):
    def page(url):
        port = free_port()
        environment = os.environ | {"FORESHOCK_URL": url, "FORESHOCK_TOKEN": READER}
        with subprocess.Popen([sys.executable, ROOT / "compose/signup/signup.py", str(port)], env=environment) as site:
            try:
                return wait_for(lambda: fetch(port), "the sign-up page")
            finally:
                site.kill()

    def fetch(port):
        connection = HTTPConnection("127.0.0.1", port)
        try:
            connection.request("GET", "/")
        except ConnectionError:
            return None
        return connection.getresponse().read().decode()

    assert service.command("override", "calm", "--close", "registration", "--reason", "bots").returncode == 0
    calm.policy_when(lambda policy: not policy["switches"]["registration"])
    shown = page(service.url)
    assert "New accounts are paused" in shown
    assert "Renew or upgrade" in shown
    assert "paused" not in page(f"{service.url}/nowhere")
    assert "registration closed" in service.command("override", "calm").stdout

    assert service.command("override", "calm", "--clear").returncode == 0
    calm.policy_when(lambda policy: not policy["overrides"])
    assert service.get("/v1/switches").json()["registration"]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"level": 9, "for_s": 60, "reason": "x"}, "give 0 to 5"),
        ({"level": 1, "for_s": 60}, "reason"),
        ({"level": 1, "reason": "x"}, "for_s"),
        ({"level": 1, "for_s": 1e9, "reason": "x"}, "604800"),
        ({"for_s": 60, "reason": "x"}, "sets nothing"),
        ({"switches": {"signup": False}, "for_s": 60, "reason": "x"}, "registration"),
        (b"level=1", "JSON"),
    ],
)
def test_a_bad_override_is_explained(service, calm, body, complaint):
    answer = service.post("/v1/pools/calm/overrides", body)
    assert answer.status == 400
    assert complaint in answer.json()["error"]


def test_only_an_admin_steers_and_only_what_waits_can_be_approved(service, calm):
    for route in ("overrides", "approvals"):
        assert service.post(f"/v1/pools/calm/{route}", {}, token=READER).status == 403
    assert service.post("/v1/pools/calm/approvals").status == 409


def test_an_admin_resets_a_pool_and_then_has_it_forgotten(service):
    pool = SimulatedPool(service, "odd", 1)
    pool.policy_when(bool)
    assert service.post(f"{pool.path}/resets", token=READER).status == 403
    assert service.post("/v1/pools/misspelt/resets").status == 404
    assert service.post(f"{pool.path}/overrides", {"level": 1, "for_s": 600, "reason": "x"}).status == 202
    assert service.post(f"{pool.path}/resets").status == 202
    pool.policy_when(lambda policy: policy["level"] == 1)

    assert "forgotten" in service.command("reset", "odd", "--forget").stdout
    pool.policy_when(lambda policy: not policy["level"] and not policy["overrides"])
    audited = "SELECT count() FROM audit WHERE type = 'reset'"
    wait_for(lambda: int(service.post("/v1/sql", audited).json()["data"][0][0]) == 2, "the audit trail")


def test_a_providers_model_has_a_quota_to_raise_and_nothing_to_scale(service):
    before = service.get("/v1/pools/gpt/scale")
    request = {"pool": "gpt", "input_tokens": 1000, "output_tokens": 250, "ttft_ms": 200, "duration_ms": 4000}
    start_s = time.time() - 600
    service.send([request | {"time": start_s + n / 5} for n in range(3000)])
    wait_for(lambda: b'foreshock_quota_tokens_needed{pool="gpt"}' in service.get("/metrics").body, "the quota")
    after, metrics = service.get("/v1/pools/gpt/scale"), service.get("/metrics").body.decode()

    assert (before.status, after.status, "nothing to scale" in after.json()["error"]) == (409, 409, True)
    assert 'foreshock_quota_tokens_per_minute{pool="gpt"} 450000' in metrics
    assert 'foreshock_objective_seconds{latency="ttft",pool="gpt"} 2' in metrics
    assert [line for line in metrics.splitlines() if "replicas" in line and '"gpt"' in line] == []
