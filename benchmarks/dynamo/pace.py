"""Checks that the mock kept its own pace, since it sleeps through each step and never makes up for waking late.

The coefficients are those of its default timing model, in lib/mocker/src/common/perf_model.rs of ai-dynamo/dynamo. They
serve only this check: the truth is measured.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.dynamo.truth import Timings
from foreshock.schemas.fields import epoch_s

_STEP_MS = (-25.74, 54.01, 5.74)  # a polynomial in the share of the KV cache in use
_PREFILL_MS = (4.209989e-7, 1.518344e-2, 16.50142)  # and one in the prompt tokens that a step reads


def stretch(timings: Timings, samples: Sequence[Mapping[str, Any]], start_s: float, end_s: float) -> float:
    """How much longer its tokens took than its formulas say, as a share. Good to a few hundredths."""
    seen = [each for each in samples if "kv_usage" in each and start_s < epoch_s(each["time"]) <= end_s]
    tokens_per_s = fmean(1000 * each["running"] / np.polyval(_STEP_MS, each["kv_usage"]) for each in seen)
    prompts = timings.prompts[(start_s < timings.first_token_s) & (timings.first_token_s <= end_s)]
    worker_s = (end_s - start_s) * len({each["replica"] for each in seen})
    decoding_s = worker_s - np.polyval(_PREFILL_MS, prompts).sum() / 1000
    return float(tokens_per_s * decoding_s / timings.streamed(start_s, end_s) - 1)
