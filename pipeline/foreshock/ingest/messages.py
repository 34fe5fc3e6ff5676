"""Decodes a run of messages from one partition of a user's topic.

They are joined and decoded together, which is many times quicker than one by one. An event's position is made of its
message's offset and its line there, so that reading again, in other runs, gives every event the same identity.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from foreshock.errors import UserError
from foreshock.ingest.decoder import Decoder, bounded_lines
from foreshock.ingest.inflating import GZIP_MAGIC, inflate, too_large
from foreshock.ingest.intake import Decoded, Intake
from foreshock.schemas.config.ingest import Topic
from foreshock.schemas.fields import shorten

_LINES_A_MESSAGE = 2**20  # more than `bounded_lines` lets through
_SMALL_BYTES = 2**16  # a message this small needs no size checks
_Run = tuple[bytes, NDArray[np.int64]]  # lines, and the position of each


def decode_messages(
    decoder: Decoder, topic: Topic, partition: int, offsets: Sequence[int], values: Sequence[bytes], received: float
) -> Decoded:
    """Unusable messages are rejected and never raise, so that one cannot block the topic."""
    intake = Intake(f"kafka/{topic.name}/{partition}", received, topic.name, decoder.names, gives_up=False)
    firsts = np.array(offsets, np.int64) * _LINES_A_MESSAGE + 1
    if text := _joined_objects(values):
        runs: Iterable[_Run] = [(text, firsts)]
    else:
        runs = _runs(zip(firsts.tolist(), values, strict=True), decoder, topic, intake)
    for lines, positions in runs:
        decoder.read_lines(lines, topic.shape, intake, topic.name, positions)
    decoded = intake.finish()
    for reject in decoded.rejects:
        offset, reject.position = divmod(reject.position, _LINES_A_MESSAGE)
        reject.source = shorten(f"{topic.name}[{partition}]@{offset}")
    return decoded


def _joined_objects(values: Sequence[bytes]) -> bytes | None:
    """The messages as lines, if each is one small object on one line."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    if not values or sizes.min() == 0 or sizes.max() >= _SMALL_BYTES:
        return None
    text = b"\n".join(values)
    begin_objects = (np.frombuffer(text, np.uint8)[np.cumsum(sizes + 1) - sizes - 1] == ord("{")).all()
    return text if begin_objects and _count_lines(text) == len(values) else None


def _count_lines(text: bytes) -> int:
    """Several times quicker than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) + 1


def _runs(messages: Iterable[tuple[int, bytes]], decoder: Decoder, topic: Topic, intake: Intake) -> Iterator[_Run]:
    """The messages' lines, as many at once as one message may hold when inflated."""
    parts: list[_Run] = []
    size_bytes = 0
    for first, value in messages:
        if lines := value and _lines_of(value, decoder, topic, intake, first):
            parts.append((lines, np.arange(first, first + _count_lines(lines))))
            size_bytes += len(lines) + 1
        if size_bytes > decoder.max_bytes:
            yield _joined(parts)
            parts, size_bytes = [], 0
    if parts:
        yield _joined(parts)


def _joined(parts: Sequence[_Run]) -> _Run:
    texts, positions = zip(*parts, strict=True)
    return b"\n".join([*texts, b""]), np.concatenate(positions)


def _lines_of(value: bytes, decoder: Decoder, topic: Topic, intake: Intake, position: int) -> bytes | None:
    if value.startswith(b"{") and len(value) < _SMALL_BYTES and b"\n" not in value:
        return value
    try:
        if len(value) > decoder.max_bytes:
            raise too_large(decoder.max_bytes)
        if value.startswith(GZIP_MAGIC):
            value = inflate(value, decoder.max_bytes)
        if topic.shape != "otlp" or value.startswith(b"{"):
            return bounded_lines(value)
        decoder.read_protobuf(value, intake, None, position)  # as the OpenTelemetry Collector writes by default
    except UserError as error:
        intake.reject(str(error), position)
    return None
