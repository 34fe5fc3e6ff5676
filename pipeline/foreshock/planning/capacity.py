"""What one replica of a pool can do, as learned from telemetry or a load test, carried over to other lengths."""

import math
from dataclasses import dataclass, field

from foreshock.analysis.capacity.costs import idle_ms, sustainable_rps
from foreshock.errors import UserError
from foreshock.planning.context import PlanningContext
from foreshock.planning.words import CEILING_WORDS, figure, moment
from foreshock.schemas.assessment import Assessment, Ceiling, Engine, Mix
from foreshock.schemas.plans.load_test import LoadTestReport
from foreshock.schemas.status import PoolStatus


@dataclass(frozen=True)
class ReplicaCapacity:
    rps: float
    mix: Mix
    """The lengths at which it sustains `rps`."""
    source: str
    engine: Engine = field(default_factory=Engine)
    trusted: bool = True
    """False while the capacity model is still learning. The rate may then be shown, but reserves no replicas."""

    def rps_at(self, mix: Mix, engine: Engine | None = None) -> float:
        """The rate at other lengths. The engine's costs only scale `rps`, so that its calibration is kept."""
        known, wanted = sustainable_rps(self.engine, self.mix), sustainable_rps(engine or self.engine, mix)
        if known and wanted:
            return self.rps * min(wanted.values()) / min(known.values())
        return self.rps / max(  # without learned costs, scale by whichever length grew most
            max(mix.input_tokens, 1) / max(self.mix.input_tokens, 1),
            max(mix.output_tokens, 1) / max(self.mix.output_tokens, 1),
        )

    def binding_at(self, mix: Mix, engine: Engine | None = None) -> Ceiling | None:
        ceilings = sustainable_rps(engine or self.engine, mix)
        return min(ceilings, key=ceilings.__getitem__, default=None)

    def check_fits(self, mix: Mix) -> None:
        """Refuses lengths for which no number of replicas would be a true answer."""
        if mix.output_tokens and not self.mix.output_tokens:
            raise UserError("output_tokens: this pool generates none, so their cost is not known; leave it out")
        if not self.meets_objectives(mix):
            raise UserError(
                f"requests of {lengths(mix)} miss the pool's objective on duration even on an idle replica, "
                "so more replicas would not help; shorten them or loosen the objective"
            )

    def meets_objectives(self, mix: Mix) -> bool:
        """False if such a request takes too long even alone, where the pool's own requests do not."""
        limit_ms = self.engine.mean_limits_ms.get("duration", math.inf)
        own_ms, asked_ms = (idle_ms(self.engine, each)["duration"] for each in (self.mix, mix))
        return asked_ms < limit_ms or asked_ms <= own_ms

    def assumption(self, asked: Mix | None = None) -> str:
        """`asked` is the request that the plan is about, if it may differ."""
        binding = self.binding_at(asked or self.mix)
        limit = f" The lowest ceiling is its {CEILING_WORDS[binding]}." if binding else ""
        return (
            f"One replica sustains {figure(self.rps)} requests a second at {lengths(self.mix)} ({self.source}).{limit}"
        )


def lengths(mix: Mix) -> str:
    answer = f" + {figure(mix.output_tokens)}" if mix.output_tokens else ""
    return f"{figure(mix.input_tokens)}{answer} tokens"


def with_lengths(mix: Mix, input_tokens: float | None, output_tokens: float | None) -> Mix:
    """The same share of the prompt stays cached. None keeps a length as it is."""
    prompt = mix.input_tokens if input_tokens is None else input_tokens
    return Mix(
        input_tokens=prompt,
        cached_tokens=mix.cached_tokens * prompt / max(mix.input_tokens, 1),
        output_tokens=mix.output_tokens if output_tokens is None else output_tokens,
        skew=mix.skew,
    )


def replicas_for(load: float, headroom: float) -> int:
    """The replicas that carry `load` replicas' worth of work and keep `headroom` free."""
    return math.ceil(load / (1 - headroom) - 1e-9)


def learned_capacity(context: PlanningContext, pool: str) -> ReplicaCapacity | None:
    """From the pool's last assessment that had a capacity, or from a load test if that is newer."""
    if context.config.pool(pool).has_quota:
        return None
    zone = context.config.pool(pool).time_zone
    assessment = last_assessment(context, pool, "sustainable_rps > 0 AND demand_rps > 0 AND replicas > 0")
    tested = next((each for each in context.load("load_test", LoadTestReport, pool=pool) if each.calibrates), None)
    if tested and tested.limit_rps and (assessment is None or tested.made > assessment.time):
        source = f"load test of {moment(tested.made, zone)}"
        engine = assessment.capacity.engine if assessment else Engine()
        return ReplicaCapacity(tested.limit_rps / tested.replicas, tested.mix, source, engine)
    if not (assessment and assessment.mix and assessment.replicas and assessment.capacity.sustainable_rps):
        return None
    capacity = assessment.capacity
    return ReplicaCapacity(
        rps=assessment.capacity.sustainable_rps / assessment.replicas,
        mix=assessment.mix,
        source=f"{capacity.confidence}, as of {moment(assessment.time, zone)}",
        engine=capacity.engine,
        trusted=capacity.confidence != "learning",
    )


def serving_replicas(context: PlanningContext, pool: str) -> int | None:
    assessment = last_assessment(context, pool, "replicas > 0")
    return assessment.replicas if assessment else context.config.pool(pool).replicas


def last_assessment(context: PlanningContext, pool: str, condition: str) -> Assessment | None:
    """The subquery finds the time first, which avoids reading months of whole statuses."""
    rows = context.rows(
        "SELECT status FROM statuses WHERE pool = {pool:String} AND time = "
        f"(SELECT max(time) FROM statuses WHERE pool = {{pool:String}} AND {condition})",
        pool=pool,
    )
    return PoolStatus.model_validate_json(rows[0]["status"]).assessment if rows else None
