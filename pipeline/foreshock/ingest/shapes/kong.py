"""Records of Kong's `http-log` plugin, with the statistics of `ai-proxy`."""

from typing import Any

from foreshock.ingest.intake import Intake
from foreshock.ingest.names import NameMapper
from foreshock.ingest.records import Record
from foreshock.ingest.shapes.calls import (
    CACHE_HIT,
    NOT_A_CALL,
    RETRY_HEADER,
    add_call,
    attempt_after,
    dig,
    end_time_s,
    ending_of,
    number,
    text,
)


def recognises(record: Record) -> bool:
    return "started_at" in record and any(dig(record, key) is not None for key in ("latencies.request", "ai"))


def translate(record: Record, position: int, intake: Intake, names: NameMapper, source: str) -> None:
    call = _call_in(record)
    models = [text(call, "meta.request_model"), text(call, "meta.response_model")]
    pool = names.pool(*models, labels={key: text(record, f"{key}.name") for key in ("route", "service")})
    ending = ending_of(number(record, "response.status"))
    if call is None and (pool is None or ending == "ok"):  # a failure on a mapped route never reached ai-proxy
        return intake.skip(NOT_A_CALL)
    if (text(call, "cache.cache_status") or "").lower() == "hit":
        return intake.skip(CACHE_HIT)
    start_ms = number(record, "started_at")
    if start_ms is None:
        return intake.reject("started_at: is required, as Unix milliseconds", position)
    duration_ms = number(record, "latencies.request") or number(call, "meta.llm_latency")
    consumers = [text(record, f"consumer.{key}") for key in ("username", "custom_id", "id")]
    fields = {
        "time": end_time_s(start_ms / 1000, duration_ms),
        "source": source,
        "id": text(record, "request.id"),
        "pool": pool,
        "model": models[0] or models[1],
        "tenant": next(filter(None, consumers), None),
        "attempt": attempt_after(number(record, f"request.headers.{RETRY_HEADER}")),
        "input_tokens": number(call, "usage.prompt_tokens", "usage.prompt_token"),
        "cached_tokens": number(call, "usage.prompt_tokens_details.cached_tokens"),
        "output_tokens": number(call, "usage.completion_tokens", "usage.completion_token"),
        "ttft_ms": number(call, "usage.time_to_first_token") if text(call, "meta.request_mode") == "stream" else None,
        "duration_ms": duration_ms,
        "cost_usd": number(call, "usage.cost"),
    }
    return add_call(fields | names.caller(consumers), ending, position, intake)


def _call_in(record: Record) -> Any:
    """The `ai-proxy` entry. Its key differs between versions, and other AI plugins log their own calls beside it."""
    found = (dig(record, f"ai.{key}") for key in ("proxy", "ai-proxy", "ai-proxy-advanced"))
    return next((call for call in found if isinstance(call, dict)), None)
