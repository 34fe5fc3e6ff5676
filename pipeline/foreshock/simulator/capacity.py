"""The true capacity of a set-up, measured by simulating it."""

from dataclasses import replace

import numpy as np

from foreshock.simulator.hardware import Hardware
from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.scenario import Scenario, Stream, Telemetry, value
from foreshock.simulator.simulation import Simulation
from foreshock.simulator.traffic import BLOCK_S, RequestGenerator

SILENT = Telemetry(requests=False, sample_every_s=None)
_TRIAL_REQUESTS = 9000


def saturation_rps(hardware: Hardware, stream: Stream, at_s: float = 0) -> float:
    """Requests a second that one saturated replica finishes, at the stream's mix at `at_s`. Its `rps` is ignored."""
    endings_s: list[float] = []
    replica = SimulatedReplica("trial", hardware, 0, lambda _, request: endings_s.append(request.ended_s))
    generator = RequestGenerator(
        _steady(stream, at_s, _TRIAL_REQUESTS / BLOCK_S), np.random.default_rng(0), hardware.kv_tokens
    )
    for request in generator.block(0):
        replica.offer(request)
    while replica.waiting:
        replica.advance(replica.clock_s + 1)
    settled = endings_s[len(endings_s) // 10 :]
    return (len(settled) - 1) / (settled[-1] - settled[0])


def objective_rps(hardware: Hardware, stream: Stream, replicas: int, objective_ms: float, at_s: float = 0) -> float:
    """The highest rate at which a whole pool gives 95% of requests their first token in time, to within 2%."""
    low, high = 0.0, 1.05 * replicas * saturation_rps(hardware, stream, at_s)
    for _ in range(6):
        rps = (low + high) / 2
        simulation = Simulation(Scenario(hardware, [_steady(stream, at_s, rps)], replicas, telemetry=SILENT))
        simulation.advance(round(min(max(_TRIAL_REQUESTS / rps, 600), 7200)))
        simulation.drain()
        low, high = (rps, high) if simulation.ledger.missed_share(objective_ms, start_s=60) <= 0.05 else (low, rps)
    return (low + high) / 2


def _steady(stream: Stream, at_s: float, rps: float) -> Stream:
    return replace(
        stream,
        rps=rps,
        input_tokens=value(stream.input_tokens, at_s),
        output_tokens=value(stream.output_tokens, at_s),
        cached_share=value(stream.cached_share, at_s),
        error_share=0,
    )
