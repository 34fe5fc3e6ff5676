"""Forecasts, calendars and rollout gates."""

from pathlib import Path

from pydantic import Field, field_validator

from foreshock.schemas.bounds import COUNT_MAX
from foreshock.schemas.config.section import Section


class ForecastConfig(Section):
    refresh_s: float = Field(default=900, ge=1, le=86_400)
    """How often the service forecasts each pool again."""
    prewarm: bool = True
    """Raise the replica count ahead of predicted peaks."""
    lead_s: float = Field(default=1200, ge=0, le=7200)
    """How long before a predicted peak or a campaign the count rises. Never less than the pool's cold start."""


class ReleaseConfig(Section):
    gap_days: float = Field(default=3, ge=0, le=90)
    """A campaign closer than this to a release must leave room for both."""
    demand_factor: float = Field(default=1.5, ge=1, le=1000)
    """What a release is taken to do to demand, unless its calendar entry says."""


class RolloutConfig(Section):
    stages_percent: tuple[float, ...] = (1, 5, 20, 50, 100)
    """The shares of traffic that a new version goes through."""
    stage_s: float = Field(default=1800, ge=60, le=43_200)
    """The least time in each stage."""
    window_s: int = Field(default=300, ge=10, le=3600)
    """A metric that is worse in two of these running rolls back."""
    min_requests: int = Field(default=300, ge=1, le=COUNT_MAX)
    """With fewer in a stage, on either version, the gate holds. It takes 300 to be fairly sure of seeing a p99."""
    latency_factor: float = Field(default=1.2, ge=1, le=10**9)
    """How many times the old version's p99 the new one's may be."""
    error_margin: float = Field(default=0.005, ge=0, le=1)
    """How far the share of errors and timeouts may exceed the old version's."""
    max_error_share: float = Field(default=0.05, gt=0, le=1)
    """Above this the gate holds, however badly the old version does."""

    @field_validator("stages_percent")
    @classmethod
    def _rise_to_all(cls, stages: tuple[float, ...]) -> tuple[float, ...]:
        if not stages or list(stages) != sorted(set(stages)) or stages[0] <= 0 or stages[-1] != 100:
            raise ValueError("must rise and end with 100, as [1, 5, 20, 50, 100] does")
        return stages


class PlanningConfig(Section):
    forecast: ForecastConfig = ForecastConfig()
    calendar: Path | None = None
    """An iCalendar file of releases, holidays and other events. It is read afresh for every plan."""
    releases: ReleaseConfig = ReleaseConfig()
    rollout: RolloutConfig = RolloutConfig()
