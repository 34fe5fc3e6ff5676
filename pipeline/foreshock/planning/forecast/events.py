"""Masks calendar events in the past, so that the models do not learn them as a pattern, and applies coming ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreshock.planning.forecast.models import DAY, WEEK, Floats
from foreshock.planning.forecast.series import HOUR_S
from foreshock.planning.words import figure
from foreshock.schemas.plans.calendar import CalendarEvent

_LEAST_USUAL_HOURS = DAY


@dataclass(frozen=True)
class CalendarEffects:
    usual: Floats
    """The past, with the hours of events unknown."""
    factors: Floats
    """For each hour to come."""
    notes: dict[str, str]
    """By the name of the event."""


def effects(values: Floats, times_s: Floats, coming_s: Floats, events: Sequence[CalendarEvent]) -> CalendarEffects:
    """An event's factor is the one measured so far, else the declared one, else that of past events of its name.

    A release changes demand for good, so its past is left in, for the models to follow.
    """
    passing = [event for event in events if event.kind != "release"]
    touched = sum((_overlap(event, times_s) for event in passing), np.zeros(len(values))) > 0
    usual = np.where(touched, np.nan, values)
    # Events cover nearly all hours, so mask none.
    if np.count_nonzero(~np.isnan(usual[-4 * WEEK :])) < _LEAST_USUAL_HOURS:
        usual, passing = values, []
    measured = {event: factor for event in passing if (factor := _measure(event, values, usual, times_s)) is not None}
    namesakes = defaultdict(list)
    for event, factor in measured.items():
        namesakes[event.name.casefold()].append(factor)

    factors, notes = np.ones(len(coming_s)), {}
    for event in events:
        overlap, before = _overlap(event, coming_s), namesakes.get(event.name.casefold())
        if not overlap.any() or (event.start < coming_s[0] and event not in passing):
            continue
        if event in measured:
            factor, source = measured[event], "as it has so far"
        elif event.demand_factor is not None:
            factor, source = event.demand_factor, "as the calendar says"
        elif before:
            factor, source = float(np.median(before)), "as it did before"
        else:
            notes[event.name] = f'"{event.name}" has no demand factor and no past to learn one from, so it is left out.'
            continue
        factors *= 1 + (factor - 1) * overlap
        notes[event.name] = f'"{event.name}" multiplies demand by {figure(factor)}, {source}.'
    return CalendarEffects(usual, factors, notes)


def _overlap(event: CalendarEvent, times_s: Floats) -> Floats:
    """The share of each hour that the event takes."""
    shares: Floats = np.clip(
        (np.minimum(times_s + HOUR_S, event.end) - np.maximum(times_s, event.start)) / HOUR_S, 0, 1
    )
    return shares


def _measure(event: CalendarEvent, values: Floats, usual: Floats, times_s: Floats) -> float | None:
    overlap = _overlap(event, times_s)
    during = np.flatnonzero((overlap > 0) & ~np.isnan(values))
    expected = np.array([_usual_at(hour, usual) for hour in during.tolist()])
    known: NDArray[np.bool_] = ~np.isnan(expected)
    exposed = float(expected[known] @ overlap[during][known])
    return max(0.0, 1 + float((values[during] - expected)[known].sum()) / exposed) if exposed else None


def _usual_at(hour: int, usual: Floats) -> float:
    """The same hour in the weeks around it or, with fewer than two of those, in the days around it."""
    for period, reach, least in ((WEEK, 3, 2), (DAY, 14, 1)):
        alike = usual[max(hour % period, hour - reach * period) : hour + reach * period + 1 : period]
        if len(known := alike[~np.isnan(alike)]) >= least:
            return float(np.median(known))
    return np.nan
