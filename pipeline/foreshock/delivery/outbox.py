"""What one receiver has been told and is still owed. Pure: the time and the pools' statuses come in as arguments.

Changes leave in log order, one at a time, so a resolve never overtakes its trigger. Two kinds step out of line and
wait in `parked`, where a later change replaces them and a resolve cancels them: a firing so old that it may be long
over, until its pool's status shows that it is not; and an update that would be noise, until it is due.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from foreshock.schemas.alerts import Alert
from foreshock.schemas.status import PoolStatus

STALE_AFTER_S = 3600
STATUS_SPEAKS_FOR_S = 240
RESOLVE_LOST_AFTER_S = 600
RESOLVES_KEPT_S = 300


@dataclass(frozen=True)
class NotifyPolicy:
    """How much a receiver wants to hear."""

    wants: Callable[[Alert], bool]
    update_every_s: float
    """The least time between two messages about a firing alert, unless it has become a page."""


@dataclass(frozen=True)
class Present:
    now_s: float
    status_of: Callable[[str], PoolStatus | None]
    caught_up: bool
    """No change is waiting in the log."""

    def shows_firing(self, alert: Alert) -> bool | None:
        """None if there is no word of the pool that is newer than the alert and speaks for the present."""
        status = self.status_of(alert.pool) if self.caught_up else None
        if status is None or status.time < max(alert.time, self.now_s - STATUS_SPEAKS_FOR_S):
            return None
        return any(firing.id == alert.id for firing in status.alerts)


@dataclass(frozen=True)
class Notice:
    """One change to send."""

    alert: Alert
    previous: Alert | None = None
    """The last firing of this id that the receiver may have seen."""


class Told(BaseModel):
    alert: Alert
    at_s: float | None
    """None if it was sent but never answered. It may have arrived, so it is owed a resolve too."""
    missing_since_s: float | None = None


class Outbox(BaseModel):
    version: int = 1
    queue: list[Alert] = []
    parked: dict[str, Alert] = {}
    told: dict[str, Told] = {}
    resolved: list[tuple[float, Alert]] = []
    """When the latest alerts were resolved, and their last firings, for a receiver that needs resolves repeated."""
    in_doubt: set[str] = set()
    """Ids whose first change in the queue may have been sent without an answer."""
    failures: int = 0
    """In a row, of the change at the head of the queue."""
    not_before_s: float = 0.0
    problem: str = ""
    """Why the last attempt failed, if it did."""

    def snapshot(self) -> bytes:
        return zlib.compress(self.model_dump_json().encode())

    @classmethod
    def restore(cls, snapshot: bytes | None) -> Self:
        return cls.model_validate_json(zlib.decompress(snapshot)) if snapshot else cls()

    def next_notice(self, notify_policy: NotifyPolicy, present: Present) -> Notice | None:
        """What to send next. It stays at the head of the queue until `accepted` or `given_up`."""
        while alert := self._head(notify_policy, present):
            told = self.told.get(alert.id)
            self.parked.pop(alert.id, None)
            if alert.state == "resolved":
                if told:
                    return Notice(alert, told.alert)
            elif not alert.muted and (told or notify_policy.wants(alert)):
                if self._is_due(alert, notify_policy, present):
                    return Notice(alert, told.alert if told and told.at_s is not None else None)
                self.parked[alert.id] = alert
                self._remember_doubt(alert)
            self._move_on()
        return None

    def accepted(self, now_s: float) -> None:
        alert = self.queue[0]
        if alert.state == "firing":
            self.told[alert.id] = Told(alert=alert, at_s=now_s)
        else:
            self.resolved = [*self.recent_resolves(now_s), (now_s, self.told.pop(alert.id).alert)]
        self._move_on()

    def given_up(self) -> None:
        alert = self.queue[0]
        if alert.state == "firing":
            self._remember_doubt(alert)
        else:
            del self.told[alert.id]
        self._move_on()

    def recent_resolves(self, now_s: float) -> list[tuple[float, Alert]]:
        return [(at_s, alert) for at_s, alert in self.resolved if now_s - at_s < RESOLVES_KEPT_S]

    def renewable(self, lease_s: float, present: Present) -> list[Told]:
        """Renewing a lease that has run out pages afresh, so that waits for proof that the alert still fires."""
        return [
            told
            for told in self.told.values()
            if (told.at_s is not None and present.now_s - told.at_s < lease_s)
            or (not self.queue and present.shows_firing(told.alert))
        ]

    def _head(self, notify_policy: NotifyPolicy, present: Present) -> Alert | None:
        if not self.queue and present.caught_up:
            due = (alert for alert in self.parked.values() if self._is_due(alert, notify_policy, present))
            if late := next(due, None) or self._lost_resolve(present):
                self.queue.append(late)
        return self.queue[0] if self.queue else None

    def _is_due(self, alert: Alert, notify_policy: NotifyPolicy, present: Present) -> bool:
        if present.now_s - alert.time > STALE_AFTER_S and not (
            present.shows_firing(alert) and all(later.id != alert.id for later in self.queue[1:])
        ):
            return False
        told = self.told.get(alert.id)
        if told is None or told.at_s is None or (alert.page and not told.alert.page):
            return True
        return max(0.0, present.now_s - told.at_s) >= notify_policy.update_every_s

    def _lost_resolve(self, present: Present) -> Alert | None:
        """Stand in for a resolve that the log no longer holds, or the receiver's incident would stay open for ever."""
        for told in self.told.values():
            if present.shows_firing(told.alert) is not False:
                told.missing_since_s = None
            elif told.missing_since_s is None:
                told.missing_since_s = present.now_s
            elif present.now_s - told.missing_since_s > RESOLVE_LOST_AFTER_S:
                change = {"state": "resolved", "time": told.missing_since_s, "revision": told.alert.revision + 1}
                return told.alert.model_copy(update=change)
        return None

    def _remember_doubt(self, firing: Alert) -> None:
        told = self.told.get(firing.id)
        if firing.id in self.in_doubt and (told is None or told.alert.page != firing.page):
            self.told[firing.id] = Told(alert=firing, at_s=None)

    def _move_on(self) -> None:
        self.in_doubt.discard(self.queue.pop(0).id)
        self.failures = 0
