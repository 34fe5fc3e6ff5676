"""Plans for a provider's model. Its capacity is its quota, which is configured and need not be learned."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from foreshock.planning.capacity import last_assessment
from foreshock.planning.context import PlanningContext
from foreshock.planning.forecast.models import Floats
from foreshock.planning.words import figure
from foreshock.schemas.assessment import Ceiling, Mix
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.plans.quota import Quota

_CEILINGS: tuple[Ceiling, Ceiling] = ("token_quota", "request_quota")


def use_of(mix: Mix) -> Floats:
    """The tokens and the requests a minute that one request a second uses. Every `use` below is such a pair."""
    return np.array([60 * (mix.input_tokens + mix.output_tokens), 60.0])


@dataclass(frozen=True)
class ProviderQuota:
    limits: Floats
    """Tokens and requests a minute; infinite where there is no limit."""
    headroom: float

    @classmethod
    def of(cls, pool: PoolConfig) -> Self:
        limits = pool.quota_tokens_per_minute, pool.quota_requests_per_minute
        return cls(np.array([limit or math.inf for limit in limits], float), pool.headroom)

    @property
    def granted(self) -> Quota:
        return self._as_quota(self.limits)

    def load(self, use: Floats) -> float:
        return float((use / self.limits).max())

    def binding(self, use: Floats) -> Ceiling:
        return _CEILINGS[int((use / self.limits).argmax())]

    def rps_at(self, mix: Mix) -> float:
        """The rate that uses all of it."""
        return 1 / max(self.load(use_of(mix)), 1e-12)

    def needed(self, use: Floats) -> Quota:
        """The quota that carries `use` and keeps the headroom free."""
        return self._as_quota(use / (1 - self.headroom))

    def room_for(self, each: Floats, beside: Floats) -> float:
        """How many times `each` fits on top of `beside` with the headroom kept. Negative if `beside` does not fit."""
        return float(((self.limits * (1 - self.headroom) - beside) / np.maximum(each, 1e-12)).min())

    def shortfall(self, needed: Quota) -> Quota | None:
        """The parts of `needed` that are more than is granted."""
        granted = dict(self.granted)
        short = {name: amount for name, amount in needed if amount and amount > granted[name]}
        return Quota(**short) if short else None

    def assumption(self) -> str:
        return f"The quota is {in_words(self.granted)}, as configured, and nothing else draws on it."

    def _as_quota(self, amounts: Floats) -> Quota:
        tokens, requests = (
            math.ceil(amount - 1e-6) if math.isfinite(limit) else None
            for amount, limit in zip(amounts, self.limits, strict=True)
        )
        return Quota(tokens_per_minute=tokens, requests_per_minute=requests)


def in_words(quota: Quota) -> str:
    """
    >>> in_words(Quota(tokens_per_minute=450_000, requests_per_minute=2700))
    '450,000 tokens and 2,700 requests a minute'
    """
    amounts = {"tokens": quota.tokens_per_minute, "requests": quota.requests_per_minute}
    return " and ".join(f"{figure(each)} {unit}" for unit, each in amounts.items() if each is not None) + " a minute"


def last_mix(context: PlanningContext, pool: str) -> Mix | None:
    assessment = last_assessment(context, pool, "demand_rps > 0")
    return assessment.mix if assessment else None
