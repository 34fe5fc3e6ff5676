"""Notices one replica that queues while its peers have room: sticky routing, or a sick GPU."""

from dataclasses import dataclass, field
from statistics import median

from foreshock.analysis.detectors.base import Deviation, PoolView
from foreshock.analysis.windows.replicas import Gauges

_QUEUE_MIN = 3
_HOT = 2.0  # times what its peers hold; from here on its queue says nothing of the pool


@dataclass(frozen=True)
class Imbalance:
    hottest: Deviation | None = None  # the requests that the one queueing replica holds, against its peers
    queue: float = 0.0  # the part of the pool's queue that is due to the imbalance


@dataclass
class HotReplicaDetector:
    loads: dict[str, tuple[float, float]] = field(default_factory=dict)  # requests held and waiting, smoothed

    def step(self, view: PoolView) -> Imbalance | None:
        for gauges in view.new_gauges:
            self._learn(gauges)
        if len(self.loads) < 2:
            return Imbalance() if self.loads else None
        (name, (held, waiting)), *others = sorted(self.loads.items(), key=lambda each: -each[1][0])
        if waiting < _QUEUE_MIN or sum(queue for _, (_, queue) in others) > max(1.0, 0.1 * waiting):
            return Imbalance()
        peers_hold = max(1.0, median(load for _, (load, _) in others))
        queue = view.timeline.gauges.readings[name].last_waiting if held > _HOT * peers_hold else 0.0
        return Imbalance(Deviation(held, peers_hold, name), queue)

    def _learn(self, gauges: Gauges) -> None:
        loads = {}
        for name, reading in gauges.readings.items():
            if reading.role != "prefill":
                held, waiting = (reading.running or 0) + (reading.waiting or 0), reading.waiting or 0
                old_held, old_waiting = self.loads.get(name, (held, waiting))
                loads[name] = (old_held + held) / 2, (old_waiting + waiting) / 2
        self.loads = loads
