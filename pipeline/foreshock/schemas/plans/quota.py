"""A provider's limits, as plans state them."""

from foreshock.schemas.plans.plan import PlanModel


class Quota(PlanModel):
    """None where the provider sets no limit."""

    tokens_per_minute: int | None = None
    """Input and output together."""
    requests_per_minute: int | None = None
