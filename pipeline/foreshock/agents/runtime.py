"""Runs Faust agents on bounded channels.

Faust acknowledges a message even when its agent fails, and restarts the agent. So it is given no topics: we read the
log, hand each batch to an agent, and move on only once the agent has finished it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import faust
from prometheus_client import Gauge

from foreshock.errors import UnavailableError
from foreshock.log.base import FencedError

PAUSE_MIN_S, PAUSE_MAX_S = 0.25, 3.0
WARN_EVERY_S = 60.0

LAG = Gauge("foreshock_lag_seconds", "The age of the oldest entry that an agent has yet to finish.", ["agent"])

AgentApp: TypeAlias = faust.App  # lets other modules pass the app along without importing Faust

_Work = TypeVar("_Work")
_logger = logging.getLogger(__name__)


class _BrokerlessApp(faust.App):
    logger = logging.getLogger("faust.app")

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False
        enable_web = False
        enable_sensors = False

    async def on_first_start(self) -> None:
        """Faust would make directories here, for tables that we do not use."""


@asynccontextmanager
async def faust_app() -> AsyncIterator[AgentApp]:
    app = _BrokerlessApp("foreshock", loop=asyncio.get_running_loop())
    await app.start()
    app.flow_control.resume()  # otherwise left to the first rebalance, which never comes
    try:
        yield app
    finally:
        await app.stop()


@dataclass
class _Submission(Generic[_Work]):
    work: _Work
    done: asyncio.Future[None]


@asynccontextmanager
async def agent(
    app: AgentApp, name: str, handle: Callable[[_Work], Awaitable[None]], concurrency: int = 1
) -> AsyncIterator[Callable[[_Work], Awaitable[None]]]:
    """Start an agent and yield `submit`, which hands it work, waits for the work to end, and raises its error."""
    channel = app.channel(maxsize=concurrency)

    async def process(jobs: faust.StreamT[_Submission[_Work]]) -> None:
        async for job in jobs:
            try:
                await handle(job.work)
            except Exception as error:
                job.done.set_exception(error)
            else:
                job.done.set_result(None)

    async def submit(work: _Work) -> None:
        job = _Submission(work, asyncio.get_running_loop().create_future())
        await channel.put(job)  # type: ignore[arg-type]
        try:
            await asyncio.shield(job.done)
        except asyncio.CancelledError:
            await asyncio.wait([job.done])  # the work still uses resources that the caller is about to close
            job.done.exception()
            raise

    running = app.agent(channel, name=name, concurrency=concurrency)(process)
    await running.start()
    try:
        yield submit
    finally:
        await running.stop()


async def keep_trying(what: str, attempt: Callable[[], Awaitable[None]]) -> None:
    """Retry with backoff while `attempt` raises UnavailableError. FencedError and all other errors are raised."""
    loop = asyncio.get_running_loop()
    pause_s, quiet_until_s = PAUSE_MIN_S, 0.0
    while True:
        try:
            return await _ungrouped(attempt)
        except FencedError:
            raise
        except UnavailableError as error:
            if loop.time() >= quiet_until_s:
                _logger.warning("%s is waiting: %s", what, error)
                pause_s, quiet_until_s = PAUSE_MIN_S, loop.time() + WARN_EVERY_S
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, PAUSE_MAX_S)


async def _ungrouped(attempt: Callable[[], Awaitable[None]]) -> None:
    """Unwrap a task group's first error, since the caller decides by its type whether to retry."""
    try:
        await attempt()
    except ExceptionGroup as group:
        first: Exception = group
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__
