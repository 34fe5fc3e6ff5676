"""Seven models of one hourly series, from a flat level to a pattern for every hour of the week.

Each predicts every hour, past and coming, so that its latest residuals can correct it. They work on
logarithms and medians because demand for LLMs comes in bursts of ten and a hundred times the usual, which drag a mean,
and with it plain ETS or MSTL, far off for days. NaN marks an hour that is not known.
"""

import warnings

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
DAY, WEEK = 24, 168
MEMORY_HOURS = 4 * WEEK

# Each model's weight before the backtest. Models with more parameters start lower, since they overfit sooner.
PRIORS = {
    "week's level": 1.0,
    "three days' level": 1.0,
    "week's profile": 1.0,
    "month's profile": 1.0,
    "STL": 1.0,
    "trend and weekday": 0.5,
    "hour of week": 0.25,
}
_TREND_DAMPING = 0.997  # Per hour. Growth goes on almost in full for three days, and levels off over weeks.


def expectations(logs: Floats, hour_of_day: int, hours: int) -> Floats:
    """One row for each model of `PRIORS`, over the past and then `hours` more, the first of them at `hour_of_day`."""
    size = len(logs) + hours
    daily = _profile(logs, DAY, WEEK, hours)
    regressed = _regression(logs, hour_of_day, hours) if _known(logs) >= 2 * DAY else daily
    return np.array(
        [
            np.full(size, _level(logs, WEEK)),
            np.full(size, _level(logs, 3 * DAY)),
            daily,
            _profile(logs, DAY, MEMORY_HOURS, hours),
            _stl(logs, daily, hours) if len(logs) >= 2 * DAY else daily,
            regressed,
            regressed + (_profile(logs - regressed[: len(logs)], WEEK, MEMORY_HOURS, hours) if len(logs) > WEEK else 0),
        ]
    )


def corrected(logs: Floats, expected: Floats) -> Floats:
    """The coming hours of each row, moved by how far the last day and the last hour were from it.

    A day's departure is mostly a new level, and lasts. What the last hour adds to it is mostly a burst, and fades.
    """
    misses = np.nan_to_num(logs - expected[:, : len(logs)])
    coming = expected[:, len(logs) :]
    ahead = np.arange(coming.shape[1])
    of_day = 0.8 * np.median(misses[:, -DAY:], axis=1, keepdims=True)
    moved: Floats = coming + of_day * 0.98**ahead + (misses[:, -1:] - of_day) * burst_memory(len(ahead))
    return moved


def burst_memory(hours: int) -> Floats:
    """The part of a departure from the pattern that is still there in each of the next hours."""
    return 0.8 * 0.75 ** np.arange(hours, dtype=np.float64)


def folded(values: Floats, period: int) -> Floats:
    """A row for each period, cut so that column 0 is the hour that comes next."""
    return np.concatenate([np.full(-len(values) % period, np.nan), values]).reshape(-1, period)


def quantile(values: Floats, share: float) -> Floats:
    """Each column's quantile, such that a new draw falls below it with probability `share`. NaN for an empty column."""
    ordered = np.sort(values, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    place = np.clip(share * (last + 2) - 1, 0, last)
    low, high = (np.take_along_axis(ordered, at(place).astype(int)[None], axis=0)[0] for at in (np.floor, np.ceil))
    between: Floats = low + (high - low) * (place % 1)
    return between


def latest(values: Floats, hours: int) -> Floats:
    """The last `hours` known values, which reach further back where there are gaps."""
    return values[~np.isnan(values)][-hours:]


def _known(values: Floats) -> int:
    return int(np.count_nonzero(~np.isnan(values)))


def _level(logs: Floats, hours: int) -> float:
    return float(np.median(latest(logs, hours)))


def _profile(logs: Floats, period: int, memory: int, hours: int) -> Floats:
    medians = quantile(folded(logs[-memory:], period), 0.5)
    return np.nan_to_num(medians, nan=_level(logs, memory))[np.arange(-len(logs), hours) % period]


def _stl(logs: Floats, profile: Floats, hours: int) -> Floats:
    """The latest daily shape and level, by loess. Gaps are bridged along the profile, since STL takes none."""
    from statsmodels.tsa.seasonal import STL

    known = np.flatnonzero(~np.isnan(logs))
    bridged = profile[: len(logs)] + np.interp(np.arange(len(logs)), known, logs[known] - profile[known])
    jumps = {"seasonal_jump": 2, "trend_jump": 8, "low_pass_jump": 4}  # a tenth of the time, and the same scores
    parts = STL(bridged, DAY, seasonal=13, trend=3 * DAY + 1, seasonal_deg=0, trend_deg=0, robust=True, **jumps).fit(
        inner_iter=1, outer_iter=2
    )
    expected: Floats = parts.seasonal[-DAY:][np.arange(-len(logs), hours) % DAY] + parts.trend[-1]
    return expected


def _regression(logs: Floats, hour_of_day: int, hours: int) -> Floats:
    """Huber regression on hour of day, trend and weekday, each once there is history enough to tell it apart."""
    from statsmodels.robust.robust_linear_model import RLM

    known = np.flatnonzero(~np.isnan(logs))
    ahead = np.arange(-len(logs), hours)
    terms = [np.eye(DAY)[ahead % DAY]]
    if len(logs) >= WEEK:
        terms.append(np.eye(7)[(ahead + hour_of_day) // DAY % 7])
    # With just one week, trend and weekday cannot be told apart.
    if len(known) >= WEEK + DAY or 5 * DAY <= len(known) <= len(logs) < WEEK:
        damped = (1 - _TREND_DAMPING ** np.maximum(ahead, 0)) / (1 - _TREND_DAMPING)
        terms.append((np.minimum(ahead, 0) + damped)[:, None] / WEEK)
    design, centre = np.hstack(terms), _level(logs, MEMORY_HOURS)
    with warnings.catch_warnings(action="ignore"):  # a series without noise leaves no scale to divide by
        weights = RLM(logs[known] - centre, design[known]).fit(maxiter=4).params
    expected: Floats = design @ np.nan_to_num(weights)
    return expected + _level(logs - expected[: len(logs)], 3 * DAY)
