"""The service in this process, on simulated time, where its results can be compared exactly."""

import asyncio
import json
import shutil
import subprocess
import threading
import time

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Silence, Tick
from foreshock.service.running import running
from tests.support.faults import OVERLOADED, POOLS, alike, incident
from tests.support.kafka import PASSWORD, USERNAME
from tests.support.machine import missing


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


def configured(tmp_path, **settings):
    return config_from({"data_dir": tmp_path / "data", "listen": "127.0.0.1:0"} | settings)


async def feed(http, service, slices):
    for events in slices:
        async with http.post(f"{service.url}/v1/events", json=events) as answer:
            assert answer.ok


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def scrape(http, service):
    async with http.get(f"{service.url}/metrics") as answer:
        text = await answer.text()
    families = text_string_to_metric_families(text)
    return text, {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.slow
async def test_kafka_with_clickhouse_gives_the_same_windows_and_alerts_as_embedded(tmp_path, http, kafka, clickhouse):
    login = {"mechanism": "SCRAM-SHA-512", "username": USERNAME, "password": PASSWORD}
    cluster = kafka.settings(brokers=kafka.secure_address, tls={"ca_file": kafka.ca_file}, sasl=login)
    slices, stored = incident(), []
    for settings in ({}, {"kafka": cluster, "clickhouse": clickhouse.settings}):
        async with running(configured(tmp_path, **settings), ticking=False) as service:
            await feed(http, service, [*slices[:OVERLOADED], slices[OVERLOADED - 1], [{"time": "never"}, slices[0][0]]])
            silence = Silence(time=time.time(), id="s", pool="chat", author="ada", expires=time.time() + 3600)
            await service.backend.journal.control(silence)
            await feed(http, service, slices[OVERLOADED:])
            await service.settle()
            views = {"windows": "time", "statuses": "time", "alerts": "id, revision", "ladder_changes": "time, id"}
            columns = {"statuses": "* EXCEPT status"}  # which holds the silence, and so the wall clock
            rows = service.backend.history.rows
            stored.append(
                {v: rows(f"SELECT {columns.get(v, '*')} FROM {v} ORDER BY pool, {by}") for v, by in views.items()}
            )
            assert [row["author"] for row in rows("SELECT author FROM audit")] == ["ada"]
            assert len(rows("SELECT reason FROM rejected")) == 1

    embedded, clustered = stored
    for alert in (*embedded["alerts"], *clustered["alerts"]):
        alert["evidence"] = json.loads(alert["evidence"])
    assert alike(embedded, clustered)
    assert all({row["pool"] for row in rows} == set(POOLS) for rows in embedded.values())


@pytest.mark.slow
async def test_metrics_show_each_pool_until_it_goes_stale(tmp_path, http, monkeypatch):
    odd = 'a "quoted"\nname\\'
    slices = [[e | {"pool": odd} if e["pool"] == "voice" else e for e in events] for events in incident()[:OVERLOADED]]
    async with running(configured(tmp_path), ticking=False) as service:
        _, before = await scrape(http, service)
        await feed(http, service, [*slices, slices[-1]])
        await service.settle()
        text, metrics = await scrape(http, service)
        status = service.backend.status_cache.get("chat")

        assert metrics["foreshock_replicas_wanted", "chat"] == status.scale.replicas > 2
        assert metrics["foreshock_ladder_level", odd] > 0
        assert metrics["foreshock_load_ratio", "chat"] > 1
        assert metrics["foreshock_request_ttft_seconds", "chat", "0.95"] == status.rolling["ttft_ms"].p95 / 1000
        assert ("foreshock_cost_per_success_dollars", "chat") not in metrics  # unknown is not zero
        repeats = ("foreshock_left_out_events_total", "repeat")
        assert metrics[repeats] - before.get(repeats, 0) == len(slices[-1])

        for second in range(600):
            await service.backend.journal.control(Tick(time=time.time() + second))
        await service.settle()
        _, silent = await scrape(http, service)
        assert silent["foreshock_stale", "chat"] == 1
        assert ("foreshock_replicas_wanted", "chat") not in silent

        monkeypatch.setattr("foreshock.log.status_cache.STALE_AFTER_S", 0)
        _, behind = await scrape(http, service)
        assert {key[0] for key in behind if "chat" in key} == {"foreshock_stale", "foreshock_status_age_seconds"}

    promtool = shutil.which("promtool") or missing("promtool")
    lint = await asyncio.to_thread(
        subprocess.run, [promtool, "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert lint.returncode == 0, lint.stderr.decode()


async def test_a_stalled_analysis_fails_readiness_and_stops_the_pulse_while_the_process_lives(
    tmp_path, http, monkeypatch
):
    async def status(path):
        async with http.get(service.url + path) as answer:
            return answer.status

    async with running(configured(tmp_path)) as service:
        status_cache, release, observe = service.backend.status_cache, threading.Event(), Watcher.observe
        await until(lambda: not service.problems() and status_cache.is_analysis_live)
        assert await status("/readyz") == 200

        with monkeypatch.context() as stalled:
            stalled.setattr(Watcher, "observe", lambda *arguments: release.wait() and observe(*arguments))
            stalled.setattr("foreshock.agents.watch.STALLED_AFTER_S", 1.5)
            stalled.setattr("foreshock.log.status_cache.STALE_AFTER_S", 1.5)
            try:
                await feed(http, service, [[{"time": time.time()}]])
                await asyncio.sleep(2)
                assert (await status("/readyz"), await status("/healthz"), status_cache.is_analysis_live) == (
                    503,
                    200,
                    False,
                )
            finally:
                release.set()
        await service.settle()
        assert await status("/readyz") == 200


async def test_a_fault_in_an_agent_ends_the_service_and_loses_nothing(tmp_path, http, monkeypatch):
    async def fail():
        async with running(configured(tmp_path), ticking=False) as service:
            await feed(http, service, incident()[:6])
            await service.settle()

    with monkeypatch.context() as faulty:
        faulty.setattr(Watcher, "observe", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await fail()

    async with running(configured(tmp_path), ticking=False) as service:
        await service.settle()
        assert [status.pool for status in service.backend.status_cache.all()] == list(POOLS)
