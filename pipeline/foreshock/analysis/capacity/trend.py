"""Where demand is, and where it is heading.

Demand is modelled as a line, plus a slow wander that comes and goes, plus the noise of single requests. On top of
that there may have been one change in the last half hour: a ramp that began or ended, or a step. Every such
explanation is weighed by how well it fits, and their forecasts are averaged. So a step is not extended as if it were
a ramp, a quiet pool is believed sooner than a noisy one, and the answer comes with its uncertainty. If one change
cannot explain the half hour, only a shorter stretch is used.

For a given noise level each explanation is a fixed linear filter, so a whole fit is one matrix product.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from foreshock.analysis.arrays import MINUTE, Floats, Ints
from foreshock.analysis.windows.series import LENGTH

# Priors, as shares of the present level.
_WANDER, _WANDER_MINUTES = 0.045, 5
_DRIFT_PER_MINUTE = 0.005
_RAMPS = ((0.03, 2.0), (0.15, 0.2))  # the usual size (for a ramp, a minute), and how many an hour
_STEP = (0.5, 0.25)

BURST_WINDOWS = 3  # a spike no longer than this is clipped, not followed
_NOISE_MIN, _NOISE_MAX, _NOISE_GRADE = 0.04, 4.0, 1.25
_REACH = 2.0  # standard deviations
_SPAN = 2 * BURST_WINDOWS + 1
_NEIGHBOURS = (np.arange(LENGTH) - BURST_WINDOWS).clip(0, LENGTH - _SPAN)[:, None] + np.arange(_SPAN)
_SPANS_MINUTES = (30, 16, 8, 4, 2)
_MISFIT_MAX = 3.0  # times what chance would leave

_MINUTES = (np.arange(LENGTH) - LENGTH + 0.5) / MINUTE  # of each window, up to 0 for now
_AGES = np.unique(np.rint(np.geomspace(BURST_WINDOWS + 1, LENGTH - MINUTE, 32))) / MINUTE  # of the changes tried
_SINCE = _MINUTES + _AGES[:, None]
_SHAPES = np.concatenate([*(np.maximum(_SINCE, 0) for _ in _RAMPS), _SINCE > 0])


@dataclass(frozen=True)
class Trend:
    level: float
    per_minute: float
    level_error: float
    per_minute_error: float
    correlation: float  # of the two errors

    def at(self, ahead_s: float) -> tuple[float, float]:
        """The expected value and its standard error."""
        minutes = ahead_s / 60
        slope_error = self.per_minute_error * minutes
        variance = self.level_error**2 + slope_error**2 + 2 * self.correlation * self.level_error * slope_error
        return max(0.0, self.level + self.per_minute * minutes), math.sqrt(max(0.0, variance))

    def scaled(self, factor: float) -> "Trend":
        return Trend(
            self.level * factor,
            self.per_minute * factor,
            self.level_error * factor,
            self.per_minute_error * factor,
            self.correlation,
        )


def fit(values: Floats, dispersion: float) -> Trend | None:
    """`values` has one for each window, NaN if unknown; the variance of each is `dispersion` times its size."""
    known = np.flatnonzero(values == values)
    if len(known) < MINUTE:
        return None
    series = _filled(values, known)
    for minutes in _SPANS_MINUTES:
        series = _only_last(series, minutes * MINUTE)
        scale = max(float(series[-5 * MINUTE :].sum()) / (5 * MINUTE), 0.1 * float(series.sum()) / LENGTH)
        if scale <= 0:
            return Trend(0.0, 0.0, 0.0, 0.0, 0.0)
        noise = min(_NOISE_MAX, max(_NOISE_MIN, math.sqrt(dispersion / scale)))
        tamed = _without_bursts(series / scale, noise)
        if _has_one_change_at_most(tamed, noise, minutes):
            break
    fitted = _filters(round(math.log(noise, _NOISE_GRADE))).apply(tamed)
    # A young step also fits a steep ramp, which would put the level above anything that has been seen.
    seen = max(float(tamed[-n:].sum()) / n for n in (BURST_WINDOWS + 1, 2 * MINUTE))
    return replace(fitted, level=max(0.0, min(fitted.level, seen + 0.7 * noise))).scaled(scale)


def _filled(values: Floats, known: Ints) -> Floats:
    if len(known) == len(values):
        return values
    kernel = np.ones(3 * MINUTE)
    smooth = np.convolve(values[known], kernel) / np.convolve(np.ones(len(known)), kernel)
    guesses = np.interp(np.arange(len(values)), known, smooth[len(kernel) // 2 :][: len(known)])
    return np.where(values == values, values, guesses)


def _only_last(series: Floats, windows: int) -> Floats:
    """As if demand had been level until then."""
    if windows == LENGTH:
        return series
    return np.concatenate([np.full(LENGTH - windows, series[-windows:][:MINUTE].mean()), series[-windows:]])


def _has_one_change_at_most(series: Floats, noise: float, minutes: int) -> bool:
    off_line, changes = _minute_shapes()
    residuals = off_line @ series
    misfit = residuals @ residuals - np.square(changes @ residuals).max()
    return bool(misfit <= _MISFIT_MAX * minutes * (noise**2 / MINUTE + _WANDER**2))


@cache
def _minute_shapes() -> tuple[Floats, Floats]:
    """What is left of minute means after a straight line, and each change's direction in that remainder."""
    means = np.kron(np.eye(LENGTH // MINUTE), np.full(MINUTE, 1 / MINUTE))
    line = means @ np.column_stack([np.ones(LENGTH), _MINUTES])
    off_line = means - line @ np.linalg.pinv(line) @ means
    changes = _SHAPES @ off_line.T
    return off_line, changes / np.linalg.norm(changes, axis=1, keepdims=True)


def _without_bursts(series: Floats, noise: float) -> Floats:
    """Windows that stand far out from their neighbours are pulled back, the further out the more."""
    usual = np.sort(series[_NEIGHBOURS])[:, BURST_WINDOWS]
    reach = _REACH * noise + 2 * noise**2  # thin traffic is skewed, and its ordinary peaks must stay
    excess = series - usual
    tamed: Floats = usual + np.copysign(np.minimum(np.abs(excess), np.maximum(0, 2 * reach - np.abs(excess))), excess)
    return tamed


class _Filters:
    """Gaussian-process regression for the level and slope, with each possible change as one more unknown."""

    def __init__(self, noise: float) -> None:
        minutes = _MINUTES
        wander = _WANDER**2 * np.exp(-np.abs(minutes[:, None] - minutes) / _WANDER_MINUTES)
        drift = _DRIFT_PER_MINUTE**2
        inverse = np.linalg.inv(1 + drift * np.outer(minutes, minutes) + wander + noise**2 * np.eye(LENGTH))
        targets = np.array([1 + wander[-1], drift * minutes])  # how level and slope covary with each window
        self.base = targets @ inverse
        self.base_covariance = np.diag([1 + _WANDER**2, drift]) - self.base @ targets.T

        sizes, per_hour = (np.repeat(column, len(_AGES)) for column in zip(*_RAMPS, _STEP, strict=True))
        is_ramp = np.arange(len(sizes)) < len(_RAMPS) * len(_AGES)
        effects = np.array([np.where(is_ramp, np.resize(_AGES, len(sizes)), 1), is_ramp])  # on the level and the slope
        self.evidence = _SHAPES @ inverse
        self.variances = 1 / ((self.evidence * _SHAPES).sum(axis=1) + sizes**-2)
        self.effects = effects - self.base @ _SHAPES.T
        chances = per_hour * np.resize(np.gradient(_AGES), len(sizes)) / 60
        self.log_odds = np.log(chances * np.sqrt(self.variances) / sizes)

    def apply(self, series: Floats) -> Trend:
        centred = series - 1
        evidence = self.evidence @ centred
        sizes = evidence * self.variances
        log_odds = self.log_odds + evidence * sizes / 2
        best = max(0.0, float(log_odds.max()))
        odds = np.exp(log_odds - best)
        chances = odds / (odds.sum() + math.exp(-best))  # what is left is the chance that nothing changed
        shift = self.effects @ (chances * sizes)
        spread = (self.effects * (chances * (sizes**2 + self.variances))) @ self.effects.T - shift[:, None] * shift
        level, slope = (self.base @ centred + shift).tolist()
        (level_variance, covariance), (_, slope_variance) = (self.base_covariance + spread).tolist()
        errors = math.sqrt(level_variance), math.sqrt(slope_variance)
        return Trend(max(0.0, 1 + level), slope, *errors, covariance / (errors[0] * errors[1]))


@cache
def _filters(grade: int) -> _Filters:
    return _Filters(_NOISE_GRADE**grade)
