"""Which names are watched as pools, once `max_pools` of those that are not listed have been seen.

A mistyped model is a name too, and there may be no end of those. So a name that has never served gives way to a
newcomer, the longest silent first. One that has served keeps its place until it is retired.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foreshock.analysis.arrays import Flags

_KEPT_S = 10  # against a newcomer that has not served either, so that a pool whose requests all fail stays watched


def shows_service(events: pa.Table) -> Flags:
    """Only a request that failed can have come from a mistyped name."""
    is_failure = pc.and_(pc.equal(events["type"], "request"), pc.not_equal(events["status"], "ok"))
    shows: Flags = np.logical_not(is_failure.to_numpy())
    return shows


@dataclass
class Roster:
    unserved: dict[str, float] = field(default_factory=dict)  # when each was last heard, the earliest first

    def __contains__(self, name: str) -> bool:
        return name in self.unserved

    def hear(self, name: str, at_s: float, has_served: bool) -> None:
        self.unserved.pop(name, None)
        if not has_served:
            self.unserved[name] = at_s

    def giving_way(self, at_s: float, has_served: bool) -> str | None:
        """The pool whose place a newcomer may take."""
        name = next(iter(self.unserved), None)
        return name if name is not None and (has_served or abs(at_s - self.unserved[name]) >= _KEPT_S) else None
