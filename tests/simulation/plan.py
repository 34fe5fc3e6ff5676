"""What a seed makes happen. Times are true seconds since the start.

A run is a series of shifts. In each, faults strike within a few minutes of each other, and a pool may be in breach
through all of them. Between two shifts lies a quiet night, or hours for which Foreshock is switched off.
"""

from dataclasses import dataclass, field
from random import Random

import numpy as np

MINUTE, HOUR = 60, 3600
RAMP_S = 15 * MINUTE  # from night to day; much faster, and a warning of a shortage would be right
RECEIVERS = ("pagerduty", "webhook")
BREACHES = {
    "chat": ("errors", "slow", "silence"),
    "embeddings": ("errors", "slow"),
    "provider": ("errors", "slow", "rejections"),
    "thin": (),  # too few requests for a share of them to mean anything
}
_STEPS_S = (20, 40, 100, 600, HOUR, 24 * HOUR)
_FAULTS_WITHIN_S = 4 * MINUTE
_BLIND_MAX_S = 3 * MINUTE
_IN_SIGHT_S = 7 * MINUTE  # a breach is lasting if it goes on for this long after the last fault that could hide it
_CALM_S = 9 * MINUTE
_LAST_STEPS_DOWN_S = 4 * MINUTE  # the ladder comes down a step in two minutes, so it outlasts the page


@dataclass(frozen=True)
class Span:
    start_s: float
    end_s: float
    kind: str
    target: str = ""
    amount: float = 0

    def covers(self, time_s):
        return self.start_s <= time_s < self.end_s


@dataclass
class Plan:
    seed: int
    pools: list[str]
    skews_s: dict[str, float]
    log_max_mb: int
    post_every_s: int
    faults: list[Span] = field(default_factory=list)
    breaches: list[Span] = field(default_factory=list)
    nights: list[Span] = field(default_factory=list)
    end_s: float = 0

    def random(self, purpose):
        """A stream for each purpose, so that a change in one part leaves the others' luck as it was."""
        return Random(f"{self.seed}/{purpose}")

    def active(self, kind, time_s, target=""):
        return [each for each in self.faults if (each.kind, each.target) == (kind, target) and each.covers(time_s)]

    def breach(self, pool, time_s):
        return next((each.kind for each in self.breaches if each.target == pool and each.covers(time_s)), None)

    def daylight(self, time_s):
        for night in self.nights:
            if night.covers(time_s):
                corners_s = [night.start_s, night.start_s + RAMP_S, night.end_s - RAMP_S, night.end_s]
                return float(np.interp(time_s, corners_s, [1, 0, 0, 1]))
        return 1.0


def plan_for(seed, shifts, night_s):
    random = Random(seed)
    pools = sorted(random.sample(list(BREACHES), 2))
    skews_s = {pool: random.choice((0, 0, 0, 0, 0, 3, -20, 25, -90, 120, -600, 2 * HOUR)) for pool in pools}
    plan = Plan(
        seed, pools, skews_s, log_max_mb=random.choice((1, 4096, 4096)), post_every_s=random.choice((5, 15, 15, 15))
    )
    for shift in range(shifts):
        if shift % 3 == 2:
            plan.nights.append(Span(plan.end_s, plan.end_s + 2 * RAMP_S + night_s, "night"))
            plan.end_s = plan.nights[-1].end_s
        elif shift:
            kind = random.choice(("crash", "restart"))
            plan.faults.append(Span(plan.end_s, plan.end_s + random.randint(10 * HOUR, 40 * HOUR), kind))
            plan.end_s = plan.faults[-1].end_s
        _add_shift(plan, random)
    plan.end_s += _LAST_STEPS_DOWN_S
    return plan


def _add_shift(plan, random):
    start_s = plan.end_s + random.randint(5 * MINUTE, 8 * MINUTE)
    kinds = ("crash", "crash", "restart", "host_clock", "sender_clock", "log", "history", "receiver", "rolling_update")
    faults = [
        _fault(kind, start_s + round(random.uniform(0, _FAULTS_WITHIN_S), 2), plan, random)
        for kind in random.sample(kinds, random.randint(2, 4))
    ]
    plan.faults += faults
    end_s = start_s + _FAULTS_WITHIN_S + _BLIND_MAX_S + _IN_SIGHT_S
    pool = random.choice(plan.pools)
    if BREACHES[pool] and random.random() < 0.8:
        plan.breaches.append(
            Span(start_s + random.randint(-MINUTE, MINUTE), end_s, random.choice(BREACHES[pool]), pool)
        )
    plan.end_s = end_s + _CALM_S


def _fault(kind, start_s, plan, random):
    end_s = start_s + random.randint(1, _BLIND_MAX_S)
    step_s = random.choice(_STEPS_S) * random.choice((-1, 1))
    match kind:
        case "crash":
            return Span(start_s, end_s, kind, amount=random.randint(0, 12))
        case "host_clock":
            return Span(start_s, end_s, kind, amount=step_s)
        case "sender_clock":
            return Span(start_s, end_s, kind, random.choice(plan.pools), step_s)
        case "history":
            return Span(start_s, start_s + random.randint(10, 15 * MINUTE), kind)
        case "receiver":
            return Span(start_s, start_s + random.randint(10, 8 * MINUTE), kind, random.choice(RECEIVERS))
        case _:
            return Span(start_s, end_s, kind)
