"""Times and figures as people read them."""

from datetime import datetime
from zoneinfo import ZoneInfo

from foreshock.schemas.assessment import Ceiling

CEILING_WORDS: dict[Ceiling, str] = {
    "kv": "KV memory",
    "slots": "slots",
    "prefill": "prefill",
    "decode": "decode",
    "tpot": "objective on time per token",
    "duration": "objective on duration",
    "token_quota": "token quota",
    "request_quota": "request quota",
}


def moment(time_s: float, zone: str) -> str:
    """
    >>> moment(1_700_000_000, "Europe/Berlin")
    'Tue 2023-11-14 23:13 CET'
    """
    return datetime.fromtimestamp(time_s, ZoneInfo(zone)).strftime("%a %Y-%m-%d %H:%M %Z")


def day(time_s: float, zone: str) -> str:
    return datetime.fromtimestamp(time_s, ZoneInfo(zone)).date().isoformat()


def figure(value: float) -> str:
    """
    >>> figure(750_000), figure(37.5), figure(0.012345)
    ('750,000', '37.5', '0.0123')
    """
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(number: float, noun: str) -> str:
    return f"{figure(number)} {noun}{'' if number == 1 else 's'}"
