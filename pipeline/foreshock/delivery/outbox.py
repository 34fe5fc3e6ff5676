"""What one receiver has been sent and what is still queued. Pure: the time and the pools' statuses are arguments.

Changes are sent in log order, one at a time, so a resolve never overtakes its trigger. Two kinds are moved from the
queue to `parked`: a firing so old that it may be over, until its pool's status confirms it; and an update that comes
too soon after the last message, until it is due. A later change replaces a parked one, and a resolve cancels it.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from foreshock.schemas.alerts import Alert
from foreshock.schemas.status import PoolStatus

STALE_AFTER_S = 3600
STATUS_VALID_FOR_S = 240
RESOLVE_LOST_AFTER_S = 600
RESOLVES_KEPT_S = 300


@dataclass(frozen=True)
class NotifyPolicy:
    """Which alerts a receiver gets, and how often it gets updates."""

    wants: Callable[[Alert], bool]
    update_every_s: float
    """The least time between two messages about a firing alert, unless it has become a page."""


@dataclass(frozen=True)
class LiveState:
    """The current time and pool statuses, against which queued changes are checked."""

    now_s: float
    status_of: Callable[[str], PoolStatus | None]
    caught_up: bool
    """No change is waiting in the log."""

    def shows_firing(self, alert: Alert) -> bool | None:
        """Whether the pool's status lists the alert. None if there is no recent status at least as new as the alert."""
        status = self.status_of(alert.pool) if self.caught_up else None
        if status is None or status.time < max(alert.time, self.now_s - STATUS_VALID_FOR_S):
            return None
        return any(firing.id == alert.id for firing in status.alerts)


@dataclass(frozen=True)
class Notification:
    """One change to send."""

    alert: Alert
    previous: Alert | None = None
    """The last firing of this id that the receiver may have seen."""


class SentAlert(BaseModel):
    alert: Alert
    at_s: float | None
    """When the receiver accepted it. None if unconfirmed: it may have arrived, so it still needs a resolve."""
    missing_since_s: float | None = None


class Outbox(BaseModel):
    version: int = 1
    queue: list[Alert] = []
    parked: dict[str, Alert] = {}
    told: dict[str, SentAlert] = {}
    """The firing alerts that the receiver has been sent, by id."""
    resolved: list[tuple[float, Alert]] = []
    """When the latest alerts were resolved, and their last firings, for a receiver that needs resolves repeated."""
    in_doubt: set[str] = set()
    """Ids whose first change in the queue may have been sent without an answer."""
    failures: int = 0
    """Consecutive failed attempts to send the change at the head of the queue."""
    not_before_s: float = 0.0
    problem: str = ""
    """Why the last attempt failed, if it did."""

    def snapshot(self) -> bytes:
        return zlib.compress(self.model_dump_json().encode())

    @classmethod
    def restore(cls, snapshot: bytes | None) -> Self:
        return cls.model_validate_json(zlib.decompress(snapshot)) if snapshot else cls()

    def next_notification(self, notify_policy: NotifyPolicy, live: LiveState) -> Notification | None:
        """What to send next. It stays at the head of the queue until `accepted` or `given_up`."""
        while alert := self._head(notify_policy, live):
            sent = self.told.get(alert.id)
            self.parked.pop(alert.id, None)
            if alert.state == "resolved":
                if sent:
                    return Notification(alert, sent.alert)
            elif not alert.muted and (sent or notify_policy.wants(alert)):
                if self._is_due(alert, notify_policy, live):
                    return Notification(alert, sent.alert if sent and sent.at_s is not None else None)
                self.parked[alert.id] = alert
                self._record_unconfirmed(alert)
            self._pop_head()
        return None

    def accepted(self, now_s: float) -> None:
        alert = self.queue[0]
        if alert.state == "firing":
            self.told[alert.id] = SentAlert(alert=alert, at_s=now_s)
        else:
            self.resolved = [*self.recent_resolves(now_s), (now_s, self.told.pop(alert.id).alert)]
        self._pop_head()

    def given_up(self) -> None:
        alert = self.queue[0]
        if alert.state == "firing":
            self._record_unconfirmed(alert)
        else:
            del self.told[alert.id]
        self._pop_head()

    def recent_resolves(self, now_s: float) -> list[tuple[float, Alert]]:
        return [(at_s, alert) for at_s, alert in self.resolved if now_s - at_s < RESOLVES_KEPT_S]

    def renewable(self, lease_s: float, live: LiveState) -> list[SentAlert]:
        """The alerts whose leases may be renewed.

        Renewing an expired lease pages again, so the pool's status must first confirm that the alert still fires.
        """
        return [
            sent
            for sent in self.told.values()
            if (sent.at_s is not None and live.now_s - sent.at_s < lease_s)
            or (not self.queue and live.shows_firing(sent.alert))
        ]

    def _head(self, notify_policy: NotifyPolicy, live: LiveState) -> Alert | None:
        if not self.queue and live.caught_up:
            due = (alert for alert in self.parked.values() if self._is_due(alert, notify_policy, live))
            if late := next(due, None) or self._lost_resolve(live):
                self.queue.append(late)
        return self.queue[0] if self.queue else None

    def _is_due(self, alert: Alert, notify_policy: NotifyPolicy, live: LiveState) -> bool:
        if live.now_s - alert.time > STALE_AFTER_S and not (
            live.shows_firing(alert) and all(later.id != alert.id for later in self.queue[1:])
        ):
            return False
        sent = self.told.get(alert.id)
        if sent is None or sent.at_s is None or (alert.page and not sent.alert.page):
            return True
        return max(0.0, live.now_s - sent.at_s) >= notify_policy.update_every_s

    def _lost_resolve(self, live: LiveState) -> Alert | None:
        """Make up a resolve that the log no longer holds, or the receiver's incident would stay open for ever."""
        for sent in self.told.values():
            if live.shows_firing(sent.alert) is not False:
                sent.missing_since_s = None
            elif sent.missing_since_s is None:
                sent.missing_since_s = live.now_s
            elif live.now_s - sent.missing_since_s > RESOLVE_LOST_AFTER_S:
                change = {"state": "resolved", "time": sent.missing_since_s, "revision": sent.alert.revision + 1}
                return sent.alert.model_copy(update=change)
        return None

    def _record_unconfirmed(self, firing: Alert) -> None:
        sent = self.told.get(firing.id)
        if firing.id in self.in_doubt and (sent is None or sent.alert.page != firing.page):
            self.told[firing.id] = SentAlert(alert=firing, at_s=None)

    def _pop_head(self) -> None:
        self.in_doubt.discard(self.queue.pop(0).id)
        self.failures = 0
