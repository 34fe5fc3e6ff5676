"""Field types that several schemas share."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema
from xxhash import xxh3_64_hexdigest

NAME_MAX_CHARS = 256
EARLIEST_S, LATEST_S = 0.0, 4_102_444_800.0  # 1970 to 2100, which every ClickHouse time type can hold


def shorten(name: str) -> str:
    """Normalise to NFC, and cut an overlong name, ending it with a digest so that different names stay different."""
    if not name.isascii():
        if re.search("[\ud800-\udfff]", name):
            raise ValueError("is not valid Unicode text")
        name = unicodedata.normalize("NFC", name)
    if len(name) <= NAME_MAX_CHARS:
        return name
    return f"{name[: NAME_MAX_CHARS - 17]}~{xxh3_64_hexdigest(name.encode())}"


def is_http_url(url: str) -> bool:
    """
    >>> is_http_url("https://gpu-7:8000/v1"), is_http_url("gpu-7:8000"), is_http_url("http://gpu-7:port")
    (True, False, False)
    """
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def epoch_s(value: object) -> object:
    """Turn an RFC 3339 time (UTC if it names no zone) into Unix seconds; leave numbers to be validated."""
    if isinstance(value, bool):
        raise ValueError("must be RFC 3339 or Unix seconds")
    if isinstance(value, str):
        if re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", value):
            return float(value)
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise ValueError("must be RFC 3339, such as 2026-03-01T09:30:00Z, or Unix seconds") from None
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return value


def rfc3339(time_s: float) -> str:
    """
    >>> rfc3339(1_700_000_000)
    '2023-11-14T22:13:20+00:00'
    """
    return datetime.fromtimestamp(round(time_s, 3), UTC).isoformat()


def _in_range(time_s: float) -> float:
    if not EARLIEST_S <= time_s < LATEST_S:
        raise ValueError("must lie between 1970 and 2100; a number is read as Unix seconds")
    return time_s


Name = Annotated[str, AfterValidator(shorten)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Total = Annotated[int, Field(ge=0, le=2**53)]
Millis = Annotated[float, Field(ge=0, le=1e9)]
Share = Annotated[float, Field(ge=0, le=1)]
# Unix seconds in Python, where time is arithmetic; RFC 3339 in JSON, where people read it.
Time = Annotated[
    float,
    BeforeValidator(epoch_s),
    AfterValidator(_in_range),
    PlainSerializer(rfc3339, return_type=str, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number"}]}, mode="validation"),
]
