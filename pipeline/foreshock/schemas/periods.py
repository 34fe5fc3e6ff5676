"""Lengths of time and moments, as people type and read them."""

import re

from foreshock.errors import UserError
from foreshock.schemas.fields import EARLIEST_S, LATEST_S, epoch_s

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])")


def moment_s(name: str, text: str, now_s: float) -> float:
    """A date, a time, or a length of time that counts back from `now_s`. `name` is the option, for the error.

    >>> moment_s("--since", "2h", 10_000), moment_s("--since", "1970-01-02", 10_000)
    (2800.0, 86400.0)
    """
    if (ago_s := length_s(text.removeprefix("now-"))) is not None:
        return max(EARLIEST_S, now_s - ago_s)
    try:
        time_s = now_s if text == "now" else epoch_s(text)
    except ValueError:
        time_s = None
    is_bare_count = text.strip().isdecimal() and len(text.strip()) < 9  # `7` lacks its unit; it is not a time in 1970
    if is_bare_count or not isinstance(time_s, int | float) or not EARLIEST_S <= time_s < LATEST_S:
        raise UserError(f"{name}: must be a time ago such as 7d, a date such as 2026-03-01, or an RFC 3339 time")
    return time_s


def length_s(text: str) -> float | None:
    """
    >>> length_s("1h30m"), length_s("soon")
    (5400.0, None)
    """
    text = text.strip()
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS_S[unit] for number, unit in _PART.findall(text))


def duration(seconds: float, *, rough: bool = False) -> str:
    """A length of time for people to read.

    Alerts pass `rough`, with the time unrounded. It gives short times in tens of seconds, because windows measure no
    finer, and keeps long ones in hours.

    >>> [duration(s) for s in (4, 44, 400, 9000, 302_400)]
    ['4 s', '44 s', '7 min', '2.5 h', '3.5 days']
    >>> [duration(s, rough=True) for s in (4, 44, 97, 400, 302_400)]
    ['10 s', '40 s', '100 s', '7 min', '84.0 h']
    """
    if seconds < 100:
        return f"{max(10, round(seconds, -1)) if rough else max(0, seconds):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if rough or seconds < 2 * 86_400 else f"{seconds / 86_400:.1f} days"
