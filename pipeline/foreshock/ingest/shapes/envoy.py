"""Access logs of Envoy AI Gateway, with the keys of its documentation, old and new, and of our own snippet."""

from foreshock.ingest.intake import Intake
from foreshock.ingest.names import NameMapper
from foreshock.ingest.records import Record
from foreshock.ingest.shapes.calls import (
    NOT_A_CALL,
    RETRY_HEADER,
    Ending,
    add_call,
    attempt_after,
    end_time_s,
    ending_of,
    number,
    text,
)
from foreshock.schemas.fields import epoch_s

_MODEL_KEYS = (
    "gen_ai.request.model",
    "genai_model_name",
    "gen_ai.request.model_override",
    "genai_model_name_override",
    "gen_ai.response.model",
)
_LABEL_KEYS = {
    "upstream": ["upstream_host"],
    "route": ["route_name"],
    "service": ["gen_ai.provider.name", "genai_backend_name"],
}
# A stream that breaks has already sent its 200, so only the response flags show the failure.
_BY_FLAG: dict[str, Ending] = {
    **dict.fromkeys(["DC", "DR"], "cancelled"),
    **dict.fromkeys(["UT", "SI", "UMSDR", "DT"], "timeout"),
    **dict.fromkeys(["UO", "RL", "OM", "DO"], "rejected"),
    **dict.fromkeys(["UC", "UR", "UPE", "LR"], "error"),
}


def recognises(record: Record) -> bool:
    return "start_time" in record and any(key in record for key in ("response_code", *_MODEL_KEYS))


def translate(record: Record, position: int, intake: Intake, names: NameMapper, source: str) -> None:
    models = [text(record, key) for key in _MODEL_KEYS]
    input_tokens = number(record, "gen_ai.usage.input_tokens", "genai_tokens_input", "llm_input_token")
    if not any(models) and input_tokens is None:
        return intake.skip(NOT_A_CALL)
    try:
        start_s = epoch_s(record.get("start_time"))
    except (ValueError, OverflowError):
        start_s = None
    if not isinstance(start_s, float):
        return intake.reject("start_time: is required, as RFC 3339", position)
    duration_ms, tenant = number(record, "duration"), text(record, "tenant")
    fields = {
        "time": end_time_s(start_s, duration_ms),
        "source": source,
        "id": text(record, "x-request-id"),
        "pool": names.pool(*models, labels={label: text(record, *keys) for label, keys in _LABEL_KEYS.items()}),
        "model": next(filter(None, models), None),
        "tenant": tenant,
        "attempt": attempt_after(number(record, RETRY_HEADER)),
        "input_tokens": input_tokens,
        "cached_tokens": number(record, "gen_ai.usage.cache_read.input_tokens", "llm_cached_input_token"),
        "output_tokens": number(record, "gen_ai.usage.output_tokens", "genai_tokens_output", "llm_output_token"),
        "ttft_ms": number(record, "token_latency_ttft"),
        "duration_ms": duration_ms,
    }
    flags = (text(record, "response_flags") or "").split(",")
    ending = next((_BY_FLAG[each] for each in flags if each in _BY_FLAG), ending_of(number(record, "response_code")))
    return add_call(fields | names.caller([tenant]), ending, position, intake)
