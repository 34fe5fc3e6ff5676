"""The telemetry that a pool can have, what is lost without each signal, and how to get it."""

from dataclasses import dataclass

from foreshock.cli.checking.survey import PoolSurvey
from foreshock.schemas.config.pools import PoolConfig


@dataclass(frozen=True)
class TelemetrySignal:
    name: str
    shown_by: tuple[str, ...]
    """The signal is present if any of these is in the pool's survey or set in its configuration."""
    cost: str
    fix: str


_SCRAPE = "Scrape the engines (`scrape` or `prometheus`)"
SIGNALS = (
    TelemetrySignal(
        "request records",
        ("records",),
        "Demand and latency come from engine counters at best: coarse quantiles, and no view of what a gateway rejects",
        "Send a gateway's logs or OTLP traces",
    ),
    TelemetrySignal(
        "token counts",
        ("tokens",),
        "Load cannot be estimated from lengths, and longer prompts go unnoticed",
        "Switch on usage reporting in the gateway, or scrape the engines",
    ),
    TelemetrySignal(
        "time to first token",
        ("ttft",),
        "The objective is not measured, so only a queue shows that users wait",
        "Gateways report it for streamed requests; vLLM, SGLang and TensorRT-LLM for all",
    ),
    TelemetrySignal(
        "queue length",
        ("waiting",),
        "No queue alerts: an overload shows only once slow requests have finished",
        _SCRAPE,
    ),
    TelemetrySignal(
        "requests in flight",
        ("running",),
        "Concurrency is inferred from finished requests, and a stalled engine looks idle",
        _SCRAPE,
    ),
    TelemetrySignal(
        "KV cache use",
        ("kv_usage",),
        "Memory, the usual ceiling, is not measured, and there is no KV alert",
        "Scrape an engine that exports it, or set the pool's `kv_tokens` to have it estimated",
    ),
    TelemetrySignal(
        "replica count",
        ("samples", "replicas"),
        "Load cannot be turned into a number of replicas",
        f"{_SCRAPE}, or set the pool's `replicas`",
    ),
    TelemetrySignal(
        "slot limit",
        ("max_running",),
        "Running out of sequence slots cannot be foreseen until the pool has done it once",
        "Set the pool's `max_running` to the engine's limit, such as vLLM's --max-num-seqs",
    ),
    TelemetrySignal(
        "tenants",
        ("tenant",),
        "A surge cannot be traced to a caller, nor one caller limited",
        "Use teams or consumers in the gateway, or add `tenant_map`",
    ),
    TelemetrySignal(
        "plans and lanes",
        ("class",),
        "All traffic counts as paid and interactive, so the ladder has no batch or free traffic to shed first",
        "Give them in `tenant_map`",
    ),
    TelemetrySignal("GPU use", ("gpu_usage",), "Only a chart: no alert depends on it", "Scrape the DCGM exporter"),
    TelemetrySignal(
        "business events",
        ("business",),
        "Marketing gets no alert on sign-ups or subscriptions",
        "Post `business` events to /v1/events",
    ),
)


def sort_signals(observed: PoolSurvey, pool: PoolConfig) -> tuple[list[TelemetrySignal], list[TelemetrySignal]]:
    """Those that arrive or are configured, and those that are missing."""
    known = observed.seen | {key for key in ("replicas", "max_running") if getattr(pool, key)}
    present = [signal for signal in SIGNALS if known.intersection(signal.shown_by)]
    return present, [signal for signal in SIGNALS if signal not in present]
