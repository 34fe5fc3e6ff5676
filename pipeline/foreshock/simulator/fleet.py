"""The replicas of a pool behind their load balancer: starting, serving, draining, and their faults."""

from collections.abc import Callable
from random import Random

from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.scenario import Fault, Scenario
from foreshock.simulator.traffic import Request


class SimulatedFleet:
    def __init__(self, scenario: Scenario, random: Random, on_end: Callable[[SimulatedReplica, Request], None]) -> None:
        self._scenario, self._random, self._on_end = scenario, random, on_end
        self.wanted = scenario.replicas
        self.replica_s = 0.0  # billed replica-seconds, which include starting and draining
        self._made = 0
        self.serving = [self._make(ready_s=0) for _ in range(scenario.replicas)]
        self.starting: list[SimulatedReplica] = []
        self.draining: list[SimulatedReplica] = []
        self.retired: list[SimulatedReplica] = []  # since they were last reported
        self._affected: dict[Fault, list[SimulatedReplica]] = {}
        self._hot: list[tuple[SimulatedReplica, float]] = []

    @property
    def in_flight(self) -> int:
        return sum(replica.in_flight for replica in self.serving + self.draining)

    @property
    def waiting(self) -> int:
        return sum(len(replica.waiting) for replica in self.serving)

    def affected_by(self, kind: str) -> list[SimulatedReplica]:
        return [replica for fault, replicas in self._affected.items() if fault.kind == kind for replica in replicas]

    def route(self, request: Request) -> bool:
        """Give a request to the less busy of two replicas picked at random. False if none serves."""
        if not (count := len(self.serving)):
            return False
        random, now_s = self._random.random, request.arrived_s
        place = int(random() * count)
        first, second = self.serving[place], self.serving[(place + 1 + int(random() * (count - 1))) % count]
        for replica, factor in self._hot:
            if random() < (factor - 1) / count:
                first = second = replica
        first.advance(now_s)
        second.advance(now_s)
        (second if second.in_flight < first.in_flight else first).offer(request)
        return True

    def advance(self, until_s: float) -> None:
        for replica in self.serving + self.draining:
            replica.advance(until_s)

    def reconcile(self, now_s: int) -> None:
        """Once a second: expire requests, apply faults, and start or drain replicas to match `wanted`."""
        for replica in self.serving + self.draining:
            replica.advance(now_s)
            if replica.waiting:
                replica.expire(now_s)
        self.replica_s += len(self.serving) + len(self.starting) + len(self.draining)
        for fault in self._scenario.faults:
            if (fault.start_s <= now_s < fault.end_s) != (fault in self._affected):
                self._toggle(fault, now_s)
        self._resize(now_s)
        while self.starting and self.starting[0].ready_s <= now_s:
            self.serving.append(self.starting.pop(0))
        if self.draining:
            self.retired += [replica for replica in self.draining if not replica.in_flight]
            self.draining = [replica for replica in self.draining if replica.in_flight]
        if self._affected or self._hot:
            hot = ((fault, replicas) for fault, replicas in self._affected.items() if fault.kind == "hot")
            self._hot = [(each, fault.factor) for fault, replicas in hot for each in replicas if each in self.serving]

    def _resize(self, now_s: int) -> None:
        present = len(self.serving) + len(self.starting) + len(self.affected_by("lost"))
        self.starting += [self._make(now_s + self._scenario.cold_start_s) for _ in range(self.wanted - present)]
        for _ in range(present - self.wanted):
            if self.starting:
                self.retired.append(self.starting.pop())
            elif len(self.serving) > 1 or (self.serving and not self.wanted):
                self.draining.append(self.serving.pop())

    def _toggle(self, fault: Fault, now_s: int) -> None:
        begins = fault not in self._affected
        replicas = self.serving[: fault.replicas] if begins else self._affected.pop(fault)
        if begins:
            self._affected[fault] = replicas
        for replica in replicas:
            if fault.kind == "slow":
                replica.slowdown = fault.factor if begins else 1.0
            elif fault.kind == "stalled":
                replica.stalled = begins
            elif fault.kind == "lost" and begins:
                self.serving.remove(replica)
                replica.crash(now_s)

    def _make(self, ready_s: float) -> SimulatedReplica:
        self._made += 1
        return SimulatedReplica(f"{self._scenario.pool}-{self._made}", self._scenario.hardware, ready_s, self._on_end)
