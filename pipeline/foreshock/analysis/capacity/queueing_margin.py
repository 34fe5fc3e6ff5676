"""How close to each ceiling a pool can run. Small pools and bursty traffic queue by chance well before it."""

import math

import numpy as np

from foreshock.analysis.arrays import Floats
from foreshock.analysis.capacity.costs import CEILINGS, unit_costs, work_of
from foreshock.analysis.windows.lengths import LENGTHS
from foreshock.schemas.assessment import Ceiling, Engine, Mix

_USABLE_MIN, _USABLE_MAX = 0.3, 0.97
_MISSES_ON_AVERAGE = 0.03  # misses come in bunches, so single minutes pass the allowance before the mean does
_LOADS: Floats = np.linspace(_USABLE_MIN, _USABLE_MAX, 32)


def usable_shares(
    engine: Engine,
    mix: Mix,
    prompts: Floats,
    replicas: dict[Ceiling, int],
    objective_s: float,
    burstiness: float,
    split: bool,
) -> dict[Ceiling, float]:
    """For each ceiling, the share of it at which the objective's allowance of slow first tokens is used up.

    `prompts` counts recent prompts in the bins of LENGTHS. `burstiness` is the variance of arriving work, in units of
    equal requests arriving at random.
    """
    costs_s = dict(zip(CEILINGS, (unit_costs(engine, split) @ work_of(mix)).tolist(), strict=True))
    token_s, prefill_s = (engine.token_ms or 0) / 1000, costs_s["prefill"]
    shares: dict[Ceiling, float] = {}
    if prefill_s and prompts.any():
        # Routers do not know how long a prompt will take, so each replica has a prefill queue of its own.
        used = np.flatnonzero(prompts > 1e-6)
        counts, own_s = prompts[used], LENGTHS[used] * prefill_s / mix.input_tokens
        decay = _wait_decay_per_s(float(counts @ own_s**2 / (counts @ own_s)))
        slack_s = objective_s - token_s - own_s
        waits = np.where(slack_s > 0, _LOADS[:, None] * np.exp(-np.outer(decay, slack_s.clip(0))), 1.0)
        missed = waits @ counts / counts.sum()
        shares["prefill"] = _limit(missed)
    for ceiling in ("kv", "slots"):
        if (cost_s := costs_s[ceiling]) and (holding_s := cost_s - costs_s["decode"]) > 0:
            places = replicas[ceiling] * mix.output_tokens * token_s / holding_s
            free = 1 - _LOADS * (1 - holding_s / cost_s)  # the share of time not spent on variable work
            waits = _chance_of_waiting((1 - _LOADS) * np.sqrt(2 * places / (burstiness * free)))
            decay = _wait_decay_per_s(burstiness * cost_s / replicas[ceiling])
            shares[ceiling] = _limit(waits * np.exp(-decay * max(0.0, objective_s - token_s - 2 * prefill_s)))
    return shares


def _limit(missed: Floats) -> float:
    return float(np.interp(math.log(_MISSES_ON_AVERAGE), np.log(missed + 1e-12), _LOADS))


def _wait_decay_per_s(burstiness_s: float) -> Floats:
    """In heavy traffic, waits are exponential (Kingman). `burstiness_s` is arriving work's variance over its mean."""
    return 2 * (1 - _LOADS) / (_LOADS * burstiness_s)


def _chance_of_waiting(spare: Floats) -> Floats:
    """Halfin and Whitt's limit for many servers, given the free places in standard deviations of those in use."""
    spare = np.minimum(spare, 8.0)
    below = 1 / (1 + np.exp(-1.702 * spare))  # the normal distribution, to within 0.01
    chances: Floats = 1 / (1 + spare * below * math.sqrt(2 * math.pi) * np.exp(spare**2 / 2))
    return chances
