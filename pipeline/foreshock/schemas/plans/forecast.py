"""Demand for the hours ahead."""

from typing import Literal, get_args

from pydantic import Field

from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import Name, Time
from foreshock.schemas.plans.plan import PlanModel, PlanResult
from foreshock.schemas.plans.quota import Quota

Metric = Literal["requests", "input_tokens", "output_tokens"]
METRICS: tuple[Metric, ...] = get_args(Metric)
DEFAULT_HOURS, MAX_HOURS = 72, 24 * 31


class Band(PlanModel):
    """Totals for one hour."""

    p50: float
    p90: float


class ForecastHour(PlanModel):
    time: Time
    """When the hour starts."""
    demand: dict[Metric, Band]
    replicas: int | None = None
    """Enough for p50 with headroom and for p90 without, if capacity is known. Not limited by `max_replicas`."""
    quota_needed: Quota | None = None
    """The same for a provider's model, which has no replicas."""


class BacktestScore(PlanModel):
    """How one model did on this series' own past. The model named `combined` is the forecast itself."""

    metric: Metric
    model: str
    error: float
    """Absolute error of p50 over actual demand (WAPE)."""
    p90_loss: float | None = None
    """Pinball loss of p90 over actual demand. Only the combination has a p90."""
    p90_coverage: float | None = None
    weight: float | None = None
    """Its part in the combined p50."""


class Forecast(PlanResult):
    pool: str | None
    """None for a series from a file."""
    time_zone: str
    hours: list[ForecastHour]
    backtest: list[BacktestScore]
    """Empty when history is too short for one."""
    replica_requests_per_hour: float | None = None
    """What one replica sustains at today's mix, to draw capacity beside the band."""
    quota_requests_per_hour: float | None = None
    """The same for the whole quota of a provider's model."""


class ForecastQuestion(Section):
    pool: Name | None = None
    """May be left out where there is only one pool."""
    hours: int = Field(default=DEFAULT_HOURS, ge=1, le=MAX_HOURS)
