"""Copies users' own Kafka topics into the log. An offset is committed only after the log has its events."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from aiokafka import AIOKafkaConsumer, errors

from foreshock.agents.runtime import keep_trying
from foreshock.ingest import metrics
from foreshock.ingest.decoder import Decoder
from foreshock.ingest.intake import Decoded
from foreshock.ingest.interleaving import Interleaver
from foreshock.ingest.messages import decode_messages
from foreshock.ingest.sorting import in_time_order
from foreshock.log.journal import Journal
from foreshock.log.kafka_clients import client_options, kafka_errors, started
from foreshock.schemas.config.ingest import Topic
from foreshock.schemas.config.root import Config

_WAIT_MS = 250
_GATHER_BYTES = 8 * 2**20  # a backlog is read in batches this large, since later stages have a cost per batch
_MESSAGE_BYTES = 32  # so that empty messages count too
_logger = logging.getLogger(__name__)


async def run(config: Config, journal: Journal) -> None:
    decoder = Decoder(config)
    async with asyncio.TaskGroup() as tasks:
        for topic in config.topics:
            tasks.create_task(keep_trying(f"the topic {topic.name}", partial(_copy, topic, config, decoder, journal)))


async def _copy(topic: Topic, config: Config, decoder: Decoder, journal: Journal) -> None:
    connection = topic.kafka or config.kafka
    assert connection, "the configuration has checked that one is given"
    consumer = AIOKafkaConsumer(
        **client_options(connection),
        group_id=topic.group or f"{config.kafka.prefix if config.kafka else 'foreshock'}.topics.{topic.name}",
        enable_auto_commit=False,
        auto_offset_reset=topic.start,
        isolation_level="read_committed",
        max_partition_fetch_bytes=2 * 2**20,
        metadata_max_age_ms=10_000,  # a topic or partition that is made later is found this soon
    )
    with kafka_errors():
        async with started(consumer):
            if topic.name not in await consumer.topics():
                _logger.warning("the topic %s does not exist yet, or may not be read", topic.name)
            consumer.subscribe([topic.name])
            await _follow(consumer, topic, decoder, journal)


async def _follow(consumer: AIOKafkaConsumer, topic: Topic, decoder: Decoder, journal: Journal) -> None:
    """The next messages are fetched and decoded while the last are written."""
    interleaver: Interleaver[Any, Any] = Interleaver()
    anchored: set[Any] = set()

    async def read() -> tuple[Decoded, dict[Any, int]]:
        ready = await _gather(consumer, interleaver)
        # Without a committed offset, `start: latest` would skip these messages after a failure.
        await _commit(consumer, {part: ready[part][0].offset for part in ready.keys() - anchored})
        anchored.update(ready)
        decoded = await asyncio.to_thread(_decode, ready, topic, decoder) if ready else Decoded()
        return decoded, {part: messages[-1].offset + 1 for part, messages in ready.items()}

    async def write(decoded: Decoded, ends: dict[Any, int]) -> None:
        await journal.append(decoded)
        metrics.count(decoded, topic.shape)
        await _commit(consumer, ends)

    last = await read()
    while True:
        _, last = await _all(write(*last), read())


async def _gather(consumer: AIOKafkaConsumer, interleaver: Interleaver[Any, Any]) -> dict[Any, list[Any]]:
    gathered: dict[Any, list[Any]] = {}
    size_bytes = 0
    while True:
        ready, is_backlog = await _fetch(consumer, interleaver)
        for part, messages in ready.items():
            if part in gathered and messages[0].offset <= gathered[part][-1].offset:
                del gathered[part]  # a rebalance has gone back to the committed offset
            gathered.setdefault(part, []).extend(messages)
            size_bytes += sum(map(attrgetter("serialized_value_size"), messages)) + _MESSAGE_BYTES * len(messages)
        if not (ready and is_backlog) or size_bytes >= _GATHER_BYTES:
            return gathered


async def _fetch(consumer: AIOKafkaConsumer, interleaver: Interleaver[Any, Any]) -> tuple[dict[Any, list[Any]], bool]:
    """The messages that the interleaver releases, and whether more are waiting."""
    wanted = consumer.assignment() - interleaver.held.keys()
    fetched = await consumer.getmany(*wanted, timeout_ms=_WAIT_MS) if wanted or not interleaver.held else {}
    assigned, behind = consumer.assignment(), []
    interleaver.held = {part: messages for part, messages in interleaver.held.items() if part in assigned}
    for part in assigned:
        with suppress(errors.IllegalStateError, AssertionError):  # it has just been given to another worker
            end = consumer.last_stable_offset(part)
            if end is None or await consumer.position(part) < end:
                behind.append(part)
    return interleaver.release(fetched, behind, time.monotonic()), bool(behind)


def _decode(ready: dict[Any, list[Any]], topic: Topic, decoder: Decoder) -> Decoded:
    whole, tables = Decoded(), []
    for part, messages in ready.items():
        offsets, values = [each.offset for each in messages], [each.value or b"" for each in messages]
        decoded = decode_messages(decoder, topic, part.partition, offsets, values, time.time())
        tables.append(decoded.events)
        whole.add_losses(decoded)
    whole.events = in_time_order(tables) if len(tables) > 1 else tables[0]
    return whole


async def _all(*steps: Awaitable[Any]) -> list[Any]:
    """As `gather`, but a failure is raised only once none is left running."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


async def _commit(consumer: AIOKafkaConsumer, offsets: dict[Any, int]) -> None:
    """A failed commit is harmless: the partition's new owner rereads the messages, and duplicates are dropped."""
    if offsets:
        with suppress(errors.CommitFailedError, errors.IllegalStateError):
            await consumer.commit(offsets)
