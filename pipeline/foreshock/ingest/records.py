"""Finds the JSON records in a body: an object, an array or lines. One bad record never spoils the others."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from foreshock.ingest.intake import Intake

Record = dict[str, Any]
Translate = Callable[[Record, int, Intake], None]
"""Translates the record at a position, and adds the result to the intake."""

BOM = b"\xef\xbb\xbf"
NOT_JSON = "is not valid JSON"

_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_WHOLE = msgspec.json.Decoder(msgspec.Raw)
_FIRST_LINE = re.compile(rb"\s*([^\n]*)")


def parse(text: bytes) -> Any:
    """One JSON value. Raises ValueError, with a reason that does not quote the text."""
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            # Gateways written in Python send NaN and lone surrogates, which msgspec has no option to accept. The
            # slower standard parser does, so that they spoil a record only in a field that we keep.
            return json.loads(text.decode(errors="surrogateescape"))
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except json.JSONDecodeError:
        raise ValueError(NOT_JSON) from None
    except ValueError:
        raise ValueError("holds a number with too many digits") from None


def as_lines(body: bytes) -> bytes:
    """The body with one record a line, so that positions count the records of an array."""
    body = body.removeprefix(BOM)
    opening = _FIRST_LINE.match(body)
    first = opening[1].rstrip() if opening else b""
    if is_json_object(first):
        return body
    try:
        records = _ELEMENTS.decode(body) if first.startswith(b"[") else [_WHOLE.decode(body)]
    except (msgspec.DecodeError, RecursionError):
        return _leniently_as_lines(body)
    if b"\n" in body.rstrip():  # inside valid JSON, a line break is only ever white space
        return b"\n".join(bytes(record).replace(b"\n", b" ") for record in records)
    return b"\n".join(records)


def read_lines(lines: Iterable[tuple[int, bytes]], translate: Translate, intake: Intake) -> None:
    """Translate numbered lines one by one."""
    for position, line in lines:
        if not line or line.isspace():
            continue
        try:
            record = parse(line.removeprefix(BOM))
        except ValueError as error:
            intake.reject(str(error), position)
            continue
        if isinstance(record, dict):
            translate(record, position, intake)
        else:
            intake.reject("is not a JSON object", position)


def is_json_object(line: bytes) -> bool:
    """Whether a line holds one whole object, from its first column on."""
    try:
        return line.startswith(b"{") and line.rstrip().endswith(b"}") and bool(_WHOLE.decode(line))
    except (msgspec.DecodeError, RecursionError):
        return False


def _leniently_as_lines(body: bytes) -> bytes:
    """For a document that msgspec refuses, such as one with NaN.

    Anything else is returned unchanged, to be read as lines.
    """
    try:
        document = parse(body)
        return "\n".join(map(json.dumps, document if isinstance(document, list) else [document])).encode()
    except (ValueError, RecursionError):
        return body
