"""How close to each ceiling a pool can run before its objectives break by chance queues."""

import math

import numpy as np

from foreshock.analysis.arrays import Floats
from foreshock.analysis.capacity.costs import hard_costs, work_of
from foreshock.analysis.windows.lengths import LENGTHS
from foreshock.schemas.assessment import Ceiling, Engine, Mix

_LOADS: Floats = np.linspace(0.15, 0.97, 40)  # the shares of a ceiling that may turn out usable
_TIMES: Floats = np.geomspace(0.1, 60, 24)  # in units of a typical prefill
MISSES_ON_AVERAGE = 0.03  # misses come in bunches, so single minutes pass the allowance before the mean does
_MISSES_AVOIDABLE = 0.01  # allowed beyond those of an idle replica, if long prompts use up the allowance by themselves
_DECODE_USABLE = 0.85  # throughput levels off about here, with tokens seven times slower than idle


class PrefillQueue:
    """Routers do not know how long a prompt will take, so each replica has a prefill queue of its own."""

    def __init__(self, prompts: Floats, mean_s: float) -> None:
        """`prompts` counts recent ones in the bins of LENGTHS."""
        used = np.flatnonzero(prompts > 1e-6 * prompts.sum())
        self._shares = prompts[used] / prompts[used].sum()
        self._own_s = LENGTHS[used] * mean_s / (self._shares @ LENGTHS[used])
        self._burstiness_s = float(self._shares @ self._own_s**2) / mean_s

    @property
    def quickest_s(self) -> float:
        return float(self._own_s[self._shares.cumsum().searchsorted(0.01)])

    def tail_s(self, busy: float) -> float:
        """The time that only the allowance of prompts passes."""
        times_s = self._burstiness_s * _TIMES
        late = self._late(np.array([min(max(busy, 1e-3), _LOADS[-1])]), times_s)
        return float(np.interp(-MISSES_ON_AVERAGE, -late, times_s))

    def usable(self, objective_s: float) -> float:
        return _limit(self._late(_LOADS, np.array([objective_s])), float(self._shares @ (self._own_s >= objective_s)))

    def _late(self, loads: Floats, times_s: Floats) -> Floats:
        """The share of prompts that are not done in time, for many loads or for many times."""
        slack_s, decay = times_s[:, None] - self._own_s, _wait_decay_per_s(loads, self._burstiness_s)[:, None]
        late: Floats = np.where(slack_s > 0, loads[:, None] * np.exp(-decay * slack_s.clip(0)), 1.0) @ self._shares
        return late


def usable_shares(
    engine: Engine, mix: Mix, replicas: float, objective_s: float, burstiness: float, split: bool
) -> dict[Ceiling, float]:
    """For each ceiling but prefill, the share of it at which too many requests wait for over `objective_s`.

    `replicas` is how many share a queue.
    """
    costs_s = {ceiling: float(row @ work_of(mix)) for ceiling, row in hard_costs(engine, split).items()}
    token_s, prefill_s = (engine.token_ms or 0) / 1000, costs_s.get("prefill", 0.0)
    shares: dict[Ceiling, float] = {"decode": _DECODE_USABLE, "tpot": 1.0, "duration": 1.0}
    for ceiling in ("kv", "slots"):
        if ceiling in costs_s and (holding_s := costs_s[ceiling] - costs_s["decode"]) > 0:
            places = replicas * mix.output_tokens * token_s / holding_s
            free = 1 - _LOADS * (1 - holding_s / costs_s[ceiling])  # the share of time not spent on variable work
            waits = _chance_of_waiting((1 - _LOADS) * np.sqrt(2 * places / (burstiness * free)))
            decay = _wait_decay_per_s(_LOADS, burstiness * costs_s[ceiling] / replicas)
            shares[ceiling] = _limit(waits * np.exp(-decay * max(0.0, objective_s - token_s - 2 * prefill_s)))
    return {ceiling: shares[ceiling] for ceiling in costs_s if ceiling in shares}


def _limit(missed: Floats, unavoidable: float = 0.0) -> float:
    allowed = max(MISSES_ON_AVERAGE, unavoidable + _MISSES_AVOIDABLE)
    return float(np.interp(math.log(allowed), np.log(missed + 1e-12), _LOADS))


def _wait_decay_per_s(loads: Floats, burstiness_s: float) -> Floats:
    """In heavy traffic, waits are exponential (Kingman). `burstiness_s` is arriving work's variance over its mean."""
    return 2 * (1 - loads) / (loads * burstiness_s)


def _chance_of_waiting(spare: Floats) -> Floats:
    """Halfin and Whitt's limit for many servers, given the free places in standard deviations of those in use."""
    spare = np.minimum(spare, 8.0)
    below = 1 / (1 + np.exp(-1.702 * spare))  # the normal distribution, to within 0.01
    chances: Floats = 1 / (1 + spare * below * math.sqrt(2 * math.pi) * np.exp(spare**2 / 2))
    return chances
