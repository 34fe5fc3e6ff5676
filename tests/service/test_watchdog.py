"""/healthz fails where a restart would help, and nowhere else."""

import asyncio
import threading
from functools import partial

import aiohttp
import pytest

from foreshock.agents.partition import Partition
from foreshock.errors import UnavailableError
from foreshock.log.base import LogTopic
from foreshock.log.journal import Journal
from foreshock.log.sqlite import SqliteLog
from foreshock.schemas.config.loading import config_from
from foreshock.service.running import running
from foreshock.service.watchdog import STUCK_CHECKS, Watchdog


async def fail(*_, **__):
    raise UnavailableError("away")


async def test_a_broken_connection_is_fatal_only_once_a_new_one_has_worked_for_a_while(tmp_path, monkeypatch):
    async def problem_after(checks):
        for _ in range(checks):
            await watchdog.check()
        return watchdog.problem

    config = config_from({"data_dir": tmp_path})
    async with Journal.open(config) as journal:
        watchdog = Watchdog(journal.log, partial(Journal.open, config), lambda: 0)
        assert await problem_after(STUCK_CHECKS) is None
        assert await journal.log.latest(LogTopic.OUTBOXES, 0) == {}

        with monkeypatch.context() as for_everyone:
            for_everyone.setattr(SqliteLog, "append", fail)
            assert await problem_after(STUCK_CHECKS) is None

        with monkeypatch.context() as for_this_process:
            for_this_process.setattr(journal.log, "append", fail)
            assert await problem_after(STUCK_CHECKS - 1) is None
            assert "although a new one works" in await problem_after(1)

        assert await problem_after(1) is None


@pytest.mark.slow
async def test_an_analysis_that_hangs_fails_the_probe(tmp_path, monkeypatch):
    async def until_health_is(status):
        while True:
            async with http.get(service.url + "/healthz") as answer:
                if answer.status == status:
                    return await answer.json()
            await asyncio.sleep(0.05)

    monkeypatch.setattr("foreshock.service.watchdog.CHECK_EVERY_S", 0.2)
    release, analyse = threading.Event(), Partition.analyse
    config = config_from({"data_dir": tmp_path, "listen": "127.0.0.1:0"})
    async with running(config) as service, aiohttp.ClientSession() as http:
        monkeypatch.setattr(Partition, "analyse", lambda *arguments: release.wait() and analyse(*arguments))
        try:
            assert await until_health_is(503) == {"error": "the analysis hangs; restart this process"}
        finally:
            release.set()
        await until_health_is(200)
