"""The degradation ladder, as `alerts/ladder.yaml` and the `ladder` section write it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from foreshock.schemas.bounds import COUNT_MAX, DURATION_MAX_S, YEAR_S
from foreshock.schemas.config.section import Section


class Step(Section):
    """One step. It keeps what the steps below it do, and replaces a limit that it names again."""

    name: str = Field(min_length=1, max_length=200)
    approval: bool = False
    """A person must agree before the ladder takes it."""
    after_s: float = Field(default=0, ge=0, le=DURATION_MAX_S)
    """How long users must go on suffering on the step below."""
    non_core_share: float | None = Field(default=None, ge=0, le=1)
    """The share of non-core features' requests to admit."""
    limit_heavy_tenants: bool | None = None
    """Limit the tokens per minute of tenants far over their usual share."""
    timeout_s: float | None = Field(default=None, gt=0, le=DURATION_MAX_S)
    """The longest wait for a first token. Never applied below twice the pool's objective."""
    shed_batch: bool | None = None
    limit_free_tokens: bool | None = None
    """Limit the free plans' tokens per minute to what paying users leave."""
    max_context_tokens: int | None = Field(default=None, ge=1, le=COUNT_MAX)
    """For free plans only, since a longer prompt is refused."""
    max_retrieval_tokens: int | None = Field(default=None, ge=0, le=COUNT_MAX)
    max_tool_calls: int | None = Field(default=None, ge=0, le=COUNT_MAX)
    max_output_tokens: int | None = Field(default=None, ge=1, le=COUNT_MAX)
    reroute_below_tokens: int | None = Field(default=None, ge=1, le=COUNT_MAX)
    """Prompts up to this long go to the pool's `smaller_pool`, while that has headroom."""
    bound_queue: Literal["free", "all"] | None = None
    """Who gets a 503 when the queue is longer than the objective allows."""
    close: tuple[Literal["registration", "subscription", "request"], ...] = ()
    """Admission switches to close."""


class LadderConfig(Section):
    steps: dict[int, Step | None] = {}
    """By level, from 1. Null removes a step from the top."""
    non_core_features: tuple[str, ...] = ()
    climb_after_s: float = Field(default=30, ge=0, le=DURATION_MAX_S)
    """How long a step that could be enough is given to work."""
    recover_after_s: float = Field(default=120, ge=0, le=DURATION_MAX_S)
    """How long demand must fit before each step down. It doubles after a step down that had to be undone."""
    recover_below: float = Field(default=0.85, gt=0, le=1)
    """Demand fits when the load that a step down would admit is below this."""
    heavy_tenant_factor: float = Field(default=2, gt=1, le=10**9)
    """A tenant is far over its share at this many times its usual one."""
    expires_after_s: float = Field(default=60, ge=20, le=YEAR_S)
    """How long a served policy holds without a newer one."""
    message: str = Field(default="", max_length=500)
    """What a user who is turned away is told."""

    @model_validator(mode="after")
    def _levels_have_no_gaps(self) -> Self:
        levels = sorted(level for level, step in self.steps.items() if step)
        if levels != list(range(1, len(levels) + 1)):
            raise ValueError(f"steps must be numbered 1, 2, 3... without gaps, not {levels}; renumber them")
        return self

    @property
    def top(self) -> int:
        return sum(step is not None for step in self.steps.values())

    def up_to(self, level: int) -> list[Step]:
        """The steps in force at a level, lowest first."""
        return [step for number in range(1, level + 1) if (step := self.steps.get(number))]
