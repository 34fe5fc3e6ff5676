"""Sources whose clocks differ from Foreshock's, and the correction of their events' times.

An event's lead is its time less the wall-clock time at which it came: the sender's skew, less the delay on the way. So
the highest lead is the best measure of the skew. It is believed once it has held still, which a backlog's never does.
"""

from dataclasses import dataclass, field

AHEAD_MAX_S = 30  # a lead up to this needs no correction
BEHIND_MAX_S = 1800  # a sender that is less far behind is analysed in its own time, unless that makes it late
SOURCES_MAX = 32
DELAY_MAX_S = 65  # for which a sender may hold an event

_STEADY_WITHIN_S = 10
_CONFIRM_EVERY_S = 10
_CONFIRMATIONS_BEHIND = 4  # a lead that is ahead needs one, since no backlog comes from the future
_UNCONFIRMED_MAX_S = 90
_LEFT_OUT_NEWS_S = 60
_MENDED_AFTER_S = 120
_FORGET_S = 3600


@dataclass(frozen=True)
class Skew:
    source: str
    ahead_s: float  # negative if it is behind
    is_steady: bool  # if not, its events are left out


@dataclass
class _SkewedSource:
    """Times are by the wall clock."""

    lead_s: float  # the highest lately, of the events that `steady_s` does not explain
    confirmed_at_s: float
    seen_at_s: float  # the last event that was out of place
    confirmations: int = 0
    steady_s: float | None = None
    left_out_since_s: float | None = None
    is_corrected: bool = False

    def explains(self, lead_s: float) -> bool:
        """The clock may have been mended. And gateways that give no name share a record, though not a clock."""
        if self.steady_s is None or abs(lead_s) < abs(lead_s - self.steady_s):
            return False
        return -DELAY_MAX_S <= lead_s - self.steady_s <= AHEAD_MAX_S

    def learn(self, lead_s: float, wall_s: float) -> None:
        waited_s = abs(wall_s - self.confirmed_at_s)
        if not self.confirmations and waited_s < _CONFIRM_EVERY_S:
            self.lead_s = max(self.lead_s, lead_s)
        elif abs(lead_s - self.lead_s) > _STEADY_WITHIN_S:
            if lead_s > self.lead_s or waited_s > _UNCONFIRMED_MAX_S:
                self.lead_s, self.confirmed_at_s, self.confirmations = lead_s, wall_s, 0
        elif waited_s >= _CONFIRM_EVERY_S:
            self.confirmed_at_s, self.confirmations = wall_s, self.confirmations + 1
            if self.confirmations >= (1 if self.lead_s > AHEAD_MAX_S else _CONFIRMATIONS_BEHIND):
                self.steady_s, self.left_out_since_s = self.lead_s, None
                self.is_corrected = self.lead_s < -BEHIND_MAX_S  # its alerts would be too old to send


@dataclass
class SourceSkews:
    sources: dict[str, _SkewedSource] = field(default_factory=dict)

    def correction_s(self, source: str, lead_s: float, wall_s: float, *, is_late: bool, is_ahead: bool) -> float:
        """Learn from one event, and return what to take off its time.

        A source is corrected only once it would be left out. Until then the pool keeps that source's time, and moving
        its events back would fill the same windows twice.
        """
        record = self.sources.get(source)
        if is_late or not -BEHIND_MAX_S <= lead_s <= AHEAD_MAX_S:
            if record is None:
                if len(self.sources) >= SOURCES_MAX:
                    return 0.0
                record = self.sources[source] = _SkewedSource(lead_s, wall_s, wall_s)
            record.seen_at_s = wall_s
            if not record.explains(lead_s):
                record.learn(lead_s, wall_s)
        elif record and abs(wall_s - record.seen_at_s) > _MENDED_AFTER_S:
            del self.sources[source]
            return 0.0
        if record is None or not record.explains(lead_s):
            return 0.0
        record.is_corrected |= is_late or is_ahead
        return (record.steady_s or 0.0) if record.is_corrected else 0.0

    def correct_all(self) -> None:
        for record in self.sources.values():
            record.is_corrected = True

    def note_left_out(self, source: str, wall_s: float) -> None:
        if (record := self.sources.get(source)) and record.left_out_since_s is None:
            record.left_out_since_s = wall_s

    def worst(self, wall_s: float) -> Skew | None:
        """Of those that have lasted. Sources that have gone are forgotten."""
        self.sources = {name: each for name, each in self.sources.items() if abs(wall_s - each.seen_at_s) <= _FORGET_S}
        lasting = [
            Skew(name, each.steady_s or each.lead_s, each.steady_s is not None)
            for name, each in self.sources.items()
            if each.steady_s or each.seen_at_s - (each.left_out_since_s or each.seen_at_s) >= _LEFT_OUT_NEWS_S
        ]
        return max(lasting, key=lambda skew: abs(skew.ahead_s), default=None)
