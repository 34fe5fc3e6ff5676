"""The embedded log: one SQLite file in WAL mode, with one partition."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from prometheus_client import Gauge

from foreshock.errors import UnavailableError
from foreshock.log.base import Claim, Entry, Log, LogTopic, Membership, Positions, Reader, Record
from foreshock.log.sqlite_file import LogFile

TRIM_EVERY_S = 2.0

_SIZE = Gauge("foreshock_log_bytes", "What the embedded log holds; compare with log_max_mb.")
_FILL = Gauge("foreshock_log_fill_ratio", "How full the embedded log is. Above 1 it refuses events.")
_Result = TypeVar("_Result")


class SqliteLog(Log):
    partitions = 1

    def __init__(self, file: LogFile, thread: ThreadPoolExecutor) -> None:
        self._file, self._thread = file, thread
        self._next_write = {topic: asyncio.Event() for topic in LogTopic}

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path, max_bytes: int) -> AsyncIterator[Self]:
        with ThreadPoolExecutor(1, "log") as thread:
            file = await asyncio.wrap_future(thread.submit(LogFile, path, max_bytes))
            log = cls(file, thread)
            trimming = asyncio.create_task(log._keep_trimmed())
            try:
                yield log
            finally:
                trimming.cancel()
                thread.submit(file.close)

    async def append(self, records: Sequence[Record], *, expendable: bool = False) -> None:
        await self.write(records, lambda file: file.append(records, expendable))

    async def ends(self, topic: LogTopic) -> Positions:
        return {0: await self.use(lambda file: file.end(topic))}

    @asynccontextmanager
    async def follow(self, topic: LogTopic, name: str) -> AsyncIterator[Reader]:
        yield _SqliteReader(self, topic, await self.use(lambda file: file.position(topic, name)), name)

    @asynccontextmanager
    async def tail(self, topic: LogTopic, starts: Positions) -> AsyncIterator[Reader]:
        yield _SqliteReader(self, topic, starts[0])

    @asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[Claim]:
        yield _SqliteClaim(self, name, await self.use(lambda file: file.claim(name)))

    @asynccontextmanager
    async def join(self, name: str) -> AsyncIterator[Membership]:
        yield _SoleMembership()

    async def use(self, action: Callable[[LogFile], _Result]) -> _Result:
        try:
            return await asyncio.wrap_future(self._thread.submit(action, self._file))
        except (sqlite3.OperationalError, OSError) as error:
            raise UnavailableError(f"the log cannot be used: {error}; check the data directory's disk") from None

    async def write(self, records: Sequence[Record], action: Callable[[LogFile], None]) -> None:
        await self.use(action)
        for topic in {record.topic for record in records}:
            self._next_write[topic].set()
            self._next_write[topic] = asyncio.Event()

    def next_write(self, topic: LogTopic) -> asyncio.Event:
        """Set by the next write to the topic."""
        return self._next_write[topic]

    async def _keep_trimmed(self) -> None:
        while True:
            with suppress(UnavailableError):  # writers hit the same error, and report it
                while await self.use(LogFile.trim):
                    pass
                room = await self.use(LogFile.room)
                self.fill = room.fill
                _SIZE.set(room.used_bytes)
                _FILL.set(room.fill)
            await asyncio.sleep(TRIM_EVERY_S)


class _SqliteReader(Reader):
    positions: Positions

    def __init__(self, log: SqliteLog, topic: LogTopic, start: int, name: str | None = None) -> None:
        self._log, self._topic, self._name = log, topic, name
        self.positions = {0: start}

    async def read(self, wait_s: float = 1.0) -> list[Entry]:
        # taken before reading, so that a write during the read is not missed
        next_write = self._log.next_write(self._topic)
        if entries := await self._read_available():
            return entries
        try:
            async with asyncio.timeout(wait_s):
                await next_write.wait()
        except TimeoutError:
            return []
        return await self._read_available()

    async def commit(self, positions: Positions) -> None:
        if name := self._name:
            await self._log.use(lambda file: file.save_position(self._topic, name, positions[0]))

    async def _read_available(self) -> list[Entry]:
        entries = await self._log.use(lambda file: file.read(self._topic, self.positions[0]))
        if entries:
            self.positions = {0: entries[-1].offset + 1}
        return entries


@dataclass
class _SqliteClaim(Claim):
    log: SqliteLog
    name: str
    epoch: int

    async def commit(self, records: Sequence[Record], keep_events_from: int | None = None) -> None:
        await self.log.write(records, lambda file: file.commit(self.name, self.epoch, records, keep_events_from))


class _SoleMembership(Membership):
    def __init__(self) -> None:
        self._due = asyncio.Event()
        self._due.set()

    async def next_assignment(self) -> frozenset[int]:
        await self._due.wait()
        self._due.clear()
        return frozenset({0})

    def rejoin(self) -> None:
        self._due.set()
