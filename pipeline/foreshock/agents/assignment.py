"""Assigns partitions to the processes of a cluster. In embedded mode the one process gets them all."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from foreshock.agents.runtime import keep_trying
from foreshock.log.base import FencedError, Log, Membership

_CLEANUP_TIMEOUT_S = 8

_logger = logging.getLogger(__name__)


class PartitionAssigner:
    """Runs `work(partition)` for as long as the partition is assigned to this process."""

    def __init__(self, log: Log, name: str, work: Callable[[int], Awaitable[None]]) -> None:
        self._log, self._name, self._work = log, name, work
        self.assignment: frozenset[int] | None = None

    async def run(self) -> None:
        tasks: dict[int, asyncio.Task[None]] = {}
        async with self._log.join(self._name) as membership:
            try:
                while True:
                    self.assignment = await _next_assignment(membership, tasks)
                    await cancel_and_wait(tasks.pop(partition) for partition in tasks.keys() - self.assignment)
                    for partition in self.assignment - tasks.keys():
                        tasks[partition] = asyncio.create_task(self._run_partition(partition))
            finally:
                self.assignment = None
                await cancel_and_wait(tasks.values())

    async def _run_partition(self, partition: int) -> None:
        """Returns only when fenced."""
        what = self._name if self._log.partitions == 1 else f"{self._name} of partition {partition}"
        try:
            await keep_trying(what, partial(self._work, partition))
            await asyncio.Future()
        except FencedError as error:
            _logger.info("%s stopped: %s", what, error)


async def run_singleton(log: Log, name: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` in one process at a time: the one that is assigned partition 0."""

    async def if_first(partition: int) -> None:
        if partition == 0:
            await work()

    await PartitionAssigner(log, name, if_first).run()


async def cancel_and_wait(tasks: Iterable[asyncio.Future[None]]) -> None:
    """Cancel the tasks and wait for them to tidy up."""
    stopping = set(tasks)
    while stopping:  # again, since an error raised at the same moment can swallow a cancellation
        for task in stopping:
            task.cancel()
        ended, stopping = await asyncio.wait(stopping, timeout=_CLEANUP_TIMEOUT_S)
        for task in ended:
            if not task.cancelled() and task.exception():
                _logger.debug("while stopping: %r", task.exception())


async def _next_assignment(membership: Membership, tasks: dict[int, asyncio.Task[None]]) -> frozenset[int]:
    """Wait for the next assignment. Meanwhile, raise the error of a failed task, and drop a task that was fenced."""
    assignment = asyncio.create_task(membership.next_assignment())
    try:
        while True:
            await asyncio.wait([assignment, *tasks.values()], return_when=asyncio.FIRST_COMPLETED)
            for partition in [partition for partition, task in tasks.items() if task.done()]:
                tasks.pop(partition).result()
                membership.rejoin()  # ask the group first: claiming it again directly could fence its new owner
            if assignment.done():
                return assignment.result()
    finally:
        assignment.cancel()
