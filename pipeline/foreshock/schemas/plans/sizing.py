"""How many replicas a load needs, what they cost, and what would change that."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from foreshock.schemas.assessment import Ceiling
from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import Name, Time
from foreshock.schemas.plans.plan import PlanModel, PlanResult
from foreshock.schemas.plans.quota import Quota

_Amount = Annotated[float, Field(ge=1e-6, le=1e12)]
_Whole = Annotated[int, Field(ge=1, le=10**10)]
_Factor = Annotated[float, Field(ge=0.001, le=1000)]
_Bits = Annotated[float, Field(ge=1, le=32)]


class SizingQuestion(Section):
    """Anything left out comes from the pool's history and settings, if there are any."""

    pool: Name | None = None
    input_tokens: _Amount | None = None
    """The mean prompt."""
    output_tokens: float | None = Field(default=None, ge=0, le=1e12)
    """The mean answer; 0 for embeddings."""

    users: _Whole | None = None
    """People who each send a request at the same moment."""
    fleet_tokens_per_s: _Amount | None = None
    """What the whole fleet does, input and output together."""
    margin: float = Field(default=3, ge=1, le=100)
    """How many times that throughput to provide for a burst."""

    p50_rps: _Amount | None = None
    """Requests a second in the median hour."""
    p90_rps: _Amount | None = None
    """Requests a second that nine hours in ten stay under."""
    peak_rps: _Amount | None = None
    """Requests a second in the busiest five minutes."""
    replica_rps: _Amount | None = None
    """Requests a second that one replica sustains at these lengths."""
    replica_usd_per_hour: _Amount | None = None
    """The price of a replica on demand."""
    reserved_usd_per_hour: _Amount | None = None
    """The price of a reserved replica."""

    layers: _Whole | None = None
    """The model's layers."""
    kv_heads: _Whole | None = None
    """Its key-value heads."""
    head_dim: _Whole | None = None
    """The size of a head."""
    parameters_b: _Amount | None = None
    """Its parameters, in billions."""
    weight_bits: _Bits = 16
    """Bits for each parameter."""
    kv_bits: _Bits = 16
    """Bits for each value in the KV cache today."""
    gpu_memory_gib: _Amount | None = None
    """The memory of one GPU."""
    gpus: _Whole = 1
    """GPUs in one replica."""
    memory_share: float = Field(default=0.9, gt=0, le=1)
    """The part of that memory that weights and cache may use."""

    if_traffic: _Factor | None = None
    """What if there were this many times the requests."""
    if_prompts: _Factor | None = None
    """What if prompts were this many times as long."""
    if_answers: _Factor | None = None
    """What if answers were this many times as long."""
    if_kv_bits: _Bits | None = None
    """What if the KV cache were quantised to this many bits."""
    if_shared_prefix: _Amount | None = None
    """What if this many tokens of every prompt were one cached prefix."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        shape = {
            name: getattr(self, name) for name in ("layers", "kv_heads", "head_dim", "parameters_b", "gpu_memory_gib")
        }
        if any(shape.values()) and (missing := [name for name, value in shape.items() if value is None]):
            raise ValueError(f"KV memory also needs {', '.join(missing)}")
        rates = [rate for rate in (self.p50_rps, self.p90_rps, self.peak_rps) if rate]
        if rates != sorted(rates):
            raise ValueError("p50_rps, p90_rps and peak_rps must not fall from one to the next")
        return self


class Burst(PlanModel):
    """Everyone asks at once."""

    tokens: float
    fleet_tokens_per_s: float | None
    drain_s: float | None
    tokens_per_s_with_margin: float | None


class Tier(PlanModel):
    name: Literal["baseline", "elastic", "peak_buffer"]
    requests_per_s: float | None
    replicas: int
    """On top of the tiers before it."""
    total_replicas: int
    used_share: float
    """Of this tier's replica-hours, those that demand needs."""
    reserved_usd_per_month: float | None
    on_demand_usd_per_month: float | None
    """For only the hours needed."""
    buy: Literal["reserved", "on_demand"] | None


class GrowthEstimate(PlanModel):
    weeks: int
    """How many weekly peaks the trend rests on."""
    shape: Literal["flat", "linear", "compound"]
    peak_replicas_now: int
    peak_replicas_in_90_days: int
    peak_replicas_in_90_days_low: int
    peak_replicas_in_90_days_high: int
    peak_rps_in_90_days: float
    """At today's lengths."""
    max_replicas: int | None
    runs_out: Time | None
    """When the weekly peak, with headroom, passes `max_replicas`. None if not within two years."""


class Memory(PlanModel):
    """Of one replica."""

    kv_bytes_per_token: float
    weights_gib: float
    kv_gib: float
    kv_tokens: int


class WhatIf(PlanModel):
    name: str
    burst_tokens: float | None
    concurrency: int | None
    """Requests at full length that fit one replica's KV cache and slots."""
    replica_rps: float | None
    binding: Ceiling | None
    peak_replicas: int | None
    usd_per_month: float | None
    peak_quota: Quota | None = None
    """For a provider's model, in place of replicas."""


class QuotaLevel(PlanModel):
    name: Literal["p50", "p90", "peak", "peak_in_90_days"]
    requests_per_s: float
    load: float
    """Against the present quota."""
    needed: Quota
    """With headroom."""


class QuotaSizing(PlanModel):
    """For a provider's model, in place of tiers and growth."""

    granted: Quota
    levels: list[QuotaLevel]
    runs_out: Time | None = None
    """When the weekly peak, with headroom, passes the quota. None if not within two years."""


class Sizing(PlanResult):
    question: SizingQuestion
    pool: str | None
    burst: Burst | None
    tiers: list[Tier]
    usd_per_month: float | None
    """With each tier bought the cheaper way."""
    growth: GrowthEstimate | None
    memory: Memory | None
    what_ifs: list[WhatIf]
    """The first is today."""
    quota: QuotaSizing | None = None
