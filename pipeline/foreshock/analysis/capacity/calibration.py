"""How far the pool's true limit may lie from the model's: a posterior over one factor on its costs.

The prior holds the curve's own error, and is wide on one side where a hard limit may be hidden. A pool that keeps its
objectives at some load rules out the factors that would put it over its limit; one that keeps missing them rules out
those that would not. Each kind of evidence is capped. So where they contradict each other, as when something other than
load has made a pool slow, the prior decides.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foreshock.analysis.arrays import Floats

_LOGS: Floats = np.linspace(-3, 3, 241)  # of the factors tried
_EVIDENCE_MAX = 12.0  # in log odds; enough to overrule the prior anywhere among them
_BLUR = 0.04  # near the limit, chance decides whether a minute keeps the objective
_CALM_S = 180  # for a unit of evidence: the minutes of a calm stretch are much alike
_SATURATED_S, _MISSING_S = 120, 300  # to replace what earlier misses showed
_HALF_LIFE_S = 7 * 86_400
_KEPT_AT_RELEASE = 0.25


class Correction(NamedTuple):
    """Factors on the model's costs: the 5th, 50th and 95th percentile."""

    low: float
    middle: float
    high: float
    is_measured: bool  # the pool has been seen at its limit


@dataclass
class Calibration:
    # Log odds against each factor.
    calm: Floats = field(default_factory=lambda: np.zeros(len(_LOGS)))
    missed: Floats = field(default_factory=lambda: np.zeros(len(_LOGS)))

    def pass_time(self, seconds: float) -> None:
        kept = 0.5 ** (seconds / _HALF_LIFE_S)
        self.calm, self.missed = self.calm * kept, self.missed * kept

    def saw_calm(self, served: float, seconds: float) -> None:
        """`served` is the model's load for the work that was done."""
        surprise = np.logaddexp(0, _log_load(served) / _BLUR)  # minus the logarithm of the chance of calm
        self.calm = np.minimum(_EVIDENCE_MAX, self.calm + surprise * seconds / _CALM_S)

    def saw_misses(self, served: float, usable: float, is_saturated: bool, seconds: float) -> None:
        """The work done was past the limit that keeps the objectives, and within the hard ceiling above that."""
        against = _EVIDENCE_MAX * (1 - _is_over(served) * (1 - _is_over(served * usable)))
        share = min(1.0, seconds / (_SATURATED_S if is_saturated else _MISSING_S))
        self.missed = self.missed + share * (against - against.min() - self.missed)

    def saw_limit(self, load: float) -> None:
        """A load test found the limit where the model has this load."""
        self.calm, self.missed = np.zeros(len(_LOGS)), np.minimum(_EVIDENCE_MAX, (_log_load(load) / _BLUR) ** 2 / 2)

    def weaken(self) -> None:
        self.calm, self.missed = self.calm * _KEPT_AT_RELEASE, self.missed * _KEPT_AT_RELEASE

    def correction(self, error: float, hidden_error: float) -> Correction:
        """The errors are those of the prior's logarithm. A hidden limit can only add to the costs."""
        scale = np.where(_LOGS > 0, math.hypot(error, hidden_error), error)
        scale[len(_LOGS) // 2] = 2 / (1 / scale[0] + 1 / scale[-1])
        # Student's t with four degrees of freedom, since a model that is wrong is often very wrong.
        chances = (1 + (_LOGS / scale) ** 2 / 4) ** -2.5 / scale * np.exp(-self.calm - self.missed)
        below = (chances.cumsum() - chances / 2) / chances.sum()
        low, middle, high = np.interp([0.05, 0.5, 0.95], below, _LOGS).tolist()
        ruled_out = self.missed.max() - float(np.interp(middle, _LOGS, self.missed + self.calm))
        return Correction(math.exp(low), math.exp(middle), math.exp(high), bool(ruled_out > _EVIDENCE_MAX / 3))


def _log_load(load: float) -> Floats:
    return _LOGS + math.log(max(load, 1e-9))


def _is_over(load: float) -> Floats:
    """For each factor, the chance that a pool at this load of the model's misses its objectives."""
    chances: Floats = (1 + np.tanh(_log_load(load) / (2 * _BLUR))) / 2
    return chances
