"""Finds breaches in what was measured, and judges any set of warnings against them. Pure.

A breach rests on latency, and under a quota on refusals too, never on Foreshock's own estimates. The threshold rules
are judged by the same code as Foreshock.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from foreshock.schemas.objectives import SLOW_SHARE
from foreshock.schemas.windows import WINDOW_S

SLOW_MIN = 3  # of a minute's requests
BREACH_MIN_S = 180
SAME_INCIDENT_S = 300  # breaches this close count as one; also how long a threshold rule keeps firing
QUEUE_LOW, QUEUE_HIGH, KV_HIGH = 10, 50, 0.95

Outcome = Literal["breach", "brief_breach", "acted_on", "open", "not_measured", "false_alarm"]


class Interval(NamedTuple):
    start_s: float
    end_s: float

    def touches(self, other: "Interval", slack_s: float = 0.0) -> bool:
        return self.start_s <= other.end_s + slack_s and other.start_s <= self.end_s + slack_s


@dataclass(frozen=True)
class WindowStats:
    """One window's measurements. Windows that cross no threshold may be left out."""

    time: float
    slow: int = 0
    minute_slow: int = 0
    minute_timed: int = 0
    """Requests of the last minute that can be judged against the pool's objectives."""
    generating_s: float = 0.0
    """The mean time from a request's first token to its record."""
    waiting: float | None = None
    kv_usage: float | None = None
    acted: bool = False
    """Replicas were added, or requests shed."""

    @property
    def is_breached(self) -> bool:
        return self.minute_slow >= SLOW_MIN and self.minute_slow > SLOW_SHARE * self.minute_timed


@dataclass(frozen=True)
class Breach:
    interval: Interval
    slow_requests: int
    is_real: bool
    """Whether it lasted long enough to deserve a warning."""


Clause = tuple[Callable[[WindowStats], bool], float]  # a condition, and for how many seconds it must hold

THRESHOLD_RULES: dict[str, list[Clause]] = {
    "usual thresholds": [
        (lambda window: (window.waiting or 0) > QUEUE_HIGH, 120),
        (lambda window: (window.kv_usage or 0) > KV_HIGH, 300),
        (lambda window: window.is_breached, 300),
    ],
    "queue over 10": [(lambda window: (window.waiting or 0) > QUEUE_LOW, 60)],
}


def merged(intervals: Iterable[Interval], gap_s: float) -> list[Interval]:
    """
    >>> merged([Interval(20, 30), Interval(0, 15), Interval(50, 60)], gap_s=5)
    [Interval(start_s=0, end_s=30), Interval(start_s=50, end_s=60)]
    """
    joined: list[Interval] = []
    for interval in sorted(intervals):
        if joined and joined[-1].touches(interval, gap_s):
            joined[-1] = Interval(joined[-1].start_s, max(joined[-1].end_s, interval.end_s))
        else:
            joined.append(interval)
    return joined


def find_breaches(windows: Sequence[WindowStats]) -> list[Breach]:
    groups: list[list[WindowStats]] = []
    for window in windows:
        if window.is_breached:
            if not groups or window.time - groups[-1][-1].time > SAME_INCIDENT_S:
                groups.append([])
            groups[-1].append(window)
    return [_breach(group) for group in groups]


def _breach(windows: list[WindowStats]) -> Breach:
    """Requests are recorded when they end, so the start is moved back by their generation time.

    Otherwise every warning would seem to come earlier than it did.
    """
    first, last = windows[0], next((each for each in reversed(windows) if each.slow), windows[0])
    slow_requests = first.minute_slow + sum(each.slow for each in windows[1:])
    interval = Interval(first.time - first.generating_s, last.time + WINDOW_S)
    return Breach(interval, slow_requests, is_real=len(windows) * WINDOW_S >= BREACH_MIN_S)


def threshold_warnings(windows: Sequence[WindowStats], clauses: list[Clause]) -> list[Interval]:
    """When Prometheus would have had the rule firing."""
    firing = []
    for condition, hold_s in clauses:
        matching = (Interval(each.time, each.time + WINDOW_S) for each in windows if condition(each))
        for start_s, end_s in merged(matching, gap_s=WINDOW_S):  # a scrape every 15 s can leave a window without one
            if end_s - start_s >= hold_s:
                firing.append(Interval(start_s + hold_s, end_s + SAME_INCIDENT_S))
    return merged(firing, gap_s=0)


def lead_s(breach: Breach, warnings: Sequence[Interval]) -> float | None:
    """How long before a breach its warning began; negative if after. A warning that ended before it does not count."""
    return next((breach.interval.start_s - each.start_s for each in warnings if each.touches(breach.interval)), None)


def outcome(
    warning: Interval, breaches: Sequence[Breach], windows: Sequence[WindowStats], measured: Interval | None
) -> Outcome:
    """Classify a warning by what followed it. `measured` is the interval in which latency was measured."""
    near = [breach for breach in breaches if breach.interval.touches(warning, SAME_INCIDENT_S)]
    if near:
        return "breach" if any(breach.is_real for breach in near) else "brief_breach"
    if any(each.acted and warning.start_s <= each.time <= warning.end_s for each in windows):
        return "acted_on"
    if measured is None or not measured.touches(warning):
        return "not_measured"
    return "open" if warning.end_s >= measured.end_s else "false_alarm"
