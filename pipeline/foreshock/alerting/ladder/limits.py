"""Turns the ladder's steps into numbers that a gateway can enforce.

A fixed limit is too tight for one surge and too loose for the next. So the free plans get what paying users leave of
the pool's capacity, and since that capacity is an estimate, the share of it given out is trimmed while a queue stands.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import Any

from foreshock.schemas.assessment import Assessment
from foreshock.schemas.config.ladder import LadderConfig, Step
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.policy import Actions, Reroute

FILL_START, FILL_MIN, FILL_MAX = 0.8, 0.3, 0.95  # shares of capacity to give out
FILL_CUT, FILL_GAIN = 0.93, 0.004  # for each window: back off fast, return slowly
FREE_SHARE_MIN = 0.02  # the free plans are slowed, never shut out
HEAVY_EXCESS_MIN = 0.15  # of all demand; a small tenant that triples is not the trouble
TENANT_SHARE_MIN = 0.05
RETRY_AFTER_MIN_S, RETRY_AFTER_MAX_S = 2, 120
_COPIED = {"non_core_share", "max_context_tokens", "max_retrieval_tokens", "max_tool_calls", "max_output_tokens"}


def combined(steps: list[Step]) -> Step:
    """One step that does what all of these do."""
    settings: dict[str, Any] = {"name": "normal"}
    for step in steps:
        settings |= {key: value for key, value in vars(step).items() if value is not None}
    settings["close"] = tuple(switch for step in steps for switch in step.close)
    return Step.model_construct(**settings)


def drain_s(assessment: Assessment) -> float:
    """How long a request that arrives now waits in the queue."""
    if not assessment.waiting:
        return 0.0
    return assessment.waiting / assessment.served_rps if assessment.served_rps else RETRY_AFTER_MAX_S


def is_queued(assessment: Assessment, pool: PoolConfig) -> bool:
    """Whether the queue alone uses up a quarter of the objective."""
    return drain_s(assessment) > pool.longest_wait_s / 4


@dataclass
class Limits:
    """What has been measured for setting limits. Missing data leaves each figure as it was."""

    fill: float = FILL_START
    replicas: int = 1
    replica_tokens_per_s: float | None = None
    replica_running: float | None = None
    served_rps: float = 0.0
    paid_tokens_per_s: float = 0.0
    output_tokens: int = 0
    retry_after_s: int = RETRY_AFTER_MIN_S
    tenant_shares: dict[str, float] = field(default_factory=dict)  # of capacity, for those far over their usual one

    def measure(self, assessment: Assessment, config: LadderConfig) -> None:
        if assessment.activity == "no_data":
            return
        self.replicas = assessment.replicas or self.replicas
        self.served_rps = assessment.served_rps or self.served_rps
        self.retry_after_s = min(max(ceil(drain_s(assessment)), RETRY_AFTER_MIN_S), RETRY_AFTER_MAX_S)
        if assessment.running and (self.replica_running is None or (assessment.suffering and assessment.waiting)):
            self.replica_running = assessment.running / self.replicas
        self._find_heavy_tenants(assessment, config)
        if assessment.mix is None:
            return
        tokens = assessment.mix.input_tokens + assessment.mix.output_tokens
        self.output_tokens = round(assessment.mix.output_tokens)
        rps = assessment.capacity.sustainable_rps
        if rps is None and (assessment.suffering or self.replica_tokens_per_s is None):
            rps = assessment.served_rps
        if rps:
            self.replica_tokens_per_s = rps * tokens / self.replicas
        paid = assessment.classes["paid"].work if "paid" in assessment.classes else 0.0
        self.paid_tokens_per_s = (assessment.demand_rps or 0.0) * tokens * paid

    def trim(self, *, tighter: bool) -> None:
        self.fill = max(self.fill * FILL_CUT, FILL_MIN) if tighter else min(self.fill + FILL_GAIN, FILL_MAX)

    def tenant_excess(self, assessment: Assessment) -> float:
        """The load that limiting the heavy tenants keeps out."""
        load = assessment.capacity.load or 0.0
        heavy = ((assessment.tenants.get(name), allowed) for name, allowed in self.tenant_shares.items())
        return sum(max(share.work * load - allowed, 0.0) for share, allowed in heavy if share)

    def actions(self, step: Step, pool: PoolConfig, config: LadderConfig) -> Actions:
        actions = Actions(shed_batch=bool(step.shed_batch), **{key: getattr(step, key) for key in _COPIED})
        objective_s = pool.longest_wait_s
        if step.non_core_share is not None:
            actions.non_core_features = list(config.non_core_features)
        if step.timeout_s:
            actions.timeout_s = max(step.timeout_s, 2 * objective_s)
        if step.reroute_below_tokens and pool.smaller_pool:
            model = pool.smaller_model or pool.smaller_pool
            actions.reroute = Reroute(pool=pool.smaller_pool, model=model, max_input_tokens=step.reroute_below_tokens)
        if self.replica_tokens_per_s:
            self._limit_tokens(actions, step, self.replica_tokens_per_s * self.replicas * 60)
        if step.bound_queue and self.replica_running:
            # Free requests are refused well before the pool is full, which leaves the room to paid ones.
            running = self.replica_running * self.replicas
            actions.free_max_in_flight = ceil(running * self.fill)
            if step.bound_queue == "all":
                actions.paid_max_in_flight = ceil(running + self.served_rps * objective_s / 2)
        return actions

    def _limit_tokens(self, actions: Actions, step: Step, capacity_per_minute: float) -> None:
        if step.limit_heavy_tenants:
            shares = self.tenant_shares.items()
            actions.tenant_tokens_per_minute = {name: ceil(share * capacity_per_minute) for name, share in shares}
        if step.limit_free_tokens:
            left = self.fill * capacity_per_minute - self.paid_tokens_per_s * 60
            actions.free_tokens_per_minute = ceil(max(left, FREE_SHARE_MIN * capacity_per_minute))

    def _find_heavy_tenants(self, assessment: Assessment, config: LadderConfig) -> None:
        if not assessment.usual_tenant_work:  # with no calm past, nobody can be said to be over their share
            return
        heavy = {}
        for name, share in assessment.tenants.items():
            usual = assessment.usual_tenant_work.get(name, 0.0)
            far_over = share.work > max(usual * config.heavy_tenant_factor, usual + HEAVY_EXCESS_MIN)
            if far_over or (name in self.tenant_shares and share.work > usual + HEAVY_EXCESS_MIN / 3):
                heavy[name] = self.tenant_shares.get(name, max(usual, TENANT_SHARE_MIN))
        self.tenant_shares = heavy
