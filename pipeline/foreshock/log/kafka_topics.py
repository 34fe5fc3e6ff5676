"""Creates Foreshock's own topics, and checks those that are there."""

import asyncio

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from foreshock.errors import UserError
from foreshock.log.base import RETENTION_S, LogTopic
from foreshock.log.kafka_clients import client_options, kafka_timeout, probe
from foreshock.schemas.config.service import KafkaConfig

_KEPT_BY_AGE = {"cleanup.policy": "delete", "retention.ms": str(RETENTION_S * 1000)}
# Small segments, because Kafka never compacts the active segment and a starting worker has to read all of it.
_COMPACTED = {"cleanup.policy": "compact", "segment.ms": "600000", "segment.bytes": str(32 * 2**20)}


def topic_name(config: KafkaConfig, topic: LogTopic) -> str:
    return f"{config.prefix}.{topic}"


async def ensure_topics(config: KafkaConfig) -> None:
    """Safe to run in several workers at once."""
    await probe(config)
    admin = AIOKafkaAdminClient(**client_options(config))
    try:
        async with kafka_timeout():
            await admin.start()
            existing = await admin.list_topics()
            if missing := [topic for topic in LogTopic if topic_name(config, topic) not in existing]:
                await _create(admin, config, missing)
            await _check(admin, config)
    finally:
        await admin.close()


async def _create(admin: AIOKafkaAdminClient, config: KafkaConfig, topics: list[LogTopic]) -> None:
    copies = config.replication_factor or min(3, len((await admin.describe_cluster())["brokers"]))
    safety = {"min.insync.replicas": "2" if copies >= 3 else "1"}
    wanted = [
        NewTopic(
            topic_name(config, topic),
            config.partitions,
            copies,
            topic_configs=safety | (_COMPACTED if topic.is_compacted else _KEPT_BY_AGE),
        )
        for topic in topics
    ]
    for name, code, reason in (await admin.create_topics(wanted)).topic_errors:
        if errors.for_code(code) not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise UserError(f"kafka: cannot create the topic {name}: {reason} See docs/operations.md for what it needs")


async def _check(admin: AIOKafkaAdminClient, config: KafkaConfig) -> None:
    names = [topic_name(config, topic) for topic in LogTopic]
    while not set(names) <= set(await admin.list_topics()):  # noqa: ASYNC110 - a new topic takes a moment to show
        await asyncio.sleep(0.1)
    for described in await admin.describe_topics(names):
        if (count := len(described["partitions"])) not in (0, config.partitions):
            raise UserError(
                f"kafka.partitions is {config.partitions} but the topic {described['topic']} has {count}, and a change "
                f"would part pools from their state; set it to {count}, or start afresh under another kafka.prefix"
            )
