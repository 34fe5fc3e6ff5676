"""The ground truth of what users got, whatever telemetry shows: one entry for each request with all its retries."""

from array import array
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np

from foreshock.simulator.scenario import Floats
from foreshock.simulator.traffic import Request

Users = Literal["all", "interactive", "paid", "free", "batch"]
_PAID, _FREE, _BATCH = range(3)
_MEMBERS = {
    "all": [_PAID, _FREE, _BATCH],
    "interactive": [_PAID, _FREE],
    "paid": [_PAID],
    "free": [_FREE],
    "batch": [_BATCH],
}


@dataclass
class RequestLedger:
    _entries: "array[float]" = field(default_factory=lambda: array("d"))

    def close(self, request: Request) -> None:
        served = request.status == "ok" and request.first_token_s is not None
        wait_s = (request.first_token_s or 0) - request.asked_s if served else inf
        self._entries.extend((request.asked_s, wait_s, _BATCH if request.batch else _FREE if request.free else _PAID))

    def waits(self, users: Users = "all", start_s: float = 0, end_s: float = inf) -> tuple[Floats, Floats]:
        """When each request was first made, and how long after that its first token came: infinite if it never did."""
        asked_s, wait_s, group = np.array(self._entries).reshape(-1, 3).T
        chosen = np.isin(group, _MEMBERS[users]) & (start_s <= asked_s) & (asked_s < end_s)
        return asked_s[chosen], wait_s[chosen]

    def missed_share(self, objective_ms: float, users: Users = "all", start_s: float = 0, end_s: float = inf) -> float:
        _, wait_s = self.waits(users, start_s, end_s)
        return float(np.mean(wait_s * 1000 > objective_ms)) if len(wait_s) else 0.0

    def missed_by_minute(self, objective_ms: float, users: Users = "all") -> Floats:
        """The share of each minute's requests that missed the objective."""
        asked_s, wait_s = self.waits(users)
        minutes = (asked_s // 60).astype(int)
        return np.bincount(minutes, wait_s * 1000 > objective_ms) / np.maximum(np.bincount(minutes), 1)
