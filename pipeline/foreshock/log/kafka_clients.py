"""Sets up aiokafka's clients, and translates their errors."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

from foreshock.errors import UnavailableError, UserError
from foreshock.log.base import FencedError
from foreshock.schemas.config.service import Address, KafkaConnection, Tls

REQUEST_TIMEOUT_S = 10
_STOP_TIMEOUT_S = 2


def client_options(connection: KafkaConnection) -> dict[str, Any]:
    """The keyword arguments that every aiokafka client needs to reach these brokers."""
    protocol = "SSL" if connection.tls else "PLAINTEXT"
    options: dict[str, Any] = {
        "bootstrap_servers": list(connection.brokers),
        "client_id": "foreshock",
        "security_protocol": f"SASL_{protocol}" if connection.sasl else protocol,
    }
    if connection.tls:
        options["ssl_context"] = _tls_context(Tls() if connection.tls is True else connection.tls)
    if sasl := connection.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        options["sasl_plain_username"] = sasl.username
        options["sasl_plain_password"] = sasl.password.get_secret_value()
    return options


@contextmanager
def kafka_errors() -> Iterator[None]:
    """Turn aiokafka's errors into FencedError or UnavailableError."""
    try:
        yield
    except (errors.ProducerFenced, errors.InvalidProducerEpoch):
        raise FencedError("another worker has taken over") from None
    except (errors.KafkaError, OSError) as error:
        raise UnavailableError(f"Kafka cannot be used: {str(error) or 'it did not answer in time'}") from None


@asynccontextmanager
async def kafka_timeout(timeout_s: float | None = REQUEST_TIMEOUT_S) -> AsyncIterator[None]:
    """As `kafka_errors`, with a timeout, since aiokafka retries many operations for ever."""
    with kafka_errors():
        async with asyncio.timeout(timeout_s):
            yield


@asynccontextmanager
async def started(client: Any) -> AsyncIterator[Any]:
    """Start a producer or a consumer, and stop it afterwards without waiting long for unreachable brokers."""
    try:
        async with kafka_timeout():
            await client.start()
        yield client
    finally:
        stopping = asyncio.create_task(client.stop())
        stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([stopping], timeout=_STOP_TIMEOUT_S)


async def probe(connection: KafkaConnection) -> None:
    """Connect to one broker or raise with the cause. aiokafka's own clients do not report why they cannot connect."""
    options = client_options(connection)
    problems = []
    for broker in options.pop("bootstrap_servers"):
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                (await create_conn(*Address.parse(broker), **options)).close()
            return
        except ssl.SSLCertVerificationError as error:
            raise UserError(f"Kafka at {broker} is not trusted: {error.verify_message}; check tls.ca_file") from None
        except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
            raise UserError(
                f"Kafka at {broker} refused the login; check sasl's mechanism, username and password"
            ) from None
        except (errors.KafkaError, OSError) as error:
            problems.append(f"{broker}: {str(error) or 'no answer'}")
    raise UnavailableError(f"Kafka cannot be reached ({'; '.join(problems)}); check brokers, tls and sasl")


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")  # never stop to prompt for one
    except OSError as error:
        files = ", ".join(str(path) for path in (tls.ca_file, tls.cert_file, tls.key_file) if path)
        raise UserError(f"tls: cannot load {files}: {error.strerror}; each must be an unencrypted PEM file") from None
    return context
