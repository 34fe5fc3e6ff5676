"""What a request costs a replica, against each ceiling.

A decoding step takes a fixed time, plus time for each token held in the KV cache, plus any prefill that shares it.
Call the share of time spent on the two variable parts `busy`; the time per token is then `token_ms / (1 - busy)`.
By Little's law the slots or memory held grow with demand and with that time, and they run out when

    busy + (the share that would be held if tokens came at the idle pace) = 1.

Both terms are proportional to demand, so each ceiling is a fixed cost for each request, in replica-seconds. Chance
queues break the objective somewhat below each ceiling; `usable` works out where.
"""

from typing import get_args

import numpy as np

from foreshock.analysis.arrays import Floats
from foreshock.schemas.assessment import Ceiling, Engine, Mix

CEILINGS: tuple[Ceiling, ...] = get_args(Ceiling)[:4]
USABLE_DEFAULT = 0.9


def work_of(mix: Mix) -> Floats:
    """Tokens prefilled, tokens decoded, and context tokens summed over decoding steps."""
    held = mix.output_tokens * (mix.input_tokens + mix.output_tokens / 2) * mix.skew
    return np.array([max(0.0, mix.input_tokens - mix.cached_tokens), mix.output_tokens, held])


def unit_costs(engine: Engine, split: bool = False) -> Floats:
    """Replica-seconds for one unit of each kind of work (columns) against each hard ceiling (rows); 0 if unknown.

    With `split`, prefill runs on replicas of its own and does not slow decoding.
    """
    token_s, prefill_s, context_s = (
        (ms or 0.0) / 1000 for ms in (engine.token_ms, engine.prefill_ms_per_token, engine.context_ms_per_token)
    )
    shared_s = 0.0 if split else prefill_s
    unknown = [0.0, 0.0, 0.0]
    rows: dict[Ceiling, list[float]] = {
        "kv": [shared_s, 0.0, context_s + token_s / engine.kv_tokens] if engine.kv_tokens and token_s else unknown,
        "slots": [shared_s, token_s / engine.max_running, context_s] if engine.max_running and token_s else unknown,
        "prefill": [prefill_s, 0.0, 0.0],
        "decode": [shared_s, 0.0, context_s] if context_s else unknown,
    }
    return np.array([rows[ceiling] for ceiling in CEILINGS])


def usable_costs(engine: Engine, split: bool = False) -> Floats:
    """As `unit_costs`, against the usable part of each ceiling."""
    return unit_costs(engine, split) / [[engine.usable.get(ceiling, USABLE_DEFAULT)] for ceiling in CEILINGS]


def sustainable_rps(engine: Engine, mix: Mix) -> dict[Ceiling, float]:
    """The requests a second that one replica can take against each ceiling that is known. The lowest binds."""
    costs_s = (usable_costs(engine) @ work_of(mix)).tolist()
    return {ceiling: 1 / cost_s for ceiling, cost_s in zip(CEILINGS, costs_s, strict=True) if cost_s > 0}


def busy_costs(engine: Engine) -> Floats:
    """Replica-seconds for a request, a token prefilled, a token decoded, and a token held for one decoding step."""
    costs_ms = engine.request_ms, engine.prefill_ms_per_token, engine.output_ms_per_token, engine.context_ms_per_token
    return np.array([(ms or 0.0) / 1000 for ms in costs_ms])
