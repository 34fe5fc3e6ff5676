"""From past demand and a calendar to the forecast. No clock and no I/O."""

import math
from collections.abc import Sequence

import numpy as np

from foreshock.errors import UserError
from foreshock.planning.forecast.combine import CombinedForecast, combine
from foreshock.planning.forecast.events import effects
from foreshock.planning.forecast.models import DAY, WEEK, Floats, burst_memory, folded
from foreshock.planning.forecast.series import HOUR_S, Demand, on_wall_clock, wall_hours
from foreshock.planning.words import counted, figure, moment
from foreshock.schemas.fields import LATEST_S
from foreshock.schemas.plans.calendar import CalendarEvent
from foreshock.schemas.plans.forecast import Band, Forecast, ForecastHour, Metric

LEAST_HOURS = 3


class TooLittleHistoryError(UserError):
    """There is not yet enough history for a forecast."""


def outlook(
    demand: Demand, start_s: float, hours: int, zone: str, events: Sequence[CalendarEvent], made_s: float
) -> Forecast:
    """The `hours` from `start_s`, which is a whole number of hours after the end of `demand.totals`."""
    known = {metric: int(np.count_nonzero(~np.isnan(values))) for metric, values in demand.totals.items()}
    metrics = [metric for metric, count in known.items() if count >= LEAST_HOURS]
    if not metrics:
        has = counted(max(known.values()), "whole hour")
        raise TooLittleHistoryError(
            f"a forecast needs at least {LEAST_HOURS} hours of demand, and there is only {has} of it"
        )
    if start_s + hours * HOUR_S >= LATEST_S:
        raise UserError("the forecast would reach past the year 2099; check the times")
    skipped = round((start_s - demand.end_s) / HOUR_S)
    coming_s = demand.end_s + np.arange(skipped + hours, dtype=np.float64) * HOUR_S
    notes: dict[str, str] = {}
    results = {metric: _one(metric, demand, coming_s, zone, events, notes) for metric in metrics}
    rows = [
        ForecastHour(
            time=coming_s[hour],
            demand={metric: Band(p50=each.p50[hour], p90=each.p90[hour]) for metric, each in results.items()},
        )
        for hour in range(skipped, len(coming_s))
    ]
    backtest = [score for each in results.values() for score in each.backtest]
    assumptions = [
        f"{counted(max(known.values()), 'hour')} of demand up to {moment(demand.until_s, zone)}; the last four weeks "
        "shape the forecast, and hours without data are unknown, not zero.",
        f"Daily and weekly patterns follow the clocks of {zone}.",
        *demand.notes,
        *notes.values(),
        *(
            f"{metric} has under {LEAST_HOURS} hours of data and is left out."
            for metric in known
            if metric not in metrics
        ),
        *([] if backtest else ["There is too little demand to backtest on, so take p90 as a rough guide."]),
    ]
    summary = _summary(rows, metrics[0], zone)
    return Forecast(
        made=made_s, summary=summary, assumptions=assumptions, pool=None, time_zone=zone, hours=rows, backtest=backtest
    )


def _one(
    metric: Metric, demand: Demand, coming_s: Floats, zone: str, events: Sequence[CalendarEvent], notes: dict[str, str]
) -> CombinedForecast:
    """Forecast one metric, and add to `notes` those that an earlier metric has not added."""
    values = demand.totals[metric]
    calendar = effects(values, demand.times_s, coming_s, events)
    past_hours = wall_hours(demand.times_s, zone)
    next_hour = int(past_hours.max()) + 1
    steps = np.maximum(wall_hours(coming_s, zone) - next_hour, 0)
    usual = _without_empty_weeks(on_wall_clock(calendar.usual, past_hours))
    combined = combine(metric, usual, next_hour % DAY, int(steps.max()) + 1)
    p50, p90 = (each[steps] * calendar.factors for each in (combined.p50, combined.p90))
    for name, note in calendar.notes.items():
        notes.setdefault(f"event {name}", note)
    if demand.latest and metric in demand.latest.per_hour:
        middles_s = np.concatenate([[demand.end_s - HOUR_S], coming_s]) + HOUR_S / 2
        last = p50[0] if math.isnan(values[-1]) else values[-1]
        expected = float(np.interp(demand.latest.time_s, middles_s, np.concatenate([[last], p50])))
        surprise = demand.latest.per_hour[metric] - expected
        shift = surprise * burst_memory(len(p50))
        p50, p90 = np.maximum(p50 + shift, 0), np.maximum(p90 + shift, 0)
        if expected and abs(surprise) > 0.05 * expected:
            how = f"{abs(surprise) / expected:.0%} {'above' if surprise > 0 else 'below'} what was expected"
            notes.setdefault("latest", f"In the last minutes {metric} ran {how}, which corrects the next hours.")
    return CombinedForecast(p50, p90, combined.backtest)


def _without_empty_weeks(values: Floats) -> Floats:
    """Drops weeks without data, so that older data stays within the models' memory and each hour keeps its weekday."""
    weeks = folded(values, WEEK)
    kept = weeks[~np.isnan(weeks).all(axis=1)].ravel()
    return kept[int(np.argmax(~np.isnan(kept))) :]


def _summary(rows: list[ForecastHour], metric: Metric, zone: str) -> str:
    peak = max(rows, key=lambda row: row.demand[metric].p50)
    band = peak.demand[metric]
    return (
        f"The busiest of the next {counted(len(rows), 'hour')} starts {moment(peak.time, zone)}, with "
        f"{figure(band.p50)} {metric.replace('_', ' ')} (p90: {figure(band.p90)})."
    )
