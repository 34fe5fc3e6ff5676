"""Gathers business events into minutes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from foreshock.analysis.windows.samples import BusinessSample

METRICS_MAX = 12
_SPAN_MAX_MINUTES = 60


class BusinessMinute(NamedTuple):
    metric: str
    is_count: bool
    minute: int  # since 1970
    value: float  # a count is for each minute


@dataclass
class _OpenMinutes:
    is_count: bool
    minutes: dict[int, float] = field(default_factory=dict)
    closed_minute: int | None = None


@dataclass
class BusinessMinutes:
    metrics: dict[str, _OpenMinutes] = field(default_factory=dict)

    def add(self, sample: BusinessSample) -> bool:
        """False if the pool already has as many metrics as are watched."""
        amount = sample.value if sample.increment is None else sample.increment
        if amount is None:
            return True
        name = sample.metric or "unnamed"
        if name not in self.metrics and len(self.metrics) >= METRICS_MAX:
            return False
        metric = self.metrics.setdefault(name, _OpenMinutes(is_count=sample.increment is not None))
        minute = max(int(sample.time // 60), (metric.closed_minute or 0) + 1)
        metric.minutes[minute] = amount + (metric.minutes.get(minute, 0.0) if metric.is_count else 0.0)
        return True

    def close(self, until_s: float) -> list[BusinessMinute]:
        """A count covers the time since the one before, since a minute with no event is unknown, not zero."""
        closed = []
        for name, metric in self.metrics.items():
            for minute in sorted(minute for minute in metric.minutes if (minute + 1) * 60 <= until_s):
                before, metric.closed_minute = metric.closed_minute, minute
                span = min(_SPAN_MAX_MINUTES, minute - before) if metric.is_count and before is not None else 1
                closed.append(BusinessMinute(name, metric.is_count, minute, metric.minutes.pop(minute) / span))
        return closed
