"""Sets up the service's logging: one line for each message, on standard error."""

import logging
import time

from aiokafka.errors import KafkaError


class _OneLineFormatter(logging.Formatter):
    """Escapes control characters, so that user-supplied names cannot forge a log line or control the terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        line = super().formatMessage(record)
        return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def log_to_stderr(level: str = "info") -> None:
    formatter = _OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("foreshock").setLevel(level.upper())
    # These libraries log every retry of an outage that we report once. aiohttp would also quote malformed requests.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
    for name in ("aiohttp.server", "clickhouse_connect", "urllib3.connectionpool"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_not_kafka_noise)


def _is_not_kafka_noise(record: logging.LogRecord) -> bool:
    """Filters out asyncio's warnings about the futures and connections that an abandoned Kafka client leaves."""
    is_kafka_error = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], KafkaError)
    return not (is_kafka_error or str(record.msg).startswith("Unclosed AIOKafka"))
