"""Compares the prefix cache's hit rate with its baseline. Mending a collapse is cheaper than replicas for it."""

from dataclasses import dataclass

from foreshock.analysis.arrays import ratio
from foreshock.analysis.detectors.base import Deviation, PoolView
from foreshock.analysis.windows.totals import Sum

_REQUESTS_MIN = 20
_SHARE_MIN = 0.15  # a cache that usually serves less than this has little to lose


@dataclass
class CacheHitsDetector:
    def step(self, view: PoolView) -> Deviation | None:
        """The share of prompt tokens that came from the cache."""
        sums, usual_prefilled = view.last_two_minutes, view.baseline.per(Sum.PREFILLED, Sum.SIZED_INPUT)
        prefilled = ratio(sums[Sum.PREFILLED], sums[Sum.SIZED_INPUT])
        if usual_prefilled is None or prefilled is None or sums[Sum.SIZED] < _REQUESTS_MIN:
            return None
        usual_share = 1 - usual_prefilled
        return Deviation(1 - prefilled if usual_share >= _SHARE_MIN else usual_share, usual_share)
