"""A report, as `--format json` and `GET /v1/report` give it."""

from foreshock.delivery.report.scoring import Outcome
from foreshock.schemas.base import DocumentedModel
from foreshock.schemas.fields import Time

FORESHOCK = "Foreshock"


class BreachEntry(DocumentedModel):
    pool: str
    start: Time
    end: Time
    slow_requests: int
    """Those that missed an objective and, in a pool with a quota, those that were refused."""
    cold_start_s: float
    lead_s: dict[str, float | None]
    """For Foreshock and each threshold rule, how long before the breach it warned. Negative is late, null a miss."""
    alert: str | None
    """The id of Foreshock's first alert about it."""
    cause: str | None
    would_page: bool


class WarningEntry(DocumentedModel):
    """One stretch of scale or degrade alerts."""

    pool: str
    start: Time
    end: Time
    alert: str
    kind: str
    outcome: Outcome


class PageEntry(DocumentedModel):
    """A page that was sent, or would have been without shadow mode and silences."""

    pool: str
    time: Time
    alert: str
    kind: str
    outcome: Outcome | None
    """None for an alert that is not about latency."""


class RuleScore(DocumentedModel):
    in_time: int = 0
    """Breaches warned of at least a cold start ahead."""
    late: int = 0
    missed: int = 0
    false_alarms: int = 0
    pages: int = 0
    false_pages: int = 0


class ReplicaHours(DocumentedModel):
    pool: str
    wanted: float
    used: float | None
    """Serving and starting."""


class QuotaUse(DocumentedModel):
    """A provider's model: its latest quota, and the most that it needed to keep its headroom."""

    pool: str
    peak_load: float | None
    tokens_per_minute: float | None
    tokens_needed: int | None
    requests_per_minute: float | None
    requests_needed: int | None


class Report(DocumentedModel):
    since: Time
    until: Time
    pools: list[str] = []
    not_measured: list[str] = []
    """Pools whose requests report no latency that has an objective, so that no breach can be seen in them."""
    scores: dict[str, RuleScore] = {}
    """For Foreshock and each threshold rule."""
    breaches: list[BreachEntry] = []
    brief_breaches: list[BreachEntry] = []
    """Too short to be scored."""
    warnings: list[WarningEntry] = []
    pages: list[PageEntry] = []
    replica_hours: list[ReplicaHours] = []
    quotas: list[QuotaUse] = []
