"""Runs the real service through a plan, and keeps a ledger of what its callers saw."""

import asyncio
import json
import logging
import random
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp
from async_solipsism import ListenSocket

from foreshock.agents.assignment import cancel_and_wait
from foreshock.agents.runtime import faust_app
from foreshock.delivery.dispatcher import Dispatcher
from foreshock.log.journal import Journal
from foreshock.log.sqlite import _SqliteReader
from foreshock.log.status_cache import StatusCache
from foreshock.schemas.config.loading import config_from
from foreshock.service.running import Service
from foreshock.web.backend import Backend
from tests.simulation import stand_ins, traffic
from tests.simulation.virtual_time import Clocks, Loop

_TICK_S = 10  # the longest that still counts as Foreshock running
_NIGHT_POST_EVERY_S = 30
_ASK_EVERY_S = 170
_BACKLOG_S = 300  # that a gateway keeps while its posts fail
_ADDRESS = ("127.0.0.1", 8411)  # on the loop's own network, which has no real socket
_URL = "http://127.0.0.1:8411"
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # where a synced write costs nothing


class World(logging.Handler):
    def __init__(self, plan):
        super().__init__(logging.ERROR)
        self.plan, self._loop = plan, Loop()
        self.clocks, self._power = Clocks(self._loop), stand_ins.Power()
        self.history = stand_ins.History(plan, self.clocks, self._power)
        self.receivers = stand_ins.Receivers(plan, self.clocks, self._power)
        self.sent, self.acknowledged, self.answers, self.errors = set(), set(), [], []
        self.crashes, self.up_s = 0, 0.0
        self._is_listening = False

    def run(self):
        with ExitStack() as stack:
            self._config = _config(self.plan, stack.enter_context(TemporaryDirectory(dir=_MEMORY)))
            for each in (*self.clocks.patches(), *self._patches()):
                stack.enter_context(each)
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._run())
        return self

    def emit(self, record):
        if not self._power.is_cut:
            self.errors.append(f"at {self.clocks.elapsed_s():.0f} s: {self.format(record)}")

    def _patches(self):
        read, disk = _SqliteReader.read, stand_ins.log_file_on_faulty_disk(self.plan, self.clocks, self._power)
        return [
            patch("foreshock.log.sqlite.LogFile", disk),
            patch("foreshock.delivery.transport.send", self.receivers.send),
            patch("foreshock.agents.deliver.Dispatcher", partial(Dispatcher, clock=self.clocks.host_s)),
            patch("foreshock.delivery.dispatcher.random", random.Random(self.plan.seed)),
            patch("shutil.disk_usage", lambda _: SimpleNamespace(free=2**40)),
            patch.object(logging.getLogger("foreshock"), "handlers", [self]),
            patch.object(logging.getLogger("foreshock"), "propagate", False),
            # Idle polling would be most of the cost, so it is slower. A write still wakes its readers at once.
            patch("foreshock.agents.watch.TICK_S", _TICK_S),
            patch("foreshock.log.sqlite.TRIM_EVERY_S", 20),
            patch.object(_SqliteReader, "read", lambda self, wait_s=1: read(self, 10 if wait_s == 1 else wait_s)),
        ]

    async def _run(self):
        async with aiohttp.ClientSession(_URL) as self._session, asyncio.TaskGroup() as tasks:
            callers = [tasks.create_task(each) for each in (self._send(), self._ask(), self._step_the_clock())]
            stops = [each for each in self.plan.faults if each.kind in ("crash", "restart")]
            for stop in sorted(stops, key=lambda each: each.start_s):
                if stop.start_s > self.clocks.elapsed_s():
                    await self._live(stop.start_s, stop.amount if stop.kind == "crash" else None)
                await self._until(stop.end_s)
            await self._live(self.plan.end_s, None)
            await cancel_and_wait(callers)

    async def _live(self, until_s, crash_after_edges):
        """One life of the process."""
        self._power.restore()
        began_s = self.clocks.elapsed_s()
        async with Journal.open(self._config) as journal:
            backend = Backend(self._config, journal, StatusCache(journal.log, self.clocks.host_s), self.history)
            service = Service(backend, self._config, ticking=True)
            async with faust_app() as app, service.serving(app, ListenSocket(_ADDRESS)):
                self._is_listening = True
                await self._until(until_s)
                if crash_after_edges is not None:
                    self._power.cut_after(crash_after_edges)
                    await self._power.was_cut.wait()
                    self.crashes += 1
                self._is_listening = False
        self.up_s += self.clocks.elapsed_s() - began_s

    async def _step_the_clock(self):
        for step in (each for each in self.plan.faults if each.kind == "host_clock"):
            await self._until(step.start_s - _TICK_S)
            with patch("foreshock.agents.watch.TICK_S", 1):  # the real pace, since here it matters
                await self._until(step.start_s)
                self.clocks.host_ahead_s = step.amount
                await self._until(step.end_s)
                self.clocks.host_ahead_s = 0
                await asyncio.sleep(_TICK_S)

    async def _send(self):
        """A gateway that sends again what had no answer, and sometimes what had one, and a scraper that never does."""
        pools, luck = [traffic.Pool(name, self.plan) for name in self.plan.pools], self.plan.random("posts")
        unanswered = deque(maxlen=_BACKLOG_S // self.plan.post_every_s)
        await asyncio.sleep(luck.uniform(0, _TICK_S))
        while True:
            is_day = self.plan.daylight(self.clocks.elapsed_s())
            await asyncio.sleep(self.plan.post_every_s if is_day else _NIGHT_POST_EVERY_S)
            if not self._is_listening and await self._sleep_through_downtime():
                for pool in pools:
                    pool.skip_to(self.clocks.elapsed_s())
            now_s = self.clocks.elapsed_s()
            unanswered.append([request for pool in pools for request in pool.requests(now_s)])
            requests = [request for body in unanswered for request in body]
            samples = [sample for pool in pools for sample in pool.samples(now_s, self.clocks.host_s())]
            self.sent.update(request["id"] for request in unanswered[-1])
            body = "\n".join(map(json.dumps, requests + samples))
            if not body or (await self._call("POST", "/v1/events", body))[0] == 200:
                self.acknowledged.update(request["id"] for request in requests)
                if luck.random() > 0.03:
                    unanswered.clear()

    async def _sleep_through_downtime(self):
        """Nobody would see the traffic of those hours, so it is not made."""
        now_s = self.clocks.elapsed_s()
        stops = self.plan.active("crash", now_s) + self.plan.active("restart", now_s)
        resume_s = max((each.end_s - _BACKLOG_S for each in stops), default=0)
        await self._until(resume_s)
        return resume_s > now_s

    async def _ask(self):
        paths = [f"/v1/pools/{pool}/{what}" for pool in self.plan.pools for what in ("scale", "policy")]
        while True:
            await asyncio.sleep(_ASK_EVERY_S)
            for path in (*paths, "/metrics", "/healthz", "/readyz") if self._is_listening else ():
                self.answers.append((self.clocks.elapsed_s(), path, *await self._call("GET", path)))

    async def _call(self, method, path, body=None):
        if self._is_listening:
            with suppress(aiohttp.ClientError):
                async with self._session.request(method, path, data=body) as response:
                    text = await response.text()
                    if not self._power.is_cut:
                        return response.status, text
        return None, ""

    async def _until(self, time_s):
        # The loop takes a wait of a day or more for a hang.
        while (left_s := time_s - self.clocks.elapsed_s()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left_s, 3600))


def _config(plan, folder):
    receivers = [
        {"type": "pagerduty", "name": "pagerduty", "url": "http://127.0.0.1:1/pagerduty", "routing_key": "k" * 32},
        {"type": "webhook", "name": "webhook", "url": "http://127.0.0.1:1/webhook"},
    ]
    settings = {"data_dir": folder, "log_max_mb": plan.log_max_mb, "roles": ["web", "watch", "record", "deliver"]}
    return config_from(
        settings | {"receivers": receivers, "pools": {each: traffic.SETTINGS[each] for each in plan.pools}}
    )
