"""Objectives are on the 95th percentile and the model gives means, so the tails are measured from the requests."""

import math
from dataclasses import dataclass

from foreshock.analysis.capacity.queueing_margin import MISSES_ON_AVERAGE
from foreshock.analysis.windows.histogram import VALUES, Histogram
from foreshock.schemas.windows import MEASURES, Measure

_GAIN = 8  # over the requests seen; about right for a tail that halves with every fifth more time
_REQUESTS_MAX = 2000  # so that it goes on following a change
_EXCESS_MAX = 5  # requests in one window, so that a burst moves it little
_RISE = 1.1
_FACTOR_MAX = 20.0


@dataclass
class Tail:
    """Follows the multiple of an expected time that only the allowance of requests passes (Robbins-Monro)."""

    factor: float
    requests: float = 100  # the first factor counts as this many

    def learn(self, histogram: Histogram, measure: Measure, expected_ms: float, fixed_ms: float = 0.0) -> None:
        buckets, counts = histogram.of(MEASURES.index(measure))
        excess = counts @ (VALUES[buckets] > fixed_ms + self.factor * expected_ms) - MISSES_ON_AVERAGE * counts.sum()
        self.requests = min(_REQUESTS_MAX, self.requests + float(counts.sum()))
        step = _GAIN / self.requests * max(-_EXCESS_MAX, min(_EXCESS_MAX, float(excess)))
        self.factor = max(1.0, min(_FACTOR_MAX, self.factor * math.exp(step)))


def quickest_ms(histogram: Histogram, measure: Measure, so_far_ms: float | None) -> float | None:
    """The least of recent windows. It rises slowly, since a thin window may hold no quick request."""
    buckets, _ = histogram.of(MEASURES.index(measure))
    if not len(buckets):
        return so_far_ms
    return min(float(VALUES[buckets[0]]), (so_far_ms + 1) * _RISE if so_far_ms is not None else math.inf)
