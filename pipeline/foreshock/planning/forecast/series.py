"""Past demand by the hour, and the wall clock on which its patterns repeat."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from foreshock.planning.forecast.models import Floats
from foreshock.schemas.plans.forecast import Metric

HOUR_S, DAY_S = 3600, 86_400
WEEKS_READ = 58  # a year and more, so that last year's event can tell what this year's will do
LAST_MINUTES_S = 900
_LEAST_COVERED_S = 300


@dataclass(frozen=True)
class RecentRate:
    """The last minutes, which an hourly series would show late and diluted."""

    time_s: float
    """The middle of those minutes."""
    per_hour: dict[Metric, float]


@dataclass(frozen=True)
class Demand:
    start_s: float
    totals: dict[Metric, Floats]
    """For each whole hour from `start_s`. NaN is unknown."""
    until_s: float
    """Where the data ends, which may be inside the hour after `totals`."""
    latest: RecentRate | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def hours(self) -> int:
        return len(next(iter(self.totals.values())))

    @property
    def end_s(self) -> float:
        return self.start_s + self.hours * HOUR_S

    @property
    def times_s(self) -> Floats:
        return self.start_s + np.arange(self.hours, dtype=np.float64) * HOUR_S


def by_hour(starts_s: Floats, lengths_s: Floats, totals: dict[Metric, Floats]) -> Demand:
    """Hourly demand from totals over sorted, disjoint intervals of any length. A partly covered hour is scaled up."""
    until_s, is_fine = float(starts_s[-1] + lengths_s[-1]), lengths_s[-1] < HOUR_S
    phase_s = 0.0 if is_fine else until_s % HOUR_S
    first, last = (math.floor((time_s - phase_s) / HOUR_S) for time_s in (starts_s[0], until_s))
    edges_s = np.arange(first, last + 1, dtype=np.float64) * HOUR_S + phase_s

    def per_hour(values: Floats, between_s: Floats) -> Floats:
        known = ~np.isnan(values)
        total, covered_s = (
            _share_out(starts_s, lengths_s, np.where(known, v, 0), between_s) for v in (values, lengths_s)
        )
        rates: Floats = (
            total * HOUR_S / np.where(covered_s >= min(_LEAST_COVERED_S, lengths_s.min()), covered_s, np.nan)
        )
        return rates

    latest = None
    if is_fine:
        span_s = max(LAST_MINUTES_S, float(lengths_s[-1]))
        rates = {name: float(per_hour(each, np.array([until_s - span_s, until_s]))[0]) for name, each in totals.items()}
        latest = RecentRate(until_s - span_s / 2, {name: rate for name, rate in rates.items() if not math.isnan(rate)})
    return Demand(float(edges_s[0]), {name: per_hour(each, edges_s) for name, each in totals.items()}, until_s, latest)


def wall_hours(times_s: Floats, zone: str) -> NDArray[np.int64]:
    """Hours since 1970 as the zone's clocks count them: one is skipped in spring and one comes twice in autumn."""
    place = ZoneInfo(zone)
    offsets = (datetime.fromtimestamp(time_s, place).utcoffset() for time_s in times_s)
    return ((times_s + [offset.total_seconds() if offset else 0 for offset in offsets]) // HOUR_S).astype(np.int64)


def on_wall_clock(values: Floats, hours: NDArray[np.int64]) -> Floats:
    """One value for each wall-clock hour from the first to the last, so that 09:00 stays 24 steps from 09:00."""
    known, places = ~np.isnan(values), hours - hours.min()
    counts = np.bincount(places, known)
    means: Floats = np.bincount(places, np.where(known, values, 0)) / np.where(counts, counts, np.nan)
    return means


def _share_out(starts_s: Floats, lengths_s: Floats, amounts: Floats, edges_s: Floats) -> Floats:
    """How much falls between each pair of edges, if each amount is spread evenly over its interval."""
    sums = np.cumsum(amounts)
    corners_s, so_far = np.column_stack([starts_s, starts_s + lengths_s]), np.column_stack([sums - amounts, sums])
    between: Floats = np.maximum(np.diff(np.interp(edges_s, corners_s.ravel(), so_far.ravel())), 0)
    return between
