"""The scaling strategies that a drill compares. Each advances a simulation by one period and then acts on it."""

from collections import deque
from dataclasses import dataclass, field
from math import ceil
from typing import Protocol

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.plans.drill import QueueSetting
from foreshock.simulator.simulation import Simulation

PERIOD_S = 15  # the sync period of Kubernetes' autoscaler; no strategy acts sooner


class Controller(Protocol):
    def play(self, simulation: Simulation) -> object: ...


class NoAction:
    def play(self, simulation: Simulation) -> None:
        simulation.advance(PERIOD_S)


@dataclass
class QueueThreshold:
    """KEDA on the engines' summed queue, with the default behaviour of Kubernetes' autoscaler."""

    setting: QueueSetting
    pool: PoolConfig
    _recent: deque[int] = field(default_factory=deque)

    def play(self, simulation: Simulation) -> None:
        simulation.advance(PERIOD_S)
        fleet = simulation.fleet
        self._recent.append(ceil(fleet.waiting / self.setting.waiting_per_replica))
        if len(self._recent) > self.setting.scale_down_after_s // PERIOD_S:
            self._recent.popleft()
        if self._recent[-1] > fleet.wanted:
            wanted = min(self._recent[-1], max(2 * fleet.wanted, fleet.wanted + 4))
        else:
            wanted = min(max(self._recent), fleet.wanted)
        fleet.wanted = max(self.pool.min_replicas, min(wanted, self.pool.max_replicas or wanted))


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
