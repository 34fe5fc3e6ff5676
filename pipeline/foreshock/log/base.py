"""The interface of the log. One contract test suite runs against both SQLite and Kafka.

A log has a few topics with the same number of partitions. A pool has the same partition number in every topic. Offsets
rise within a partition but may have gaps. Any temporary failure raises UnavailableError.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import StrEnum
from typing import NamedTuple

from foreshock.errors import UnavailableError

VALUE_MAX_BYTES = 900_000  # under the 1 MB that a Kafka broker accepts by default
READ_MAX_BYTES = 2_000_000
SHORT_WAIT_S = 0.05  # how long to wait for entries that are known to be there
RETENTION_S = 7 * 24 * 3600

Positions = Mapping[int, int]  # for each partition, the offset that comes next


class LogTopic(StrEnum):
    EVENTS = "events"  # events, rejects and controls: everything that decisions depend on
    RESULTS = "results"  # everything decided, on its way to history
    ALERTS = "alerts"  # a copy of the alerts, so that delivery need not read the results
    POLICY = "policy"  # the latest status of each pool
    CHECKPOINTS = "checkpoints"  # the latest state of each pool
    OUTBOXES = "outboxes"  # the latest state of each receiver

    @property
    def is_compacted(self) -> bool:
        """Whether only the latest value of each key is sure to be kept."""
        return self in (LogTopic.POLICY, LogTopic.CHECKPOINTS, LogTopic.OUTBOXES)


class Record(NamedTuple):
    """A record to write. In a compacted topic, a value of None deletes the key."""

    topic: LogTopic
    partition: int
    key: str
    value: bytes | None


class Entry(NamedTuple):
    """A record as read from the log."""

    partition: int
    offset: int
    written_s: float
    key: str
    value: bytes | None


class FencedError(UnavailableError):
    """Another worker has taken over the claim, so this one may no longer write."""


class LogFullError(UnavailableError):
    """The log has no room for more until its readers have caught up."""


class Reader(ABC):
    positions: Positions | None = None
    """Where the last read ended in each of this reader's partitions. None until partitions are assigned."""

    @abstractmethod
    async def read(self, wait_s: float = 1.0) -> list[Entry]:
        """The next entries, about READ_MAX_BYTES at most; none if nothing came in time."""

    @abstractmethod
    async def commit(self, positions: Positions) -> None:
        """Save where a reader of this name starts next time. A lost commit only causes entries to be read again."""


class Claim(ABC):
    """The exclusive right to write under a name. The holder saves its read position in the records that it commits."""

    @abstractmethod
    async def commit(self, records: Sequence[Record], keep_events_from: int | None = None) -> None:
        """Write all of the records or none. Events from `keep_events_from` on are kept for the holder's recovery.

        After an error the claim is unusable: make a new one, and read the log to learn what was written.
        """


class Membership(ABC):
    """One process's membership of a group that divides the partitions among its members."""

    @abstractmethod
    async def next_assignment(self) -> frozenset[int]:
        """Wait for this member's partitions: the first assignment, then each new one as members come and go."""

    @abstractmethod
    def rejoin(self) -> None:
        """Ask for a rebalance, when this member's assignment may be out of date."""


class Log(ABC):
    partitions: int
    fill: float = 0.0
    """How full the log was a moment ago. Above 1 it refuses events. A log without a limit of its own stays at 0."""

    @abstractmethod
    async def append(self, records: Sequence[Record], *, expendable: bool = False) -> None:
        """Return once the records are durable.

        An `expendable` record need not outlive a power cut. A log that is full raises LogFullError for events and
        rejects, but goes on taking controls and ticks.
        """

    @abstractmethod
    async def ends(self, topic: LogTopic) -> Positions:
        """The end offset of each partition: a reader's position once it has read everything."""

    @abstractmethod
    def follow(self, topic: LogTopic, name: str) -> AbstractAsyncContextManager[Reader]:
        """Read from where this name last committed. Readers with the same name divide the partitions among them."""

    @abstractmethod
    def tail(self, topic: LogTopic, starts: Positions) -> AbstractAsyncContextManager[Reader]:
        """Read these partitions from these offsets, or from the oldest that is left. Commits are not kept."""

    @abstractmethod
    def claim(self, name: str) -> AbstractAsyncContextManager[Claim]:
        """Take a name over, fencing whoever had it."""

    @abstractmethod
    def join(self, name: str) -> AbstractAsyncContextManager[Membership]: ...

    async def latest(self, topic: LogTopic, partition: int) -> dict[str, bytes]:
        """The value of each key in one partition of a compacted topic."""
        ends = await self.ends(topic)
        values: dict[str, bytes | None] = {}
        async with self.tail(topic, {partition: 0}) as reader:
            while not reached(reader.positions, ends):
                values |= {entry.key: entry.value for entry in await reader.read(SHORT_WAIT_S)}
        return {key: value for key, value in values.items() if value is not None}


def reached(positions: Positions | None, ends: Positions) -> bool:
    return positions is not None and all(offset >= ends[partition] for partition, offset in positions.items())
