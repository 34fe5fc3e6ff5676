"""A pool's event time.

The clock is the newest event time, plus whatever wall-clock time has been ticked off since that event came. So a
sender whose clock is behind is still analysed, and silence still moves time. It depends only on the order of the
log, never on how the log was cut into batches.
"""

from dataclasses import dataclass

import numpy as np

from foreshock.analysis.arrays import Flags, Floats, Ints
from foreshock.schemas.windows import WINDOW_S

GRACE_S = 5  # gateways flush about this often
AMENDABLE_WINDOWS = 12  # how far back a late event still counts
AHEAD_MAX_S = 30  # past both the clock and the wall, so that one wrong clock closes nothing


def step_time_s(window: int) -> float:
    """When the step for a window is taken."""
    return float((window + 1) * WINDOW_S + GRACE_S)


@dataclass
class Clock:
    now_s: float = 0.0
    newest_s: float = 0.0
    quiet_s: float = 0.0

    @property
    def due(self) -> int:
        """The latest window whose step is due."""
        return int((self.now_s - GRACE_S) // WINDOW_S) - 1

    def pass_time(self, elapsed_s: float) -> None:
        self.quiet_s += elapsed_s
        self.now_s = max(self.now_s, self.newest_s + self.quiet_s)

    def admit(self, times_s: Floats, received_s: Floats) -> tuple[Ints, Flags, Flags]:
        """For events in arrival order: the window due when each came, which are too late, and which are ahead."""
        ahead = self._ahead(times_s, received_s)
        newest_s = np.maximum.accumulate(np.where(ahead, 0.0, times_s))
        clock_s = np.maximum(newest_s, self.now_s)
        due = np.floor((clock_s - GRACE_S) / WINDOW_S).astype(np.int64) - 1
        if newest_s[-1] > self.newest_s:
            self.newest_s, self.quiet_s = float(newest_s[-1]), 0.0
        self.now_s = float(clock_s[-1])
        return due, times_s < (due - AMENDABLE_WINDOWS + 1) * WINDOW_S, ahead

    def _ahead(self, times_s: Floats, received_s: Floats) -> Flags:
        ahead = times_s > np.maximum(received_s, self.now_s) + AHEAD_MAX_S
        if ahead.any():  # they may still follow on from each other
            clock_s = self.now_s
            for index, time_s in enumerate(times_s.tolist()):
                if not ahead[index] or time_s <= clock_s + AHEAD_MAX_S:
                    ahead[index], clock_s = False, max(clock_s, time_s)
        return ahead
