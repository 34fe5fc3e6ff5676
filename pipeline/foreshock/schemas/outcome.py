"""What the analysis decided from one range of the log."""

from collections import Counter
from dataclasses import dataclass, field

from foreshock.schemas.alerts import Alert
from foreshock.schemas.policy import LadderChange
from foreshock.schemas.status import PoolStatus
from foreshock.schemas.windows import Window


@dataclass
class Outcome:
    """Each list is in order of time within a pool."""

    windows: list[Window] = field(default_factory=list)
    statuses: list[PoolStatus] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    ladder_changes: list[LadderChange] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # events that reach history only, by reason

    def extend(self, later: "Outcome") -> None:
        self.windows += later.windows
        self.statuses += later.statuses
        self.alerts += later.alerts
        self.ladder_changes += later.ladder_changes
        self.left_out += later.left_out
