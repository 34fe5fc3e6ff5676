"""Anomalies in business metrics, such as a rush of sign-ups, which come before the load that they bring.

Each minute is scored against River's running mean and variance before it is learned. What the same time of day
brought on earlier days is routine, however sudden, so a daily spike stops being an anomaly once it has been seen.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from foreshock.analysis.arrays import Floats
from foreshock.analysis.detectors.base import PoolView
from foreshock.analysis.online import SavedEstimator
from foreshock.schemas.windows import WINDOW_S

if TYPE_CHECKING:
    from river.stats import Var

_WARM_READINGS, _MEMORY_READINGS = 10, 60
_DAYS, _SLOTS, _SLOT_MINUTES = 8, 96, 15
_ROUTINE_MARGIN = 1.5
_NEW_NORMAL_S = 2 * 3600
_STALE_S = 3600
_OUTLIER = 4.0  # standard deviations beyond which a minute is not learned


def _variance() -> "Var":
    from river.stats import Var

    return Var()


@dataclass(frozen=True)
class Anomaly:
    metric: str
    deviations: float
    observed: float
    expected: float
    per_minute: bool


@dataclass
class _MetricHistory:
    is_count: bool
    scored_minute: int = 0
    roots: SavedEstimator = field(default_factory=SavedEstimator)  # a square root evens out the noise of counts
    # The highest and lowest minute in each quarter of an hour of the last days, by local time.
    extremes: Floats = field(default_factory=lambda: np.full((2, _DAYS, _SLOTS), np.nan))
    day: int = 0
    odd_since_minute: int | None = None
    latest: tuple[float, float, float] | None = None  # deviations, observed and expected

    def score(self, minute: int, value: float, zone: ZoneInfo) -> None:
        self.scored_minute = minute
        local = datetime.fromtimestamp(minute * 60, zone)
        slot = (local.hour * 60 + local.minute) // _SLOT_MINUTES
        self._turn_to(local.toordinal())
        root, deviations = math.copysign(math.sqrt(abs(value)), value), 0.0
        if len(self.roots.inputs) >= _WARM_READINGS:
            usual = self.roots.estimator(_variance)
            mean = float(usual.mean.get())
            spread = max(math.sqrt(max(0.0, usual.get())), 0.5 * self.is_count, 0.04 * abs(mean), 1e-9)
            deviations = abs(root - mean) / spread
            self.latest = 0.0 if self._is_routine(value, slot, root > mean) else deviations, value, mean * abs(mean)
        today = self.extremes[:, self.day % _DAYS, slot]
        today[:] = np.fmax(today[0], value), np.fmin(today[1], value)
        self._learn(root, minute, deviations > _OUTLIER)

    def _learn(self, root: float, minute: int, is_odd: bool) -> None:
        self.odd_since_minute = (self.odd_since_minute or minute) if is_odd else None
        if self.odd_since_minute is not None and (minute - self.odd_since_minute) * 60 >= _NEW_NORMAL_S:
            self.roots, self.odd_since_minute, self.latest = (
                SavedEstimator(),
                None,
                (0.0, root * abs(root), root * abs(root)),
            )
        if self.odd_since_minute is None:
            self.roots.learn(root, memory=_MEMORY_READINGS)

    def _turn_to(self, day: int) -> None:
        for passed in range(max(self.day + 1, day - _DAYS + 1), day + 1):
            self.extremes[:, passed % _DAYS] = np.nan
        self.day = max(self.day, day)

    def _is_routine(self, value: float, slot: int, is_high: bool) -> bool:
        """Routine is what two earlier days reached at about this time, or the only day there is, or this weekday."""
        near = self.extremes[0 if is_high else 1][:, np.arange(slot - 1, slot + 2) % _SLOTS]
        by_day = np.roll((np.fmax if is_high else np.fmin).reduce(near, axis=1), -(self.day + 1) % _DAYS)[:-1]
        reached = by_day * _ROUTINE_MARGIN >= value if is_high else by_day <= value * _ROUTINE_MARGIN
        return bool(reached[0] or reached.sum() >= min(2, max(1, np.count_nonzero(by_day == by_day))))


@dataclass
class BusinessDetector:
    metrics: dict[str, _MetricHistory] = field(default_factory=dict)

    def step(self, view: PoolView) -> Anomaly | None:
        """The metric that is furthest from usual."""
        for name, is_count, minute, value in view.new_business:
            if name not in self.metrics:
                self.metrics[name] = _MetricHistory(is_count)
            self.metrics[name].score(minute, value, ZoneInfo(view.pool.time_zone))
        found = [
            Anomaly(name, *metric.latest, per_minute=metric.is_count)
            for name, metric in self.metrics.items()
            if metric.latest is not None and (view.due + 1) * WINDOW_S - metric.scored_minute * 60 <= _STALE_S
        ]
        return max(found, key=lambda anomaly: anomaly.deviations, default=None)
