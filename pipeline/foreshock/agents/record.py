"""The agent that copies the log to history. It runs at its own pace, so that no alert waits for ClickHouse.

It commits its position only after a write. A crash may repeat the write, and history's views hide the duplicates.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from prometheus_client import Counter

from foreshock.agents.runtime import LAG, AgentApp, agent, keep_trying
from foreshock.agents.storing import READER, store
from foreshock.history.store import History
from foreshock.log import codec
from foreshock.log.base import READ_MAX_BYTES, SHORT_WAIT_S, Entry, Log, LogTopic, Positions, Reader, reached

# An insert costs about the same whatever its size, so inserts are few and large.
INSERT_EVERY_S = {LogTopic.EVENTS: 0.7, LogTopic.RESULTS: 2.0}
INSERT_MAX_BYTES = {LogTopic.EVENTS: 3 * READ_MAX_BYTES, LogTopic.RESULTS: READ_MAX_BYTES}
IDLE_COMMIT_S = 30.0  # how often to commit the position while only ticks arrive

_RECORDED = Counter("foreshock_recorded_events_total", "Events written to history.")


class Recorder:
    """Copies one topic: the events or the results."""

    def __init__(self, log: Log, history: History, topic: LogTopic) -> None:
        self.topic = topic
        self.is_waiting = False
        """Whether the last write to history failed."""
        self._log, self._history = log, history
        self._recorded: Positions | None = None
        self._oldest_s: float | None = None
        self._flush_requested = asyncio.Event()

    @property
    def lag_s(self) -> float:
        return 0.0 if self._oldest_s is None else max(0.0, time.time() - self._oldest_s)

    def has_reached(self, ends: Positions) -> bool:
        """Also ends the pause between inserts, since the caller is waiting for them."""
        self._flush_requested.set()
        return reached(self._recorded, ends)

    async def run(self, app: AgentApp) -> None:
        name = f"record_{self.topic}"
        LAG.labels(name).set_function(lambda: self.lag_s)
        async with agent(app, name, self._store) as submit, self._log.follow(self.topic, READER) as reader:
            commit_due_s = 0.0
            while True:
                entries, is_backlog = await self._gather(reader)
                began_s = time.monotonic()
                if entries:
                    self._oldest_s = min(entry.written_s for entry in entries)
                    await keep_trying(f"recording {self.topic}", partial(submit, entries))
                if reader.positions and (entries or began_s >= commit_due_s):
                    await reader.commit(reader.positions)
                    commit_due_s = began_s + IDLE_COMMIT_S
                self._recorded = reader.positions
                if not is_backlog:
                    self._oldest_s = None
                    await self._pause(began_s + INSERT_EVERY_S[self.topic] - time.monotonic() if entries else 0)

    async def _gather(self, reader: Reader) -> tuple[list[Entry], bool]:
        """The entries for one insert, and whether more are waiting."""
        entries, size_bytes = [], 0
        while size_bytes < INSERT_MAX_BYTES[self.topic]:
            read = await (reader.read(SHORT_WAIT_S) if size_bytes else reader.read())
            entries += [entry for entry in read if entry.key not in codec.UNRECORDED_KEYS]
            size_bytes += (read_bytes := sum(len(entry.value or b"") for entry in read))
            if read_bytes < READ_MAX_BYTES / 2:
                return entries, False
        return entries, True

    async def _pause(self, time_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(time_s):
                await self._flush_requested.wait()
        self._flush_requested.clear()

    async def _store(self, entries: Sequence[Entry]) -> None:
        try:
            _RECORDED.inc(await asyncio.to_thread(store, self._history, self.topic, entries))
        except Exception:
            self.is_waiting = True
            raise
        self.is_waiting = False
