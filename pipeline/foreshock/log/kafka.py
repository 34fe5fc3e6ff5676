"""The log on Apache Kafka.

Consumer groups assign the partitions, but only claims guarantee a single writer. A claim is a transactional id, so
starting its producer aborts the last holder's open transaction and fences that holder, even if it still thinks that it
has the partition.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition, errors

from foreshock.errors import UnavailableError
from foreshock.log.base import (
    READ_MAX_BYTES,
    VALUE_MAX_BYTES,
    Claim,
    Entry,
    FencedError,
    Log,
    LogTopic,
    Membership,
    Positions,
    Reader,
    Record,
    reached,
)
from foreshock.log.kafka_clients import REQUEST_TIMEOUT_S, SharedClient, client_options, kafka_timeout, started
from foreshock.log.kafka_topics import ensure_topics, topic_name
from foreshock.schemas.config.service import KafkaConfig

TRANSACTION_TIMEOUT_S = 30
READER_STUCK_AFTER_S = 60.0  # longer than an abandoned transaction can hold readers back
_NEVER_MS = 2**31 - 1

_logger = logging.getLogger(__name__)


class KafkaLog(Log):
    def __init__(self, config: KafkaConfig) -> None:
        self.partitions = config.partitions
        self._config = config
        self._options = client_options(config) | {"request_timeout_ms": REQUEST_TIMEOUT_S * 1000}
        # Not idempotent: that kind of producer retries for ever and can fail permanently. The deduplicator drops any
        # duplicates.
        self._producer = SharedClient(self._new_producer)
        # Looks up end offsets. It reads uncommitted, so that another claim's open transaction cannot hide what was
        # committed after it.
        self._offset_consumer = SharedClient(lambda: AIOKafkaConsumer(**self._options))

    @classmethod
    @asynccontextmanager
    async def open(cls, config: KafkaConfig) -> AsyncIterator[Self]:
        await ensure_topics(config)
        log = cls(config)
        async with log._producer, log._offset_consumer:
            yield log

    async def append(self, records: Sequence[Record], *, expendable: bool = False) -> None:
        async with self._producer.use() as producer:
            await _send(producer, self._config, records)

    async def ends(self, topic: LogTopic) -> Positions:
        async with self._offset_consumer.use() as consumer:
            ends = await consumer.end_offsets(self._topic_partitions(topic, range(self.partitions)))
        return {topic_partition.partition: offset for topic_partition, offset in ends.items()}

    @asynccontextmanager
    async def follow(self, topic: LogTopic, name: str) -> AsyncIterator[Reader]:
        async with started(self._new_consumer(f"{name}.{topic}")) as consumer:
            reader = _KafkaReader(consumer, partial(self.ends, topic))
            consumer.subscribe([topic_name(self._config, topic)], listener=reader.assignment)
            yield reader

    @asynccontextmanager
    async def tail(self, topic: LogTopic, starts: Positions) -> AsyncIterator[Reader]:
        async with started(self._new_consumer()) as consumer:
            topic_partitions = self._topic_partitions(topic, starts)
            consumer.assign(topic_partitions)
            for topic_partition in topic_partitions:
                consumer.seek(topic_partition, starts[topic_partition.partition])
            reader = _KafkaReader(consumer, partial(self.ends, topic))
            reader.assignment.on_partitions_assigned(topic_partitions)
            reader.positions = dict(starts)
            yield reader

    @asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[Claim]:
        producer = self._new_producer(
            transactional_id=f"{self._config.prefix}.{name}", transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000
        )
        async with started(producer):
            yield _KafkaClaim(producer, self._config)

    @asynccontextmanager
    async def join(self, name: str) -> AsyncIterator[Membership]:
        async with started(self._new_consumer(name)) as consumer:
            yield _KafkaMembership(consumer, topic_name(self._config, LogTopic.EVENTS))

    def _topic_partitions(self, topic: LogTopic, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(topic_name(self._config, topic), partition) for partition in partitions]

    def _new_producer(self, **options: Any) -> AIOKafkaProducer:
        return AIOKafkaProducer(**self._options, acks="all", max_batch_size=VALUE_MAX_BYTES, **options)

    def _new_consumer(self, group: str | None = None) -> AIOKafkaConsumer:
        session_ms = round(self._config.session_timeout_s * 1000)
        return AIOKafkaConsumer(
            **self._options | {"request_timeout_ms": session_ms + REQUEST_TIMEOUT_S * 1000},  # joining waits a session
            group_id=group and f"{self._config.prefix}.{group}",
            session_timeout_ms=session_ms,
            rebalance_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=_NEVER_MS,  # stay in the group while blocked on history; /readyz reports a stall
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_bytes=READ_MAX_BYTES,
            max_partition_fetch_bytes=READ_MAX_BYTES,
        )


async def _send(producer: AIOKafkaProducer, config: KafkaConfig, records: Sequence[Record]) -> None:
    receipts = [
        await producer.send(topic_name(config, topic), value, key.encode(), partition)
        for topic, partition, key, value in records
    ]
    await asyncio.gather(*map(asyncio.shield, receipts))  # a receipt may be shared with other callers' records


class _Assignment(ConsumerRebalanceListener):  # type: ignore[misc]
    """The partitions assigned to a consumer, or None during a rebalance."""

    def __init__(self) -> None:
        self.topic_partitions: list[TopicPartition] | None = None
        self.renewed = asyncio.Event()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.topic_partitions = None

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.topic_partitions = list(assigned)
        self.renewed.set()


class _KafkaReader(Reader):
    def __init__(self, consumer: AIOKafkaConsumer, ends: Callable[[], Awaitable[Positions]]) -> None:
        self._consumer, self._ends = consumer, ends
        self.assignment = _Assignment()
        self._waited_s = 0.0
        self._last_ends: Positions | None = None

    async def read(self, wait_s: float = 1.0) -> list[Entry]:
        began_s = time.monotonic()
        if entries := await self._fetch(wait_s):
            self._waited_s, self._last_ends = 0.0, None
        else:
            self._waited_s += time.monotonic() - began_s
            if self._waited_s >= READER_STUCK_AFTER_S:
                await self._raise_if_stuck()
        return entries

    async def _raise_if_stuck(self) -> None:
        """A broken consumer looks like a quiet topic, except that it never gets to where the topic ended a while ago.

        The caller then opens another reader, with a new consumer.
        """
        earlier_ends, self._last_ends, self._waited_s = self._last_ends, None, 0.0
        with suppress(UnavailableError):
            self._last_ends = await self._ends()
        if earlier_ends and self._last_ends and not reached(self.positions, earlier_ends):
            raise UnavailableError("a reader of Kafka is stuck, and is being replaced")

    async def _fetch(self, wait_s: float) -> list[Entry]:
        async with kafka_timeout(None):  # the consumer waits out an outage by itself
            fetched = await self._consumer.getmany(timeout_ms=wait_s * 1000)
            if self.assignment.topic_partitions is not None:
                # Not the last entry's offset: markers of transactions take up offsets too.
                topic_partitions = self._consumer.assignment()
                self.positions = {
                    topic_partition.partition: await self._consumer.position(topic_partition)
                    for topic_partition in topic_partitions
                }
        return [
            Entry(each.partition, each.offset, each.timestamp / 1000, (each.key or b"").decode(), each.value)
            for messages in fetched.values()
            for each in messages
        ]

    async def commit(self, positions: Positions) -> None:
        offsets = {
            each: positions[each.partition]
            for each in self.assignment.topic_partitions or ()
            if each.partition in positions
        }
        if not offsets:
            return
        try:
            async with kafka_timeout():
                await self._consumer.commit(offsets)
        except UnavailableError as error:  # as when the partitions have just moved
            _logger.debug("a position was not saved: %s", error)


@dataclass
class _KafkaClaim(Claim):
    producer: AIOKafkaProducer
    config: KafkaConfig
    failure: UnavailableError | None = None

    async def commit(self, records: Sequence[Record], keep_events_from: int | None = None) -> None:
        """`keep_events_from` is ignored, since Kafka retains events by age."""
        if self.failure:
            raise self.failure
        self.failure = UnavailableError("an earlier write under this claim did not finish")
        try:
            async with kafka_timeout(TRANSACTION_TIMEOUT_S):  # the next claim aborts a transaction that fails here
                await self.producer.begin_transaction()
                await _send(self.producer, self.config, records)
                await self.producer.commit_transaction()
        except (errors.IllegalOperation, AssertionError):  # what aiokafka raises if it was fenced between two calls
            raise FencedError("the broker has ended this claim") from None
        self.failure = None


class _KafkaMembership(Membership):
    """A consumer that joins the group but reads nothing, so that a rebalance interrupts only partitions that move."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str) -> None:
        self._consumer, self._topic, self._assignment = consumer, topic, _Assignment()
        self.rejoin()

    async def next_assignment(self) -> frozenset[int]:
        while not self._assignment.renewed.is_set() or self._assignment.topic_partitions is None:
            self._assignment.renewed.clear()
            async with kafka_timeout(None):
                await self._consumer.getmany()  # aiokafka raises the group's errors only from a fetch
            with suppress(TimeoutError):
                await asyncio.wait_for(self._assignment.renewed.wait(), 1)
        self._assignment.renewed.clear()
        self._consumer.pause(*self._consumer.assignment())
        return frozenset(topic_partition.partition for topic_partition in self._assignment.topic_partitions)

    def rejoin(self) -> None:
        self._assignment.topic_partitions = None
        self._consumer.subscribe([self._topic], listener=self._assignment)
