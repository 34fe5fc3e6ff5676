"""Creates Foreshock's own topics, and checks those that are there."""

import asyncio
import logging

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from foreshock.errors import UserError
from foreshock.log.base import RETENTION_S, LogTopic
from foreshock.log.kafka_clients import client_options, kafka_timeout, probe
from foreshock.schemas.config.service import KafkaConfig

_KEPT_BY_AGE = {"retention.ms": str(RETENTION_S * 1000)}
# Small segments, because Kafka never compacts the active segment and a starting worker has to read all of it. These
# are the least that Confluent Cloud accepts.
_SMALL_SEGMENTS = {"segment.ms": "600000", "segment.bytes": str(50 * 2**20)}
_REFUSED_SETTINGS = (errors.PolicyViolationError, errors.InvalidConfigurationError)

_logger = logging.getLogger(__name__)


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
            names = {topic_name(config, topic) for topic in LogTopic}
            while not names <= set(await admin.list_topics()):  # noqa: ASYNC110 - a new topic takes a moment to show
                await asyncio.sleep(0.1)
            await check_topics(admin, config)
    finally:
        await admin.close()


async def check_topics(admin: AIOKafkaAdminClient, config: KafkaConfig) -> None:
    """Raise a UserError if one of our topics exists in a form that would lose events or state."""
    existing = await admin.list_topics()
    if topics := {name: topic for topic in LogTopic if (name := topic_name(config, topic)) in existing}:
        await _check_partitions(admin, config, list(topics))
        await _check_cleanup(admin, topics)


def _cleanup_policy(topic: LogTopic) -> str:
    return "compact" if topic.is_compacted else "delete"


async def _create(
    admin: AIOKafkaAdminClient, config: KafkaConfig, topics: list[LogTopic], *, is_tuned: bool = True
) -> None:
    """Managed clusters each bound the settings in their own way, so a refusal is followed by a try without tuning."""
    copies = config.replication_factor or min(3, len((await admin.describe_cluster())["brokers"]))

    def settings(topic: LogTopic) -> dict[str, str]:
        needed = {"cleanup.policy": _cleanup_policy(topic), "min.insync.replicas": "2" if copies >= 3 else "1"}
        tuning = _SMALL_SEGMENTS if topic.is_compacted else _KEPT_BY_AGE
        return needed | tuning if is_tuned else needed

    named = {topic_name(config, topic): topic for topic in topics}
    wanted = [NewTopic(name, config.partitions, copies, topic_configs=settings(topic)) for name, topic in named.items()]
    refused = []
    for name, code, reason in (await admin.create_topics(wanted)).topic_errors:
        if is_tuned and errors.for_code(code) in _REFUSED_SETTINGS:
            _logger.warning("the topic %s gets the cluster's own retention and segments: %s", name, reason)
            refused.append(named[name])
        elif errors.for_code(code) not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise UserError(f"kafka: cannot create the topic {name}: {reason} See docs/operations.md for what it needs")
    if refused:
        await _create(admin, config, refused, is_tuned=False)


async def _check_partitions(admin: AIOKafkaAdminClient, config: KafkaConfig, names: list[str]) -> None:
    for described in await admin.describe_topics(names):
        if (count := len(described["partitions"])) not in (0, config.partitions):
            raise UserError(
                f"kafka.partitions is {config.partitions} but the topic {described['topic']} has {count}, and a change "
                f"would part pools from their state; set it to {count}, or start afresh under another kafka.prefix"
            )


async def _check_cleanup(admin: AIOKafkaAdminClient, topics: dict[str, LogTopic]) -> None:
    """Deleting by age would lose state that seldom changes. Compacting would lose events, whose keys repeat."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, name, {"cleanup.policy": None}) for name in topics]
    (answer,) = await admin.describe_configs(asked)
    problems = []
    for code, _, _, name, entries in answer.resources:
        found, wanted = entries[0][1] if entries else None, _cleanup_policy(topics[name])
        if found is None and errors.for_code(code) is not errors.UnknownTopicOrPartitionError:  # else it is just new
            _logger.warning("cannot check that %s has cleanup.policy=%s; grant DescribeConfigs on it", name, wanted)
        elif found not in (None, wanted):
            lost = "state" if topics[name].is_compacted else "entries that are still needed"
            problems.append(
                f"kafka: the topic {name} has cleanup.policy={found}, so Kafka would remove {lost}; mend it with "
                f"kafka-configs.sh --alter --topic {name} --add-config cleanup.policy={wanted}"
            )
    if problems:
        raise UserError("\n".join(problems))
