"""Finds the time range of events, ignoring outliers so that one wrong clock cannot extend a replay by years."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

STRAY_GAP_MINUTES = 60
MAX_STRAYS = 10  # at either end


class EventTimes:
    def __init__(self, by_minute: Mapping[int, int] | None = None) -> None:
        self._by_minute = Counter(by_minute)

    def add(self, times_s: NDArray[np.float64]) -> None:
        minutes, counts = np.unique(times_s.astype(np.int64) // 60, return_counts=True)
        self._by_minute.update(dict(zip(minutes.tolist(), counts.tolist(), strict=True)))

    def main_range(self) -> tuple[float, float]:
        """The start and end, leaving out the few events at either end that lie far from the rest."""
        minutes = sorted(self._by_minute)
        # In a file of hourly or daily figures every event is an hour from the next, and none is a stray.
        usual_gap = np.sort(np.diff(minutes))[(len(minutes) - 2) // 2] if len(minutes) > 3 else 0
        far = max(STRAY_GAP_MINUTES, 10 * int(usual_gap))
        return self._edge(minutes, far) * 60.0, (self._edge(minutes[::-1], far) + 1) * 60.0

    def _edge(self, minutes: list[int], far: int) -> int:
        edge, passed, allowed = minutes[0], 0, min(MAX_STRAYS, self._by_minute.total() // 3)
        for minute, following in pairwise(minutes):
            passed += self._by_minute[minute]
            if passed > allowed:
                break
            if abs(following - minute) > far:
                edge = following
        return edge
