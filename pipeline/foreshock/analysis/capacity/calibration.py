"""Corrects the model by what the pool has been seen to do at its limit.

A calm pool is not assessed at every window, so each method is told how many `windows` have passed.
"""

from dataclasses import dataclass, field

import numpy as np

from foreshock.analysis.arrays import DecayingSum
from foreshock.analysis.service_level import ServiceLevel
from foreshock.schemas.windows import WINDOW_S

PROVEN_MOST = 0.9  # the highest load that is believed of a pool that carries it calmly
_RISE = 1.07
_PACE = 0.12  # the share of an error that one step corrects
_KNEE_AFTER_S = 110  # longer than a burst lasts
_KNEE_LOAD_MIN = 0.6  # below this, load is not the reason for a breach
_IMPOSSIBLE, _REFUTED_S = 1.2, 1200
_CALM_S = 60
_CALM_MOST = 0.93  # of a hard ceiling; no pool stays calm above this


@dataclass
class Calibration:
    ceiling: float = 1.0  # true costs over the model's, as saturation or a load test has shown
    knee: float = 1.0  # a further factor, for a pool that missed its objective before it was saturated
    is_done: bool = False
    refuted_s: float = 0.0  # the pool did what the model says it cannot, so its answer is withheld this much longer
    unexplained_s: float = 0.0  # for how long users have suffered at a load that the model says is bearable
    calm_load: DecayingSum = field(default_factory=DecayingSum)
    calm_served: DecayingSum = field(default_factory=DecayingSum)

    @property
    def factor(self) -> float:
        return self.ceiling * self.knee

    def learn_ceiling(self, served: float, service: ServiceLevel, windows: int) -> None:
        """`served` is the share of its hard ceiling that the model says the pool has lately served."""
        if served <= 0:
            return
        self.refuted_s = max(0.0, self.refuted_s - windows * WINDOW_S)
        if service.saturated:  # it serves exactly its ceiling
            self.ceiling *= (served * self.ceiling) ** -(1.0 if self.refuted_s else _PACE)
            self.is_done, self.refuted_s = True, 0.0
        elif served * self.ceiling > _IMPOSSIBLE and not service.breached_s:
            self.ceiling, self.is_done, self.refuted_s = 1.0, False, _REFUTED_S
        elif served * self.ceiling > 1:
            self.ceiling *= (served * self.ceiling) ** -(1 - (1 - _PACE) ** windows)
        if service.calm_s >= _CALM_S:
            self.calm_served.add(np.array([served]), half_life_s=1200, windows=windows)
            usual = float(self.calm_served.sums[0]) / self.calm_served.weight
            # It saturated on work that it usually takes in its stride, so that was a passing fault and not its ceiling.
            if self.is_done and usual * self.ceiling > _CALM_MOST:
                self.ceiling, self.knee, self.is_done = 1.0, 1.0, False

    def is_proven(self, load: float, service: ServiceLevel, windows: int) -> bool:
        """Whether this is no more than the pool has long carried without trouble."""
        if service.breached_s or service.rejected_share or service.frozen_s:
            return False
        self.calm_load.add(np.array([load]), half_life_s=3 * 3600, windows=windows)
        return service.all_served and load <= _RISE * float(self.calm_load.sums[0]) / self.calm_load.weight

    def learn_knee(self, load: float, service: ServiceLevel, windows: int) -> None:
        """A busy pool that keeps missing its objective is at its limit, whatever the model says; a calm one is not."""
        # Timed apart from the breach, whose last minute, with new replicas draining its queue, is also below the limit.
        is_unexplained = service.suffering and not service.saturated and load < 1
        self.unexplained_s = self.unexplained_s + windows * WINDOW_S if is_unexplained else 0.0
        if service.saturated:  # the ceiling itself is being measured
            self.knee = max(1.0, self.knee * 0.9)
        elif service.calm_s >= _CALM_S:
            if load > (0.9 if service.calm_s < 300 else 0.7):
                self.knee = max(1.0, self.knee * 0.98**windows)
        elif (
            min(self.unexplained_s, service.breached_s) >= _KNEE_AFTER_S
            and load >= _KNEE_LOAD_MIN
            and not service.hot_queue
        ):
            self.knee = min(1 / _KNEE_LOAD_MIN, self.knee * load**-_PACE)
