"""Runs a scenario: clients send requests, the gateway admits them, the fleet serves them, and failures are retried."""

from collections import deque
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from math import inf
from operator import attrgetter
from random import Random

import numpy as np
import pyarrow as pa

from foreshock.simulator.fleet import SimulatedFleet
from foreshock.simulator.gateway import SimulatedGateway
from foreshock.simulator.ledger import RequestLedger
from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.scenario import Scenario, value
from foreshock.simulator.telemetry import TelemetryReporter
from foreshock.simulator.traffic import BLOCK_S, Request, RequestGenerator

START_S = 1_767_225_600  # 2026-01-01T00:00:00Z
BUSINESS_EVERY_S = 10
_CLOSED_BY = {"signups": "registration", "subscriptions": "subscription"}


class Simulation:
    """Between calls, close the loop by setting `fleet.wanted` and `gateway.policy`."""

    def __init__(self, scenario: Scenario, seed: int = 0, start_s: float = START_S) -> None:
        self.scenario, self.start_s, self.elapsed_s = scenario, start_s, 0
        self._random, self._business_random = Random(seed), np.random.default_rng([seed, 0])
        self.fleet = SimulatedFleet(scenario, self._random, self._left_replica)
        self.gateway = SimulatedGateway(self._random, self._in_flight)
        self.ledger = RequestLedger()
        self.smaller: Simulation | None = None  # takes what the policy reroutes
        self._reporter = TelemetryReporter(scenario, seed, start_s)
        self._generators = [
            RequestGenerator(stream, np.random.default_rng([seed, number]), scenario.hardware.kv_tokens)
            for number, stream in enumerate(scenario.streams, 1)
        ]
        self._fresh: deque[Request] = deque()
        self._later: list[tuple[float, int, Request]] = []  # a heap of retries and rerouted requests
        self._order = count()

    @property
    def now_s(self) -> float:
        return self.start_s + self.elapsed_s

    def run(self, seconds: int) -> pa.Table:
        """Advance the simulation, and return the events of that time in order."""
        self.advance(seconds)
        return self._reporter.take(self.elapsed_s)

    def advance(self, seconds: int) -> None:
        for _ in range(seconds):
            if self.elapsed_s % BLOCK_S == 0:
                drawn = [request for generator in self._generators for request in generator.block(self.elapsed_s)]
                self._fresh.extend(sorted(drawn, key=attrgetter("arrived_s")))
            self._play_second()

    def drain(self) -> None:
        """Stop new requests, and run until the ledger has an entry for every request that was made."""
        self._fresh.clear()
        self._generators.clear()
        stuck = (replica for replica in self.fleet.serving + self.fleet.draining if replica.stalled)
        for replica in stuck:
            replica.stalled = False
        while self._later or self.fleet.in_flight:
            self._play_second()

    def send(self, request: Request) -> None:
        """Have a request arrive at its `arrived_s`, or as soon after as is still possible."""
        request.arrived_s = max(request.arrived_s, self.elapsed_s)
        heappush(self._later, (request.arrived_s, next(self._order), request))

    def _play_second(self) -> None:
        fresh, later, end_s = self._fresh, self._later, self.elapsed_s + 1
        while True:
            fresh_s, later_s = fresh[0].arrived_s if fresh else inf, later[0][0] if later else inf
            if fresh_s >= end_s and later_s >= end_s:
                break
            self._arrive(fresh.popleft() if fresh_s <= later_s else heappop(later)[2])
        self.elapsed_s = end_s
        self.fleet.reconcile(end_s)
        if (every_s := self.scenario.telemetry.sample_every_s) and end_s % every_s == 0:
            self._reporter.sample(end_s, self.fleet)
        if end_s % BUSINESS_EVERY_S == 0:
            self._emit_business_events()

    def _arrive(self, request: Request) -> None:
        request.deadline_s = request.arrived_s + self.scenario.clients.timeout_s
        verdict = self.gateway.judge(request)
        if verdict == "reroute" and self.smaller:
            self.smaller.send(request)
        elif verdict == "reject" or request.fails or not self.fleet.route(request):
            request.ended_s, request.status = request.arrived_s, "rejected" if verdict == "reject" else "error"
            self._ended(request)

    def _in_flight(self, now_s: float) -> int:
        self.fleet.advance(now_s)
        return self.fleet.in_flight

    def _left_replica(self, replica: SimulatedReplica, request: Request) -> None:
        if self.scenario.telemetry.counters:
            self._reporter.count(replica, request)
        if request.tool_calls and request.status == "ok":
            request.ended_s += request.tool_calls * request.tool_call_ms / 1000
        self._ended(request)

    def _ended(self, request: Request) -> None:
        self._reporter.request(request)
        clients = self.scenario.clients
        if request.status == "ok" or request.attempt > clients.retries:
            self.ledger.close(request)
            return
        wait_s = clients.backoff_s * 2 ** (request.attempt - 1)
        if request.status == "rejected" and self._random.random() < clients.heed_retry_after:
            wait_s = max(wait_s, self.gateway.policy.retry_after_s)
        retry = replace(request, attempt=request.attempt + 1, fails=False, generated=0)
        retry.admitted_s = retry.first_token_s = None
        retry.arrived_s = request.ended_s + wait_s * self._random.uniform(1, 1.5)
        self.send(retry)

    def _emit_business_events(self) -> None:
        policy = self.gateway.policy
        for metric, rate in self.scenario.business.items():
            events = int(self._business_random.poisson(value(rate, self.elapsed_s) * BUSINESS_EVERY_S))
            closed = policy.enforce and metric in _CLOSED_BY and not getattr(policy.switches, _CLOSED_BY[metric])
            self._reporter.business(self.elapsed_s, metric, 0 if closed else events)
