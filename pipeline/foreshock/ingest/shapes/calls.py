"""Helpers shared by the gateway translators: reading loosely typed values, and mapping outcomes to a status."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import urlsplit

from foreshock.ingest.intake import Intake
from foreshock.schemas.events import CLIENT_ERRORS_POOL, Status

Ending = Status | Literal["client_error"]

NOT_A_CALL = "not a model call"
CACHE_HIT = "answered from the gateway's cache"
RETRY_HEADER = "x-stainless-retry-count"  # sent by the OpenAI and Anthropic SDKs
_CLOCK_SLACK_MS = 1000
_BY_CODE: dict[float, Ending] = {408: "timeout", 429: "rejected", 499: "cancelled", 504: "timeout", 529: "rejected"}
_BY_ERROR_NAME: tuple[tuple[str, Ending], ...] = (
    ("budget|authentic|permission|notfound|badrequest|invalidrequest|unprocessable|contextwindow", "client_error"),
    ("timeout|deadline", "timeout"),
    ("ratelimit|overloaded", "rejected"),
    ("cancel|clientdisconnect|generatorexit|abort", "cancelled"),
)


def dig(record: Any, path: str) -> Any:
    """The value at keys or list positions joined by dots, or None. A key may itself hold dots.

    >>> dig({"a": [{"b.c": 1}]}, "a.0.b.c")
    1
    """
    if isinstance(record, list):
        head, _, rest = path.partition(".")
        found = record[int(head)] if head.isdecimal() and int(head) < len(record) else None
        return dig(found, rest) if rest else found
    if not isinstance(record, Mapping):
        return None
    if path in record:
        return record[path]
    dot = path.find(".")
    while dot >= 0:
        if path[:dot] in record and (found := dig(record[path[:dot]], path[dot + 1 :])) is not None:
            return found
        dot = path.find(".", dot + 1)
    return None


def text(record: Any, *paths: str) -> str | None:
    """The first of these paths that holds a string or integer other than a placeholder."""
    for path in paths:
        value = dig(record, path)
        if type(value) in (str, int) and value not in ("", "-", "None", "UNSPECIFIED"):
            return str(value)
    return None


def number(record: Any, *paths: str) -> float | None:
    """The first of these that holds a number, or one written as text."""
    for path in paths:
        value = dig(record, path)
        if type(value) in (int, float, str, Decimal):
            try:
                return float(value)
            except ValueError:
                continue
            except OverflowError:
                return math.inf
    return None


def flag(record: Any, *paths: str) -> bool:
    return any(type(value := dig(record, path)) in (bool, str) and str(value).lower() == "true" for path in paths)


def milliseconds(seconds: float | None) -> float | None:
    """Rounded to the microsecond, which is the precision of a difference of two Unix times as floats."""
    return None if seconds is None else round(seconds * 1000, 3)


def attempt_after(retries: float | None) -> float | None:
    return None if retries is None else retries + 1


def host_and_port(url: str | None) -> str | None:
    try:
        return urlsplit(url or "").netloc.rpartition("@")[2] or None
    except ValueError:
        return None


def ending_of(code: float | None, error_name: str | None = None) -> Ending:
    """From an HTTP status and the name of an exception, either of which may be missing."""
    plain_name = re.sub("[^a-z]", "", (error_name or "")[:200].lower())
    named = next((ending for words, ending in _BY_ERROR_NAME if re.search(words, plain_name)), None)
    if named == "client_error" and not (code and code >= 500):
        return named
    if code in _BY_CODE:
        return _BY_CODE[code]
    if code is not None and 400 <= code < 500:
        return "client_error"
    if error_name or (code is not None and not 100 <= code < 400):
        return named if named and named != "client_error" else "error"
    return "ok"


def add_call(fields: dict[str, Any], ending: Ending, position: int, intake: Intake) -> None:
    """Add one request to the intake. Gateways write 0 for a figure that they do not know, so 0 becomes None."""
    for name in ("input_tokens", "cost_usd", "ttft_ms"):
        fields[name] = fields.get(name) or None
    if fields["input_tokens"] is None:
        fields["cached_tokens"] = None
    if fields["input_tokens"] is None or ending != "ok":
        fields["output_tokens"] = fields.get("output_tokens") or None
    duration_ms = fields.get("duration_ms")
    for name in ("queue_ms", "ttft_ms"):
        if duration_ms is not None and 0 <= duration_ms < (fields.get(name) or 0) - _CLOCK_SLACK_MS:
            fields[name] = None
            intake.drop_value(name)
    if ending == "client_error":  # the client may have typed any model name, which must not create a pool
        fields |= {"pool": CLIENT_ERRORS_POOL, "model": None}
    intake.add(fields | {"status": "rejected" if ending == "client_error" else ending}, position, salvage=True)


def end_time_s(start_s: float | None, duration_ms: float | None) -> float | None:
    is_known = duration_ms is not None and 0 <= duration_ms < 1e9
    return start_s + duration_ms / 1000 if start_s is not None and duration_ms and is_known else start_s
