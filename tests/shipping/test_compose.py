"""What can be said of the Compose stack without a container engine."""

import json
import os
import re
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from foreshock.schemas.config.loading import load_config
from tests.support.machine import ROOT

pytestmark = pytest.mark.slow

COMPOSE = ROOT / "compose"
DOCKERFILE = (COMPOSE / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def services(tool, secrets):
    words = ["--file", COMPOSE / "compose.yaml", "--env-file", os.devnull, "config", "--format", "json"]
    return json.loads(tool("docker-compose", *words, env=os.environ | secrets))["services"]


def mounted(service):
    return {each["target"]: Path(each["source"]) for each in service["volumes"] if each["type"] == "bind"}


def test_every_service_is_pinned_checked_unprivileged_and_on_loopback(services):
    assert services.keys() == {"foreshock", "worker", "kafka", "clickhouse", "alertmanager", "grafana"}
    for name, service in services.items():
        images = re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE) if "build" in service else [service["image"]]
        assert all(re.search(r":v?\d+\.\d+\.\d+", image) for image in images), name
        assert "HEALTHCHECK" in DOCKERFILE if "build" in service else service["healthcheck"]["test"], name
        assert service["user"].partition(":")[0] not in ("0", "root"), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        assert all(path.exists() for path in mounted(service).values()), name


def test_it_does_not_start_without_secrets(tool):
    with pytest.raises(AssertionError, match="make-secrets"):
        tool("docker-compose", "--file", COMPOSE / "compose.yaml", "--env-file", os.devnull, "config", env={})


def test_the_workers_configuration_loads_and_names_its_neighbours(services):
    environment = services["worker"]["environment"]
    with patch.dict(os.environ, environment, clear=True):
        config = load_config(mounted(services["worker"])[environment["FORESHOCK_CONFIG"]])
    clickhouse = services["clickhouse"]["environment"]
    assert f"INTERNAL://{config.kafka.brokers[0]}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert config.clickhouse.user == clickhouse["CLICKHOUSE_USER"]
    assert config.clickhouse.password.get_secret_value() == clickhouse["CLICKHOUSE_PASSWORD"]
    for url in map(urlsplit, (config.clickhouse.url, config.receivers[0].url.get_secret_value())):
        assert url.port == services[url.hostname]["ports"][0]["target"]


def test_grafana_is_given_what_its_files_ask_for_and_its_own_clickhouse_user(services):
    environment = services["grafana"]["environment"]
    provisioning = "".join(path.read_text() for path in (COMPOSE / "grafana" / "provisioning").rglob("*.y*ml"))
    assert set(re.findall(r"\$\{?([A-Z_]+)", provisioning)) <= environment.keys()
    assert re.search(r"path: (\S+)", provisioning)[1] in mounted(services["grafana"])
    users = ElementTree.parse(COMPOSE / "stack" / "clickhouse-users.xml")
    variable = users.find(f"users/{environment['CLICKHOUSE_USER']}/password").get("from_env")
    assert services["clickhouse"]["environment"][variable] == environment["CLICKHOUSE_PASSWORD"]


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        ("alertname=overload page=true tier=degrade", "on-call"),
        ("alertname=shortage_ahead page=false tier=scale", "engineers"),
        ("alertname=red_line page=false tier=marketing", "marketing"),
        ("alertname=ForeshockHeartbeat", "dead-mans-switch"),
    ],
)
def test_alertmanager_routes_by_who_needs_to_know(tool, labels, receiver):
    settings = f"--config.file={COMPOSE / 'stack' / 'alertmanager.yaml'}"
    assert tool("amtool", "config", "routes", "test", settings, *labels.split()).strip() == receiver
