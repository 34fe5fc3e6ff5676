"""What the engines' gauges add to the curve: how much a replica holds when full, and how evenly the router spreads."""

import math
from dataclasses import dataclass, field

import numpy as np

from foreshock.analysis.arrays import MINUTE, DecayingSum, DecayingSumsByName, Floats, ratio
from foreshock.analysis.capacity.traffic import Traffic
from foreshock.analysis.windows.replicas import REPLICAS_MAX, Gauges
from foreshock.analysis.windows.series import Gauge
from foreshock.analysis.windows.totals import Sum
from foreshock.schemas.windows import WINDOW_S

_SIZE_HALF_LIFE_S = 240
# What is stated counts as much as one window of a full cache, or of this many requests: a near-idle gauge is noise.
_STATED_WEIGHT, _SLOTS_WEIGHT = 1.0, 20
_SIGHTINGS = 6
_BALANCE_HALF_LIFE_S = 600
_AT_RANDOM = (
    0.7  # variance over mean of the requests held; a little under Poisson's 1, since a window has several samples
)
_CHANCE = 2.5  # standard errors by which the fullest of many equal replicas may stand out


@dataclass
class Sizes:
    """What the records say is held, over the gauge, is the size as felt: with shared prefixes and whole blocks."""

    memory: DecayingSum = field(default_factory=lambda: DecayingSum(np.zeros(2)))
    batch: DecayingSum = field(default_factory=lambda: DecayingSum(np.zeros(2)))

    def learn(self, window: Traffic, recent: Traffic, gauges: Floats) -> None:
        if (pace := recent.pace) is None:
            return
        half_life_s = max(_SIZE_HALF_LIFE_S, 4 * recent.lifetime_s, 2 * recent.seconds)
        unrecorded = window.unrecorded(recent.unsized_share) / recent.sums[Sum.SIZED]  # in units of `recent`
        for sums, column, gauge in ((self.memory, Sum.HELD, Gauge.KV_USAGE), (self.batch, Sum.DECODED, Gauge.RUNNING)):
            if gauges[gauge] >= 0:
                held = (window.sums[column] + unrecorded * recent.sums[column]) / window.replica_s / pace
                sums.add(np.array([held, gauges[gauge]]), half_life_s)

    def kv_tokens(self, stated: float | None) -> float | None:
        held, used = self.memory.sums[[0, -1]].tolist()
        if stated:
            return float((max(0.0, held) + stated * _STATED_WEIGHT) / (used + _STATED_WEIGHT))
        return ratio(held, used) if held > 0 and self.memory.weight > MINUTE else None

    def decoding_slots(self, stated: float) -> float:
        """A slot is also held during prefill."""
        decoding, running = self.batch.sums[[0, -1]].tolist()
        return float(stated * (max(0.0, decoding) + _SLOTS_WEIGHT) / (running + _SLOTS_WEIGHT))


@dataclass
class Plateau:
    """Few engines report their slots. They show as a most that replicas run, at which requests wait."""

    most_running: float = 0.0
    sightings: int = 0
    has_run_fewer: bool = False  # a gauge that never moves shows no limit

    def learn(self, gauges: Gauges) -> None:
        for reading in (each for each in gauges.decoding if each.samples):
            self.has_run_fewer |= (
                reading.last_running < self.most_running or 0 < self.most_running < reading.last_running
            )
            if reading.last_running > self.most_running:
                self.most_running, self.sightings = reading.last_running, 0
            if reading.last_running == self.most_running:  # a true limit is seldom met without a queue
                self.sightings = max(0, min(3 * _SIGHTINGS, self.sightings + (1 if reading.last_waiting else -2)))

    @property
    def slots(self) -> float | None:
        return self.most_running if self.has_run_fewer and self.sightings >= _SIGHTINGS else None


@dataclass
class Balance:
    """A router that follows load keeps the replicas level. Under one that does not, the weakest fills first."""

    spread: DecayingSum = field(default_factory=lambda: DecayingSum(np.zeros(2)))  # of requests held: variance, mean
    # For each replica, its requests held and the pool's mean, then the same for KV use.
    held: DecayingSumsByName = field(default_factory=DecayingSumsByName)

    def learn(self, gauges: Gauges) -> None:
        now = {
            name: ((each.running or 0) + (each.waiting or 0), each.kv_usage or 0)
            for name, each in gauges.readings.items()
            if each.role != "prefill"
        }
        if len(now) < 2:
            self.held.sums = {} if now else self.held.sums
            return
        held, used = (sum(column) / len(now) for column in zip(*now.values(), strict=True))
        variance = sum((own - held) ** 2 for own, _ in now.values()) / (len(now) - 1)
        self.spread.add(np.array([variance, held]), _BALANCE_HALF_LIFE_S)
        self.held.sums = {name: sums for name, sums in self.held.sums.items() if name in now}
        rows = {name: [own, held, own_use, used] for name, (own, own_use) in now.items()}
        self.held.add(rows, 0.5 ** (WINDOW_S / _BALANCE_HALF_LIFE_S), REPLICAS_MAX)

    def sharing_a_queue(self, replicas: int) -> float:
        """All of them if the router follows load, and one if it picks at random."""
        return float(replicas ** (1 - min(1.0, (ratio(*self.spread.sums) or 0.0) / _AT_RANDOM)))

    def weakest(self, lifetime_s: float) -> tuple[float, float]:
        """How many times slower than the mean the slowest replica is, and how many times fuller the fullest."""
        slower = fuller = 1.0
        for own, mean, own_use, mean_use in self.held.sums.values():
            if mean > 0:
                chance = _CHANCE * math.sqrt(max(1.0, lifetime_s / WINDOW_S) / mean)
                use = own_use / mean_use if mean_use else own / mean
                # A larger replica that is sent more holds more requests too, but is no fuller for it.
                slower, fuller = max(slower, min(own / mean, use) - chance), max(fuller, use - chance)
        return slower, fuller
