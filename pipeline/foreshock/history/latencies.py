"""SQL over the `requests` view for each latency, and for whether a request missed an objective."""

from foreshock.schemas.objectives import Latency, Objectives

LATENCY_SQL: dict[Latency, str] = {
    "ttft_ms": "ttft_ms",
    "tpot_ms": "if(status = 'ok' AND output_tokens > 1 AND duration_ms >= ttft_ms, "
    "greatest(duration_ms - ttft_ms - ifNull(tool_ms, 0), 0) / (output_tokens - 1), NULL)",
    "duration_ms": "if(status IN ('ok', 'timeout'), duration_ms, NULL)",
}
_GAVE_UP = "(status = 'timeout' AND ttft_ms IS NULL)"


def missed_sql(objectives: Objectives) -> str:
    """True for a request that `windows.slow` counts."""
    late = (f"ifNull({LATENCY_SQL[latency]} > {limit_ms}, 0)" for latency, limit_ms in objectives.items())
    return f"({' OR '.join([*late, _GAVE_UP])})"


def judged_sql(objectives: Objectives) -> str:
    """True for a request that says enough to tell whether it missed."""
    known = (f"{LATENCY_SQL[latency]} IS NOT NULL" for latency in objectives)
    return f"({' OR '.join([*known, _GAVE_UP])})"
