"""The trend of weekly peaks. Theil-Sen slopes, since one viral week must not set the budget for a quarter."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foreshock.planning.forecast.models import WEEK, Floats, folded

LEAST_WEEKS, MOST_WEEKS = 4, 26
OUTLOOK_WEEKS, RUNS_OUT_WITHIN_WEEKS = 90 / 7, 104
_CONFIDENCE = 0.9


@dataclass(frozen=True)
class PeakTrend:
    """A line through the peaks or, if `compound`, through their logarithms. Week 0 is where the history ends."""

    weeks: int
    level: float
    slope: float
    """0 where the trend is not statistically significant."""
    slope_range: tuple[float, float]
    compound: bool = False

    @property
    def shape(self) -> Literal["flat", "linear", "compound"]:
        return "flat" if not self.slope else "compound" if self.compound else "linear"

    def peak_in(self, weeks: float) -> float:
        along = self.level + self.slope * weeks
        return math.exp(min(along, 50)) if self.compound else max(along, 0.0)

    def range_in(self, weeks: float) -> tuple[float, float]:
        low, high = (replace(self, slope=slope).peak_in(weeks) for slope in self.slope_range)
        return low, high

    def weeks_until(self, peak: float) -> float:
        if self.peak_in(0) > peak:
            return 0.0
        return ((math.log(peak) if self.compound else peak) - self.level) / self.slope if self.slope > 0 else math.inf


def weekly_trend(hourly: Floats) -> PeakTrend | None:
    """None with fewer than four weeks that are at least half known."""
    weeks = folded(hourly, WEEK)[-MOST_WEEKS:]
    kept = np.flatnonzero((~np.isnan(weeks)).mean(axis=1) >= 0.5)
    if len(kept) < LEAST_WEEKS:
        return None
    peaks = np.nanmax(weeks[kept], axis=1)
    when = kept - len(weeks) + np.nanargmax(weeks[kept], axis=1) / WEEK
    linear = _line(when, peaks)
    if linear.slope <= 0 or peaks.min() <= 0:
        return linear
    compound = replace(_line(when, np.log(peaks)), compound=True)
    misses = [np.abs([trend.peak_in(week) for week in when] - peaks).mean() for trend in (linear, compound)]
    # Compound growth extrapolates far higher, so it must fit clearly better.
    return compound if misses[1] < 0.7 * misses[0] else linear


def _line(when: Floats, peaks: Floats) -> PeakTrend:
    from scipy.stats import theilslopes

    slope, _, low, high = map(float, np.nan_to_num(theilslopes(peaks, when, alpha=_CONFIDENCE)))
    slope = 0.0 if low <= 0 <= high else slope
    return PeakTrend(len(peaks), float(np.median(peaks - slope * when)), slope, (low, high))
