"""Records of APISIX's `http-logger` plugin, with the summary of `ai-proxy` or its variables in a `log_format`."""

from foreshock.ingest.intake import Intake
from foreshock.ingest.names import NameMapper
from foreshock.ingest.records import Record
from foreshock.ingest.shapes.calls import (
    NOT_A_CALL,
    RETRY_HEADER,
    add_call,
    attempt_after,
    dig,
    end_time_s,
    ending_of,
    flag,
    number,
    text,
)


def recognises(record: Record) -> bool:
    return "llm_summary" in record or ("start_time" in record and "latency" in record and "route_id" in record)


def translate(record: Record, position: int, intake: Intake, names: NameMapper, source: str) -> None:
    models = [text(record, "llm_summary.request_model", "request_llm_model"), text(record, *_places("model"))]
    labels = {"route": "route_id", "service": "service_id", "upstream": "upstream"}
    pool = names.pool(*models, labels={label: text(record, key) for label, key in labels.items()})
    ending = ending_of(number(record, "response.status", "status"))
    is_call = any(models) or isinstance(record.get("llm_summary"), dict)
    if not is_call and (pool is None or ending == "ok"):  # a failure on a mapped route never reached ai-proxy
        return intake.skip(NOT_A_CALL)
    start_ms, duration_ms = number(record, "start_time"), number(record, "latency")
    if start_ms is None:
        return intake.reject("start_time: is required, as Unix milliseconds", position)
    consumer = text(record, "consumer.username", "consumer_name")
    fields = {
        "time": end_time_s(start_ms / 1000, duration_ms),
        "source": source,
        "id": text(record, "request_id", "apisix_request_id"),
        "pool": pool,
        "model": models[0] or models[1],
        "tenant": consumer,
        "attempt": attempt_after(number(record, f"request.headers.{RETRY_HEADER}")),
        "input_tokens": number(record, *_places("prompt_tokens")),
        "cached_tokens": number(record, *_places("cache_read_input_tokens")),
        "output_tokens": number(record, *_places("completion_tokens")),
        "ttft_ms": _ttft_ms(record) if ending in ("ok", "cancelled") else None,
        "duration_ms": duration_ms,  # `upstream_response_time` changes its unit on errors
    }
    return add_call(fields | names.caller([consumer]), ending, position, intake)


def _places(name: str) -> tuple[str, str]:
    return f"llm_summary.{name}", f"llm_{name}"


def _ttft_ms(record: Record) -> float | None:
    """The summary's `duration` is the time to the first token of a stream, and otherwise the whole time."""
    first_ms = number(record, "llm_summary.duration", "llm_time_to_first_token")
    if flag(record, *_places("stream")) or text(record, "request_type") == "ai_stream":
        return first_ms
    is_stated = "request_type" in record or any(dig(record, place) is not None for place in _places("stream"))
    whole_ms = number(record, "llm_summary.upstream_response_time")
    # Before 3.18 the summary has no stream flag, so a call that goes on long after its first token is taken for one.
    return first_ms if not is_stated and first_ms and whole_ms and first_ms < whole_ms * 0.9 - 50 else None
