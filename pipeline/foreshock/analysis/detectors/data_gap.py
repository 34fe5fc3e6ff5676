"""How long a pool has sent nothing, against how long it may be silent without that meaning anything."""

import math
from dataclasses import dataclass

from foreshock.analysis.detectors.base import PoolView
from foreshock.analysis.windows.clock import GRACE_S
from foreshock.schemas.windows import WINDOW_S

_ENGINES_S = 60  # engines report even when idle
_REQUESTS_S = 100  # records may be held for a minute
_REQUESTS_MISSED = 15  # thin traffic may be silent for as long as this many requests usually take to come
_GAP_HALF_LIFE_S = 12 * 3600


@dataclass(frozen=True)
class DataGap:
    silent_s: float
    natural_s: float
    has_engines: bool  # if not, an idle pool and a broken feed look alike
    watched_s: float = math.inf  # how much of the silence Foreshock was there to hear

    @property
    def is_total(self) -> bool:
        return self.silent_s > self.natural_s


@dataclass
class DataGapDetector:
    heard: int | None = None  # the last window with a request or an engine sample
    longest_gap_s: float = 0.0
    per_window: float = 0.0
    heard_at_watched_s: float = 0.0

    def step(self, view: PoolView) -> DataGap | None:
        """None for a pool that has only ever had business events."""
        timeline, fleet, due = view.timeline, view.timeline.fleet, view.due
        engines = [] if fleet.newest_s is None else [int(fleet.newest_s // WINDOW_S)]
        before = [] if self.heard is None else [self.heard]  # all there is, if the windows could not be restored
        if not (windows := [*timeline.store.newest.values(), *engines] or before):
            return None
        heard = due if timeline.is_scaled_to_zero(view.pool) else min(due, max(windows + before))
        watched_s = timeline.watched_s - self.heard_at_watched_s + GRACE_S  # ticks and steps are not quite in phase
        if self.heard is not None and heard > self.heard:
            gap_s = min(3600.0, watched_s, (heard - self.heard - 1.0) * WINDOW_S)
            self.longest_gap_s = max(gap_s, self.longest_gap_s * 0.5 ** (WINDOW_S / _GAP_HALF_LIFE_S))
            self.per_window = timeline.usual_per_window
        if heard != self.heard:
            self.heard, self.heard_at_watched_s, watched_s = heard, timeline.watched_s, 0.0
        if has_engines := bool(engines) and heard - engines[0] < 3600 // WINDOW_S:
            natural_s = max(_ENGINES_S, 3 * fleet.interval_s)
        else:
            sparse_s = _REQUESTS_MISSED * WINDOW_S / max(self.per_window, 0.25)
            natural_s = max(_REQUESTS_S, sparse_s, 2 * self.longest_gap_s)
        return DataGap((due - heard) * WINDOW_S, natural_s, has_engines, watched_s)
