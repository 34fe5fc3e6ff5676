"""Prompt lengths in coarse bins, 7% wide, from one token to ten million."""

import numpy as np

from foreshock.analysis.arrays import Floats
from foreshock.analysis.windows.histogram import VALUES, Histogram, bucket_of
from foreshock.schemas.windows import MEASURES

BINS = 256
_BUCKETS_A_BIN = 4
_FIRST_BUCKET = int(bucket_of(np.ones(1))[0])
INPUT = MEASURES.index("input_tokens")
LENGTHS: Floats = VALUES[_FIRST_BUCKET + _BUCKETS_A_BIN // 2 :: _BUCKETS_A_BIN][:BINS]


def prompts_by_bin(histogram: Histogram, measure: int = INPUT) -> Floats | None:
    """None if it holds no prompt."""
    buckets, counts = histogram.of(measure)
    if not len(buckets):
        return None
    bins = np.clip((buckets - _FIRST_BUCKET) // _BUCKETS_A_BIN, 0, BINS - 1)
    return np.bincount(bins, counts, BINS).astype(np.float64, copy=False)
