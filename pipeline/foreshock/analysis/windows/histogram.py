"""Log-bucket histograms. They merge without loss, so any range of windows has true quantiles.

All of a window's measures share one sparse histogram: a code is a measure's number times `SPAN` plus a bucket.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np

from foreshock.analysis.arrays import Columns, Floats, Ints
from foreshock.schemas.windows import BUCKET_FLOOR, BUCKET_GROWTH, MEASURES, Measure

SPAN = 2048
# Two more that the capacity model reads and history does not: milliseconds for each output token, counted by tokens,
# and the uncached part of each prompt.
PACE, PREFILLED = len(MEASURES), len(MEASURES) + 1
VALUES: Floats = np.concatenate([[0.0], BUCKET_FLOOR * BUCKET_GROWTH ** np.arange(SPAN - 1)])

_QUANTILES = np.array([0.5, 0.95, 0.99])
_STARTS = np.arange(len(MEASURES) + 1) * SPAN
_PARTS_MAX = 64
_MEASURES = Columns("measures", (*MEASURES, "pace", "prefilled"), span=SPAN)


def bucket_of(values: Floats) -> Ints:
    """
    >>> float(VALUES[bucket_of(np.array([250.0]))[0]].round())
    250.0
    """
    steps = np.log(np.maximum(values, BUCKET_FLOOR) / BUCKET_FLOOR) * (1 / math.log(BUCKET_GROWTH))
    buckets: Ints = np.minimum(steps + 1.5, SPAN - 1).astype(np.int64)
    buckets[values < BUCKET_FLOOR] = 0
    return buckets


@dataclass
class Histogram:
    """Merging only collects parts; they are added up when someone looks."""

    # Each has rising codes and their counts.
    parts: Annotated[list[tuple[Ints, Floats]], _MEASURES] = field(default_factory=list)

    @classmethod
    def merged(cls, histograms: Iterable["Histogram"]) -> "Histogram":
        return cls([part for histogram in histograms for part in histogram.parts])

    def add(self, other: "Histogram") -> None:
        self.parts += other.parts
        if len(self.parts) > _PARTS_MAX:
            self.compact()

    def compact(self) -> None:
        if len(self.parts) > 1:
            codes, counts = zip(*self.parts, strict=True)
            dense = np.bincount(np.concatenate(codes), np.concatenate(counts)).astype(np.float64, copy=False)
            used = np.flatnonzero(dense > 0)
            self.parts = [(used, dense[used])]

    def of(self, measure: int) -> tuple[Ints, Floats]:
        """One measure's buckets and counts."""
        self.compact()
        if not self.parts:
            return np.zeros(0, np.int64), np.zeros(0)
        codes, counts = self.parts[0]
        start, end = codes.searchsorted((measure * SPAN, (measure + 1) * SPAN))
        return codes[start:end] - measure * SPAN, counts[start:end]

    def summaries(self) -> Iterator["Summary"]:
        """Each measure that has values, with p50, p95 and p99 by nearest rank."""
        self.compact()
        if not self.parts or not len(self.parts[0][0]):
            return
        codes, counts = self.parts[0]
        buckets, seen, bounds = codes % SPAN, counts.cumsum(), codes.searchsorted(_STARTS)
        before = np.append(0, seen)[bounds]
        sizes = before[1:] - before[:-1]
        ranks = seen.searchsorted(before[:-1, None] + sizes[:, None] * _QUANTILES - 1e-6)
        quantiles = VALUES[buckets.take(ranks, mode="clip")].round(4).tolist()
        for measure, (start, end), total, (p50, p95, p99) in zip(
            MEASURES, pairwise(bounds.tolist()), sizes.tolist(), quantiles, strict=True
        ):
            if total:
                yield Summary(measure, int(total), p50, p95, p99, buckets[start:end], counts[start:end])


class Summary(NamedTuple):
    measure: Measure
    total: int
    p50: float
    p95: float
    p99: float
    buckets: Ints
    counts: Floats
