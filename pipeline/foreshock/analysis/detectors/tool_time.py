"""Compares the time that tools take with its baseline. Slow tools look like a shortage, but replicas do not help."""

from dataclasses import dataclass

from foreshock.analysis.detectors.base import Deviation, PoolView
from foreshock.analysis.windows.totals import Sum

_REQUESTS_MIN = 10
_SHARE_MIN = 0.2  # of all request time; below this, tools are too small a part to matter


@dataclass
class ToolTimeDetector:
    def step(self, view: PoolView) -> Deviation | None:
        """Mean tool time in milliseconds."""
        sums, usual_ms = view.last_two_minutes, view.baseline.per(Sum.TOOL_MS, Sum.TOOLED)
        if not usual_ms or sums[Sum.TOOLED] < _REQUESTS_MIN:
            return None
        matters = sums[Sum.TOOL_MS] >= _SHARE_MIN * sums[Sum.IN_FLIGHT_MS]
        return Deviation(sums[Sum.TOOL_MS] / sums[Sum.TOOLED] if matters else usual_ms, usual_ms)
