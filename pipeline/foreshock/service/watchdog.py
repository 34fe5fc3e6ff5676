"""Finds out whether a restart would help, for /healthz.

Agents retry and clients are renewed, so this is the last resort. Being stuck is not enough: restarting every worker
while Kafka is away would only take the replica counts and policies away too. So a stuck process also opens the log
afresh, as its successor would, and is unhealthy only if that works and goes on working.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from foreshock.errors import UnavailableError, UserError
from foreshock.log.base import Log, LogTopic, Record
from foreshock.log.journal import Journal

CHECK_EVERY_S = 15.0
STUCK_CHECKS = 8  # in a row, which gives every means of recovery time to work
_TRY_TIMEOUT_S = 30
_PROBE_KEY = ""  # no receiver has this name

_logger = logging.getLogger(__name__)


class Watchdog:
    def __init__(
        self,
        log: Log,
        open_afresh: Callable[[], AbstractAsyncContextManager[Journal]],
        analysis_blocked_s: Callable[[], float],
    ) -> None:
        self._log, self._open_afresh, self._analysis_blocked_s = log, open_afresh, analysis_blocked_s
        self._stuck_checks = 0
        self.problem: str | None = None
        """Why only a restart would help, or None."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            await self.check()

    async def check(self) -> None:
        symptom = await self._symptom()
        self._stuck_checks = self._stuck_checks + 1 if symptom and await self._works_afresh() else 0
        self.problem = f"{symptom}; restart this process" if self._stuck_checks >= STUCK_CHECKS else None
        if self._stuck_checks == STUCK_CHECKS:
            _logger.error("%s", self.problem)

    async def _symptom(self) -> str | None:
        if not await _works(self._log):
            return "its connection to the log is broken, although a new one works"
        return "the analysis hangs" if self._analysis_blocked_s() > CHECK_EVERY_S else None

    async def _works_afresh(self) -> bool:
        try:
            async with self._open_afresh() as journal:
                return await _works(journal.log)
        except (UnavailableError, UserError):
            return False


async def _works(log: Log) -> bool:
    """Writes the deletion of a key that never exists, which no reader notices."""
    probes = [Record(LogTopic.OUTBOXES, partition, _PROBE_KEY, None) for partition in range(log.partitions)]
    try:
        async with asyncio.timeout(_TRY_TIMEOUT_S):
            await log.append(probes, expendable=True)
            await log.ends(LogTopic.EVENTS)
    except (UnavailableError, TimeoutError):
        return False
    return True
