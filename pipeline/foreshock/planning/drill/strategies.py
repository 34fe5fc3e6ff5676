"""The scaling strategies that a drill compares. Each advances a simulation by one period and then acts on it."""

from collections import deque
from math import ceil
from statistics import fmean
from typing import Protocol

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.plans.drill import QueueSetting, TrackedMetric, TrackingSetting
from foreshock.simulator.fleet import SimulatedFleet
from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.simulation import Simulation

PERIOD_S = 15  # the sync period of Kubernetes' autoscaler; no strategy acts sooner
TOLERANCE = 0.1  # and how far from its target it lets a metric stray
SCRAPE_S = 5  # as often as Foreshock samples the engines


class Controller(Protocol):
    def play(self, simulation: Simulation) -> object: ...


class NoAction:
    def play(self, simulation: Simulation) -> None:
        simulation.advance(PERIOD_S)


class PodAutoscaler:
    """The default behaviour of Kubernetes' autoscaler, which KEDA feeds: limited growth, and a wait to scale down."""

    def __init__(self, pool: PoolConfig, scale_down_after_s: int) -> None:
        self._pool = pool
        self._recent: deque[int] = deque(maxlen=max(scale_down_after_s // PERIOD_S, 1))

    def resize(self, fleet: SimulatedFleet, desired: int) -> None:
        self._recent.append(desired)
        if desired > fleet.wanted:
            wanted = min(desired, max(2 * fleet.wanted, fleet.wanted + 4))
        else:
            wanted = min(max(self._recent), fleet.wanted)
        fleet.wanted = max(self._pool.min_replicas, min(wanted, self._pool.max_replicas or wanted))


class QueueThreshold:
    """KEDA on the engines' summed queue."""

    def __init__(self, setting: QueueSetting, pool: PoolConfig) -> None:
        self._setting, self._autoscaler = setting, PodAutoscaler(pool, setting.scale_down_after_s)

    def play(self, simulation: Simulation) -> None:
        simulation.advance(PERIOD_S)
        fleet = simulation.fleet
        self._autoscaler.resize(fleet, ceil(fleet.waiting / self._setting.waiting_per_replica))


class TargetTracking:
    """KEDA on the engines' summed concurrency or KV use, with a target for each replica. The metric has no delay."""

    def __init__(self, setting: TrackingSetting, pool: PoolConfig) -> None:
        self._setting, self._autoscaler = setting, PodAutoscaler(pool, setting.scale_down_after_s)
        self._readings: deque[float] = deque(maxlen=max(setting.average_over_s // SCRAPE_S, 1))

    def play(self, simulation: Simulation) -> None:
        fleet = simulation.fleet
        for _ in range(PERIOD_S // SCRAPE_S):
            simulation.advance(SCRAPE_S)
            self._readings.append(sum(reading(self._setting.metric, replica) for replica in fleet.serving))
        needed = fmean(self._readings) / self._setting.target
        is_near = abs(needed - fleet.wanted) <= TOLERANCE * fleet.wanted
        self._autoscaler.resize(fleet, fleet.wanted if is_near else ceil(needed))


def reading(metric: TrackedMetric, replica: SimulatedReplica) -> float:
    return replica.in_flight if metric == "concurrency" else replica.kv_used / replica.hardware.kv_tokens


class Foreshock:
    """The real analysis, which sees only the simulation's telemetry and starts with no history."""

    def __init__(self, config: WatchConfig) -> None:
        self.watcher = Watcher(config)

    def play(self, simulation: Simulation) -> Outcome:
        outcome = self.watcher.observe(simulation.run(PERIOD_S))
        outcome.extend(self.watcher.advance(simulation.now_s))
        if outcome.statuses:
            status = outcome.statuses[-1]
            simulation.gateway.policy = status.policy
            if self.watcher.config.pool(status.pool).autoscaled:
                simulation.fleet.wanted = status.scale.replicas
        return outcome
