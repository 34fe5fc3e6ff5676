"""A ramp of real load against an endpoint, and what it found."""

from typing import Literal, Self

from pydantic import Field, model_validator

from foreshock.schemas.assessment import Mix
from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import Name
from foreshock.schemas.objectives import Latency, Objectives, objectives
from foreshock.schemas.plans.plan import PlanModel, PlanResult


class LoadTestSettings(Section):
    target: str = Field(max_length=1000)
    model: Name
    pool: Name
    replicas: int = Field(ge=1, le=10**6)
    objective_ms: float = Field(gt=0)
    """On time to first token."""
    tpot_objective_ms: float | None = Field(default=None, gt=0)
    duration_objective_ms: float | None = Field(default=None, gt=0)
    percentile: float = Field(default=95, ge=50, le=99.9)
    start_rps: float = Field(default=1, ge=0.01)
    max_rps: float = Field(default=200, gt=0, le=5000)
    step_seconds: float | None = Field(default=None, ge=0.1, le=600)
    max_seconds: float = Field(default=900, gt=0, le=86_400)
    max_tokens: int = Field(default=10_000_000, ge=1)

    @property
    def objectives(self) -> Objectives:
        return objectives(self.objective_ms, self.tpot_objective_ms, self.duration_objective_ms)

    @model_validator(mode="after")
    def _starts_below_its_top(self) -> Self:
        if self.start_rps > self.max_rps:
            raise ValueError("start_rps is above max_rps; lower the one or raise the other")
        return self


class LoadStep(PlanModel):
    requests_per_s: float
    sent: int
    failed: int
    """Refused, broken off, or not answered in time to matter."""
    ttft_ms: float | None
    """At the tested percentile. None if that request never got a first token."""
    tpot_ms: float | None = None
    duration_ms: float | None = None
    """Likewise these two, where they have an objective."""
    missed: Latency | None = None
    """For a step that broke, the objective that most requests missed."""
    verdict: Literal["held", "broke", "unsound"]
    """`unsound`: the machine sending the load fell behind, so the step says nothing about the endpoint."""


class LoadTestReport(PlanResult):
    pool: Name = Field(min_length=1)
    target: str = Field(max_length=2000)
    """Without credentials or query."""
    replicas: int = Field(ge=1, le=10**6)
    objective_ms: float
    tpot_objective_ms: float | None = None
    duration_objective_ms: float | None = None
    percentile: float
    mix: Mix
    steps: list[LoadStep] = Field(max_length=200)
    limit_rps: float | None = Field(ge=1e-6, le=1e6)
    """The rate at which the percentile breaks. None if the ramp ended before that was bracketed."""
    held_rps: float | None
    """The highest rate that met the objective."""
    tokens_sent: int
    seconds: float
    calibrates: bool = False
    """Whether the capacity model was given it: a limit was found, against all of the pool's own objectives."""

    @property
    def objectives(self) -> Objectives:
        return objectives(self.objective_ms, self.tpot_objective_ms, self.duration_objective_ms)

    @model_validator(mode="after")
    def _has_lengths(self) -> Self:
        if not all(0 <= tokens <= 1e9 for _, tokens in self.mix):
            raise ValueError("mix: lengths must lie between 0 and 1e9")
        return self
