"""Turns an estimate of load into the answer that people and autoscalers need: how long, and how many replicas."""

import math
from dataclasses import dataclass

from foreshock.analysis.capacity.costs import CEILINGS
from foreshock.analysis.capacity.trend import Trend
from foreshock.schemas.assessment import Capacity, Ceiling, Confidence, Engine, Side
from foreshock.schemas.events import Role

_BUSY = 0.66  # a trend is not extended from below this load
_NOISE_ALLOWED = 0.4  # standard errors
_SHIFT_CAUTION = 1.12  # growing prompts block queues in ways that the model only partly sees
_WARNED = 0.85
# Growth and headroom together, and less once overloaded: the first minute of a step can pass for a steep ramp.
_ALLOWANCE_MAX = 2.1
_MARGINS: dict[Confidence, float] = {"learning": 0.4, "estimated": 0.3, "calibrated": 0.1}


@dataclass(frozen=True)
class Serving:
    """The replicas that take traffic."""

    total: int
    prefill_only: int = 0
    counted: bool = True  # False if the number is unknown and the whole pool is taken as one

    @property
    def decoding(self) -> int:
        return self.total - self.prefill_only

    def by_ceiling(self) -> dict[Ceiling, int]:
        return {each: self.prefill_only or self.total if each == "prefill" else self.decoding for each in CEILINGS}


@dataclass(frozen=True)
class Horizon:
    cold_start_s: float
    headroom: float
    prompts_grow: bool


@dataclass(frozen=True)
class Estimate:
    load: Trend  # on the binding ceiling
    is_proven: bool  # the pool has long carried as much without trouble
    shares: dict[Ceiling, float]  # each known ceiling's load over that
    sustainable_rps: float | None
    confidence: Confidence
    engine: Engine


def capacity_of(estimate: Estimate, serving: Serving, horizon: Horizon, has_backlog: bool) -> Capacity:
    load, shares, sustainable_rps = estimate.load, estimate.shares, estimate.sustainable_rps
    # Only the part of a slope that stands out from its noise is reported.
    growth = load.per_minute * max(0.0, 1 - (load.per_minute_error / load.per_minute) ** 2) if load.per_minute else 0.0
    ahead = _load_ahead(estimate, horizon)
    # A pool that is warned about must get more replicas, even if its slope is too unsure to report.
    to_carry = max(load.level + max(0.0, growth) * horizon.cold_start_s / 60, min(ahead, _WARNED))
    to_carry = min(to_carry, max(1.1 * load.level, _ALLOWANCE_MAX * (1 - horizon.headroom) * min(1.0, load.level)))
    to_carry = max(to_carry, 1.0 * has_backlog)
    sides: dict[Role, Side] = {}
    if serving.prefill_only:
        sides["prefill"] = _side(estimate, serving.prefill_only, ("prefill",), to_carry, horizon)
        sides["decode"] = _side(estimate, serving.decoding, ("kv", "slots", "decode"), to_carry, horizon)
    parts = sides.values() or [_side(estimate, serving.total, CEILINGS, to_carry, horizon)]
    # The nearer a pool has come to its ceiling, the less of the way there is left to the model.
    margin = max(_MARGINS["calibrated"], _MARGINS[estimate.confidence] * (1 - 0.6 * min(1.0, load.level)))
    return Capacity(
        confidence=estimate.confidence,
        load=load.level,
        ceilings={each: share * load.level for each, share in shares.items()},
        binding=max(shares, key=shares.__getitem__),
        sustainable_rps=sustainable_rps,
        sustainable_rps_low=sustainable_rps and sustainable_rps * (1 - margin),
        sustainable_rps_high=sustainable_rps and sustainable_rps * (1 + margin),
        growth_per_min=growth,
        load_ahead=ahead,
        time_to_saturation_s=0.0 if load.level >= 1 else 60 * (1 - load.level) / growth if growth > 0 else None,
        replicas_needed=sum(max(1, each.replicas_needed or 0) for each in parts),
        sides=sides,
        engine=estimate.engine,
    )


def replicas_for_queue(waiting: float | None, running_each: float | None, serving: Serving) -> int | None:
    """With nothing learned: enough replicas to run what is waiting, up to three times the fleet."""
    if not waiting or waiting < 2 * serving.total:
        return None
    return math.ceil(serving.total * min(3.0, 1 + waiting / max(1.0, (running_each or 0) * serving.total)))


def _load_ahead(estimate: Estimate, horizon: Horizon) -> float:
    load, caution = estimate.load, _SHIFT_CAUTION if horizon.prompts_grow else 1.0
    if estimate.is_proven:
        return min(load.level, 1 - horizon.headroom, _BUSY)
    if estimate.confidence == "learning" or caution * (load.level - 0.5 * load.level_error) < _BUSY:
        return max(0.0, load.level - 2 * load.level_error)
    expected, error = load.at(horizon.cold_start_s)
    return max(0.0, caution * (expected - _NOISE_ALLOWED * error))


def _side(estimate: Estimate, replicas: int, ceilings: tuple[Ceiling, ...], to_carry: float, horizon: Horizon) -> Side:
    share = max((estimate.shares[each] for each in ceilings if each in estimate.shares), default=None)
    if share is None:
        return Side(replicas=replicas, load=None, replicas_needed=replicas)
    needed = math.ceil(replicas * share * to_carry / (1 - horizon.headroom) - 1e-9)
    return Side(replicas=replicas, load=share * estimate.load.level, replicas_needed=needed)
