"""What only Kafka has: logins, certificates and topics that are already there."""

import asyncio

import pytest

from foreshock.errors import UnavailableError, UserError
from foreshock.log.base import LogTopic, Record
from foreshock.log.kafka import KafkaLog
from foreshock.schemas.config.service import KafkaConfig
from tests.support.kafka import PASSWORD, USERNAME
from tests.support.machine import free_port

pytestmark = pytest.mark.slow

LOGIN = {"username": USERNAME, "password": PASSWORD}


def secure(kafka, **changes):
    settings = {"brokers": kafka.secure_address, "tls": {"ca_file": kafka.ca_file}, "sasl": LOGIN}
    return kafka.settings(**settings | changes)


async def round_trip(settings):
    async with KafkaLog.open(KafkaConfig(**settings)) as log, log.claim("writer") as claim:
        await claim.commit([Record(LogTopic.POLICY, 1, "key", b"value")])
        return await log.latest(LogTopic.POLICY, 1)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_sasl_over_tls(kafka, mechanism):
    assert await round_trip(secure(kafka, sasl=LOGIN | {"mechanism": mechanism})) == {"key": b"value"}


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"sasl": LOGIN | {"password": "a-wrong-secret"}}, UserError, "refused the login"),
        ({"sasl": LOGIN | {"mechanism": "SCRAM-SHA-256"}}, UserError, "refused the login"),
        ({"tls": True}, UserError, "is not trusted"),
        ({"tls": {"ca_file": "absent.pem"}}, UserError, "cannot load absent.pem"),
        ({"tls": False}, UnavailableError, "check brokers, tls and sasl"),
        ({"sasl": None}, UnavailableError, "Kafka"),
        ({"brokers": f"127.0.0.1:{free_port()}"}, UnavailableError, "cannot be reached"),
    ],
)
async def test_a_failure_to_connect_names_its_cause_and_no_secret(kafka, changes, kind, words):
    with pytest.raises(kind, match=words) as raised:
        await round_trip(secure(kafka, **changes))

    assert "secret" not in str(raised.value)
    assert PASSWORD not in str(raised.value)


async def test_workers_may_create_the_topics_together_but_not_change_their_partitions(kafka):
    settings = kafka.settings()

    async def open_log(partitions):
        async with KafkaLog.open(KafkaConfig(**settings | {"partitions": partitions})) as log:
            return await log.ends(LogTopic.EVENTS)

    assert await asyncio.gather(*(open_log(2) for _ in range(3))) == [{0: 0, 1: 0}] * 3
    with pytest.raises(UserError, match="set it to 2"):
        await open_log(3)


async def test_more_copies_than_brokers_are_explained(kafka):
    with pytest.raises(UserError, match=r"cannot create the topic .* replication factor"):
        await round_trip(kafka.settings(replication_factor=3))
