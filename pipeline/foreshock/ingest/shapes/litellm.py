"""Records of LiteLLM's `generic_api` logger, and what its spans share with them."""

import re
from typing import Any

from foreshock.ingest.intake import Intake
from foreshock.ingest.names import NameMapper
from foreshock.ingest.records import Record
from foreshock.ingest.shapes.calls import (
    CACHE_HIT,
    NOT_A_CALL,
    RETRY_HEADER,
    Ending,
    add_call,
    attempt_after,
    dig,
    ending_of,
    flag,
    host_and_port,
    milliseconds,
    number,
    text,
)
from foreshock.schemas.events import DEFAULT_POOL

HOOK_REJECTION = "ForeshockRejection"  # what Foreshock's own hook raises
_RETRY_PLACES = [f"metadata.{at}.{RETRY_HEADER}" for at in ("requester_custom_headers", "requester_metadata.headers")]
_MODEL_CALLS = re.compile(
    r"completion|embedding|messages|^a?responses$|/responses$|generate_content|rerank"
    r"|image_(generation|edit)|transcription|speech|moderation|realtime"
)


def recognises(record: Record) -> bool:
    return "startTime" in record and "endTime" in record


def translate(record: Record, position: int, intake: Intake, names: NameMapper, source: str) -> None:
    if flag(record, "cache_hit"):
        return intake.skip(CACHE_HIT)
    if not is_model_call(text(record, "call_type"), number(record, "prompt_tokens")):
        return intake.skip(NOT_A_CALL)
    start_s, first_s, end_s = (number(record, key) for key in ("startTime", "completionStartTime", "endTime"))
    if start_s is None or end_s is None:
        return intake.reject("startTime and endTime: are required, as Unix seconds", position)
    error, failed = text(record, "error_information.error_class"), text(record, "status") == "failure"
    group, was_routed = text(record, "model_group"), text(record, "api_base") is not None
    ending = ending_for(number(record, "error_information.error_code"), error, failed, group, was_routed)
    is_streamed = flag(record, "stream", "model_parameters.stream")
    fields = identify(record, names) | {
        "time": end_s,
        "source": source,
        "id": text(record, "id", "litellm_call_id"),
        "call_id": attempt_id(text(record, "litellm_call_id"), text(record, "id"), group, error, failed),
        "model": group or text(record, "model"),
        "attempt": attempt_after(number(record, *_RETRY_PLACES)),
        "input_tokens": number(record, "prompt_tokens"),
        "cached_tokens": number(record, "metadata.usage_object.prompt_tokens_details.cached_tokens"),
        "output_tokens": number(record, "completion_tokens"),
        "ttft_ms": milliseconds(first_s - start_s) if is_streamed and first_s and start_s < first_s < end_s else None,
        "duration_ms": milliseconds(end_s - start_s),
        "cost_usd": number(record, "response_cost"),
    }
    return add_call(fields, ending, position, intake)


def identify(record: Record, names: NameMapper) -> dict[str, Any]:
    """The pool, and the tenant, plan and lane where they are known."""
    group, model, metadata = text(record, "model_group"), text(record, "model"), dig(record, "metadata")
    pool = pool_for(names, group, model, {"upstream": host_and_port(text(record, "api_base"))})
    teams = [text(metadata, f"user_api_key_team_{key}") for key in ("alias", "id")]
    keys = [text(metadata, f"user_api_key_{key}") for key in ("alias", "hash")]
    stated = {field: text(metadata, f"user_api_key_auth_metadata.{field}") for field in ("tenant", "plan", "lane")}
    stated["tenant"] = stated["tenant"] or teams[0] or teams[1] or keys[0]
    return {"pool": pool} | {field: value for field, value in stated.items() if value} | names.caller(teams, keys)


def pool_for(names: NameMapper, group: str | None, model: str | None, labels: dict[str, Any]) -> str:
    """`group` is the name in the proxy's model list, and `model` the backend's name behind a provider's prefix."""
    served = model and model.partition("/")[2]
    return names.pool(group, model, served, labels=labels) or group or model or DEFAULT_POOL


def is_model_call(call_type: str | None, input_tokens: float | None) -> bool:
    """LiteLLM also logs calls for files, batches, tools and the like."""
    if call_type and re.search("pass_?through", call_type):
        return bool(input_tokens)
    return call_type is None or bool(_MODEL_CALLS.search(call_type))


def ending_for(code: float | None, error: str | None, failed: bool, group: str | None, was_routed: bool) -> Ending:
    if error == HOOK_REJECTION:
        return "rejected"
    if not failed:
        return "cancelled" if code == 499 else "ok"
    if not (group or was_routed):
        return "client_error"
    if was_routed and code in (401, 403, 404):  # the backend refused the proxy's key or model name, not the client's
        return "error"
    return ending_of(code, error or "failure")


def attempt_id(
    call_id: str | None, response_id: str | None, group: str | None, error: str | None, failed: bool
) -> str | None:
    """The same in the log record and in the span of one attempt, and different for the attempts of a fallback."""
    if call_id is None or error == HOOK_REJECTION:
        return call_id
    return f"{call_id}/failed/{group or ''}" if failed else f"{call_id}/{response_id or call_id}"
