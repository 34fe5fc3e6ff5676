"""Dispatchers on a real log and real sockets, with a clock that the test moves."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

from foreshock.delivery import transport
from foreshock.delivery.dispatcher import Dispatcher
from foreshock.delivery.messages import Templates
from foreshock.delivery.receivers.kinds import receiver_for
from foreshock.log import codec
from foreshock.log.base import LogTopic, Record, reached
from foreshock.log.journal import Journal
from foreshock.log.status_cache import StatusCache, status_record
from foreshock.schemas.alerts import Alert, Evidence
from foreshock.schemas.assessment import Assessment
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.policy import Policy, Scale
from foreshock.schemas.status import PoolStatus

PUBLIC_URL = "https://foreshock.test"


def overload(time_s, **fields):
    usual = {
        "id": "a1",
        "time": time_s,
        "started": time_s,
        "pool": "main",
        "kind": "overload",
        "tier": "degrade",
        "state": "firing",
        "page": True,
        "would_page": True,
        "summary": "Demand is 130% of capacity",
        "cause": "input_length",
        "replicas": 12,
        "impact": "31% of requests wait over 2 s for a first token",
        "automation": "asked for 12 replicas; ladder at step 2",
        "time_left_s": 0,
        "evidence": [Evidence(label="TTFT p95", observed=9400, expected=2000, unit="ms")],
    }
    return Alert(**usual | fields)


def changed(alert, time_s, **fields):
    return alert.model_copy(update={"time": time_s, "revision": alert.revision + 1} | fields)


def resolved(alert, time_s, **fields):
    return changed(alert, time_s, state="resolved", **fields)


def status_of(pool, time_s, alerts=(), **fields):
    usual = {
        "pool": pool,
        "time": time_s,
        "ttft_objective_ms": 2000,
        "assessment": Assessment(time=time_s, activity="active", cold_start_s=240),
        "scale": Scale(replicas=1, reason=""),
        "policy": Policy(),
        "alerts": list(alerts),
    }
    return PoolStatus(**usual | fields)


class DeliveryHarness:
    def __init__(self, journal, session, stack):
        self.now_s = time.time()
        self.status_cache = StatusCache(journal.log, self.clock)
        self._journal, self._session, self._stack = journal, session, stack

    def clock(self):
        return self.now_s

    async def dispatcher(self, settings, name="receiver"):
        """A second one of the same name is a restart, or another worker taking over."""
        (receiver,) = config_from({"receivers": [settings]}).receivers
        feed = await self._stack.enter_async_context(self._journal.alert_reader(name))
        return Dispatcher(
            name, receiver_for(receiver, Templates(PUBLIC_URL)), feed, self.status_cache, self._session, self.clock
        )

    async def publish(self, *alerts):
        await self._journal.log.append(
            [Record(LogTopic.ALERTS, 0, each.pool, codec.ALERTS.encode(each)) for each in alerts]
        )

    async def show(self, *alerts, time_s=None):
        """Publish the status of the pool `main`, and wait until the status cache has it."""
        status = status_of("main", self.now_s if time_s is None else time_s, alerts)
        await self._journal.log.append([status_record(0, self.now_s, status)])
        ends = await self._journal.log.ends(LogTopic.POLICY)
        while not (self.status_cache.caught_up and reached(self.status_cache.positions, ends)):  # noqa: ASYNC110
            await asyncio.sleep(0.002)

    async def run(self, *dispatchers, seconds=10, step_s=1):
        for _ in range(0, seconds, step_s):
            for dispatcher in dispatchers:
                await dispatcher.deliver(await dispatcher.fetch(timeout_s=0))
            self.now_s += step_s


@asynccontextmanager
async def open_harness(folder):
    async with AsyncExitStack() as stack:
        journal = await stack.enter_async_context(Journal.open(config_from({"data_dir": folder})))
        harness = DeliveryHarness(journal, await stack.enter_async_context(transport.open_session()), stack)
        stack.callback(asyncio.create_task(harness.status_cache.follow()).cancel)
        yield harness
