"""Tells from the traffic which stage a rollout is in, and since when. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foreshock.planning.forecast.models import Floats

_RECENT_REQUESTS, _RECENT_MINUTES = 1000, 5


@dataclass(frozen=True)
class TrafficSplit:
    """Requests in each minute that had any, oldest first."""

    starts_s: Floats
    new: Floats
    others: Floats


def stage_of(split: TrafficSplit, stages_percent: Sequence[float]) -> float:
    """The stage that makes the last minutes' split most likely. Thin traffic is read further back."""
    behind = np.cumsum((split.new + split.others)[::-1])
    minutes = max(_RECENT_MINUTES, int(np.searchsorted(behind, _RECENT_REQUESTS)) + 1)
    minutes = min(minutes, len(behind) - int(np.argmax(split.new > 0)))
    return max(stages_percent, key=lambda percent: float(_likelihoods(split, percent)[-minutes:].sum()))


def start_of(split: TrafficSplit, percent: float, stages_percent: Sequence[float]) -> float | None:
    """The minute from which this stage explains the split better than the one before. None if it never does."""
    first = int(np.argmax(split.new > 0))
    previous = max((stage for stage in stages_percent if stage < percent), default=percent / 20)
    gains = np.cumsum((_likelihoods(split, percent) - _likelihoods(split, previous))[first:][::-1])
    return float(split.starts_s[-1 - int(np.argmax(gains))]) if gains.max() > 0 else None


def _likelihoods(split: TrafficSplit, percent: float) -> Floats:
    share = min(percent / 100, 0.99)  # even at 100%, a few requests reach other versions
    logs: Floats = split.new * np.log(share) + split.others * np.log1p(-share)
    return logs
