"""The surges that a drill plays. Each multiplies the traffic or lengths of a pool that starts at moderate load."""

from dataclasses import dataclass
from math import ceil

from foreshock.errors import UserError
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.plans.drill import SurgeName
from foreshock.schemas.status import PoolStatus
from foreshock.simulator.capacity import saturation_rps
from foreshock.simulator.hardware import HARDWARE, Hardware
from foreshock.simulator.scenario import Clients, Fault, Scenario, Stream

MINUTES = 90
START_LOAD = 0.6
# An idle replica prefills nearly every prompt within this objective, so more replicas could prevent any miss.
POOL = PoolConfig(ttft_p95_ms=4000)
INPUT_SPREAD = 0.7
CLIENTS = Clients(timeout_s=30, retries=2)
ROOM_TO_GROW = 4  # max_replicas over the starting fleet, where none is configured
# A larger pool is scaled down to these limits, which keeps a drill to minutes.
REPLICAS_MAX, RPS_MAX = 16, 20

Shape = tuple[tuple[float, float], ...]  # (minute, factor) points
_LEVEL: Shape = ((0, 1),)


@dataclass(frozen=True)
class PoolSetup:
    """A pool before the surge."""

    hardware: Hardware
    replicas: int
    input_tokens: float = 1000
    output_tokens: float = 250
    cached_share: float = 0
    load: float = START_LOAD
    pool: PoolConfig = POOL

    def settings(self) -> PoolConfig:
        """Every strategy gets the same bounds."""
        most = self.pool.max_replicas or self.replicas * ROOM_TO_GROW
        bounds = {"min_replicas": min(self.replicas, most), "max_replicas": most}
        return self.pool.model_copy(update=bounds | {"autoscaled": True, "shadow": False, "smaller_pool": None})

    def replica_rps(self) -> float:
        mix = Stream(1, self.input_tokens, self.output_tokens, INPUT_SPREAD, cached_share=self.cached_share)
        return saturation_rps(self.hardware, mix)


@dataclass(frozen=True)
class Surge:
    description: str
    setup: PoolSetup
    traffic: Shape = _LEVEL
    prompts: Shape = _LEVEL
    answers: Shape = _LEVEL
    lost_at_minute: float | None = None

    def scenario(self, setup: PoolSetup) -> Scenario:
        stream = Stream(
            rps=_scaled(self.traffic, setup.load * setup.replicas * setup.replica_rps()),
            input_tokens=_scaled(self.prompts, setup.input_tokens),
            output_tokens=_scaled(self.answers, setup.output_tokens),
            input_spread=INPUT_SPREAD,
            cached_share=setup.cached_share,
        )
        faults = []
        if self.lost_at_minute is not None:
            faults = [Fault("lost", self.lost_at_minute * 60, self.lost_at_minute * 60 + 30, ceil(setup.replicas / 3))]
        cold_start_s = setup.pool.cold_start_s
        return Scenario(setup.hardware, [stream], setup.replicas, "drill", cold_start_s, faults, CLIENTS)


SURGES: dict[SurgeName, Surge] = {
    "ramp": Surge(
        "traffic climbs to 2.5 times in 25 minutes",
        PoolSetup(HARDWARE["70b-4xa100"], 4),
        traffic=((15, 1), (40, 2.5), (55, 2.5), (70, 1)),
    ),
    "launch": Surge(
        "traffic doubles in 6 minutes and fades",
        PoolSetup(HARDWARE["70b-2xh100"], 5, load=0.55),
        traffic=((20, 1), (26, 2), (45, 2), (75, 1)),
    ),
    "prompts": Surge(
        "prompts grow to 2.5 times in 25 minutes, at the same rate",
        PoolSetup(HARDWARE["8b-rtx4090"], 4, input_tokens=1200, output_tokens=300, load=0.55),
        prompts=((15, 1), (40, 2.5), (60, 2.5), (70, 1)),
    ),
    "answers": Surge(
        "answers grow to 2.2 times in 20 minutes, at the same rate",
        PoolSetup(HARDWARE["8b-l4"], 10, input_tokens=500, output_tokens=200),
        answers=((15, 1), (35, 2.2), (60, 2.2), (70, 1)),
    ),
    "outage": Surge(
        "traffic doubles, and at the peak replicas are lost: a third as many as the pool began with",
        PoolSetup(HARDWARE["70b-4xa100"], 6, output_tokens=400),
        traffic=((10, 1), (35, 2), (60, 2), (75, 1)),
        lost_at_minute=45,
    ),
    "waves": Surge(
        "two waves of 2 and 2.4 times, 40 minutes apart",
        PoolSetup(HARDWARE["70b-4xh100"], 4, input_tokens=2500, output_tokens=300, cached_share=0.3),
        traffic=((10, 1), (25, 2), (38, 1), (50, 1), (65, 2.4), (82, 1)),
    ),
}


def learned_setup(status: PoolStatus, pool: PoolConfig) -> tuple[PoolSetup, list[str]]:
    """A real pool as the capacity model knows it, and what had to be assumed."""
    assessment, capacity = status.assessment, status.assessment.capacity
    engine, mix, serving = capacity.engine, assessment.mix, assessment.replicas or pool.replicas
    if not (mix and serving and engine.token_ms and capacity.sustainable_rps):
        raise UserError(f"the capacity of {status.pool} is not known yet; let it see traffic, or leave the pool out")
    hardware = Hardware(
        step_ms=engine.token_ms,
        sequence_ms=0,
        context_ms=engine.context_ms_per_token or 0,
        prefill_ms=engine.prefill_ms_per_token or 0,
        kv_tokens=max(round(engine.kv_tokens or 10**7), 64),
        max_running=max(round(engine.max_running or 256), 1),
    )
    replica_rps, load = capacity.sustainable_rps / serving, min(max(capacity.load or 0, 0.3), 0.8)
    replicas = max(min(serving, REPLICAS_MAX, int(RPS_MAX / (load * replica_rps))), 1)
    most = pool.max_replicas and max(round(pool.max_replicas * replicas / serving), 1)
    pool = pool.model_copy(update={"cold_start_s": assessment.cold_start_s, "max_replicas": most, "replicas": None})
    cached_share = min(mix.cached_tokens / max(mix.input_tokens, 1), 1)
    setup = PoolSetup(hardware, replicas, max(mix.input_tokens, 1), max(mix.output_tokens, 1), cached_share, load, pool)
    notes = [
        f"The engine and the mean request ({mix.input_tokens:.0f} tokens in, {mix.output_tokens:.0f} out) are those "
        f"learned for {status.pool}. A simulated replica sustains {setup.replica_rps():.3g} requests a second; the "
        f"estimate for a real one is {replica_rps:.3g}.",
        f"The pool starts at {load:.0%} load: its latest, kept between 30% and 80%.",
    ]
    if replicas < serving:
        notes.append(
            f"{replicas} replicas stand for the pool's {serving}; a small pool queues sooner than a large one."
        )
    return setup, notes


def _scaled(shape: Shape, usual: float) -> list[tuple[float, float]]:
    return [(minute * 60, factor * usual) for minute, factor in shape]
