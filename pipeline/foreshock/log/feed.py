"""One receiver's reader of the alerts topic. Its position and state are saved together, by one owner at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pydantic import TypeAdapter

from foreshock.log.base import SHORT_WAIT_S, Claim, Log, LogTopic, Positions, Reader, Record, reached
from foreshock.log.codec import ALERTS, Codec
from foreshock.schemas.alerts import Alert


@dataclass(frozen=True)
class FeedState:
    positions: dict[int, int]
    state: bytes | None


_FEED_STATES = Codec(TypeAdapter(FeedState))


@dataclass
class AlertFeed:
    """After an UnavailableError from either method, open the feed again."""

    state: bytes | None
    """What the last `save` stored before this feed was opened."""
    _name: str
    _partition: int
    _claim: Claim
    _reader: Reader
    _backlog_ends: Positions

    async def read(self, timeout_s: float = 1.0) -> list[Alert]:
        """The next alerts, in order within each pool. Never empty while the backlog from before opening is unread."""
        entries = await self._reader.read(timeout_s)
        while not (entries or reached(self._reader.positions, self._backlog_ends)):
            entries = await self._reader.read(SHORT_WAIT_S)
        return list(ALERTS.readable(entry.value for entry in entries))

    async def save(self, state: bytes) -> None:
        """Store the state and the read position in one transaction."""
        value = _FEED_STATES.encode(FeedState(dict(self._reader.positions or {}), state))
        await self._claim.commit([Record(LogTopic.OUTBOXES, self._partition, self._name, value)])


@asynccontextmanager
async def open_feed(log: Log, name: str, partition: int) -> AsyncIterator[AlertFeed]:
    async with log.claim(f"deliver.{name}") as claim:
        saved = await last_saved(log, name, partition)
        async with log.tail(LogTopic.ALERTS, saved.positions) as reader:
            yield AlertFeed(saved.state, name, partition, claim, reader, await log.ends(LogTopic.ALERTS))


async def last_saved(log: Log, name: str, partition: int) -> FeedState:
    value = (await log.latest(LogTopic.OUTBOXES, partition)).get(name)
    return _FEED_STATES.decode(value) if value else FeedState(dict.fromkeys(range(log.partitions), 0), None)
