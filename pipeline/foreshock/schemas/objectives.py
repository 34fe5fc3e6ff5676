"""The latencies that a pool can have an objective on, each named as its measure is."""

from typing import Literal

Latency = Literal["ttft_ms", "tpot_ms", "duration_ms"]
Objectives = dict[Latency, float]

LATENCY_WORDS: dict[Latency, str] = {
    "ttft_ms": "time to first token",
    "tpot_ms": "time per output token",
    "duration_ms": "duration",
}
SLOW_SHARE = 0.05
"""Objectives are on the 95th percentile, so this share of requests may miss them."""


def objectives(ttft_ms: float | None, tpot_ms: float | None, duration_ms: float | None) -> Objectives:
    """Those that are set.

    >>> objectives(2000, None, 500)
    {'ttft_ms': 2000, 'duration_ms': 500}
    """
    limits: dict[Latency, float | None] = {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "duration_ms": duration_ms}
    return {latency: limit_ms for latency, limit_ms in limits.items() if limit_ms}
