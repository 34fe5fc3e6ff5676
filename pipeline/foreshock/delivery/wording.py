"""Numbers, times and users' names as a person reads them in a message."""

import re
from datetime import UTC, datetime

from foreshock.schemas.alerts import Evidence

_NOT_TEXT = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def one_line(text: str) -> str:
    """Replace line breaks, control characters and bidirectional overrides, with which a name could forge text."""
    return _NOT_TEXT.sub(" ", text)


def trim(text: str, limit_bytes: int) -> str:
    """Fit a limit whether the other side counts characters, UTF-16 units or bytes.

    >>> trim("ééééé", 8)
    'éé…'
    """
    encoded = text.encode()
    if len(encoded) <= limit_bytes:
        return text
    return encoded[: limit_bytes - len("…".encode())].decode(errors="ignore") + "…"


def clock(time_s: float) -> str:
    """
    >>> clock(1_700_000_000)
    '22:13 UTC on 14 Nov'
    """
    moment = datetime.fromtimestamp(time_s, UTC)
    return f"{moment:%H:%M} UTC on {moment.day} {moment:%b}"


def measurement(evidence: Evidence) -> str:
    """
    >>> measurement(Evidence(label="TTFT p95", observed=9400.2, expected=2000, unit="ms"))
    'TTFT p95: 9,400 ms (expected 2,000 ms)'
    """
    text = f"{evidence.label}: {_amount(evidence.observed, evidence.unit)}"
    return text if evidence.expected is None else f"{text} (expected {_amount(evidence.expected, evidence.unit)})"


def _amount(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%", "x") else f"{number} {unit}"
