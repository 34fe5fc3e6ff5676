"""Chooses the next rate: up by half until the objective breaks, then halving the gap. Pure."""

import math
from dataclasses import dataclass, field

from foreshock.schemas.plans.load_test import LoadStep

_GROWTH = 1.5
_CLOSE_ENOUGH = 1.12
_UNSOUND_IN_A_ROW = 5
_LOWEST_SHARE = 1 / 8
STEPS_MAX = 100


@dataclass
class Ramp:
    start_rps: float
    max_rps: float
    steps: list[LoadStep] = field(default_factory=list)

    @property
    def held_rps(self) -> float | None:
        return max((step.requests_per_s for step in self.steps if step.verdict == "held"), default=None)

    @property
    def broke_rps(self) -> float | None:
        return min((step.requests_per_s for step in self.steps if step.verdict == "broke"), default=None)

    @property
    def limit_rps(self) -> float | None:
        """Midway between the highest rate that held and the lowest that broke."""
        return self.held_rps and self.broke_rps and math.sqrt(self.held_rps * self.broke_rps)

    @property
    def sender_is_too_slow(self) -> bool:
        return [step.verdict for step in self.steps[-_UNSOUND_IN_A_ROW:]] == ["unsound"] * _UNSOUND_IN_A_ROW

    def next_rps(self) -> float | None:
        """None when the ramp is over. An unsound step leaves the bounds as they are, so its rate is repeated."""
        held, broke = self.held_rps, self.broke_rps
        if self.sender_is_too_slow or len(self.steps) >= STEPS_MAX:
            return None
        if held and broke:
            return self.limit_rps if broke / held > _CLOSE_ENOUGH else None
        if broke:
            return broke / 2 if broke > self.start_rps * _LOWEST_SHARE else None
        if held:
            return min(held * _GROWTH, self.max_rps) if held < self.max_rps else None
        return self.start_rps
