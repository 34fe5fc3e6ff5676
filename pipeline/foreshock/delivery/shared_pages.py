"""One page for pools that go the same way together, as when the Prometheus or the gateway that they share fails.

Pools are analysed apart, perhaps by different workers, and only a receiver sees them all. So it is decided here: the
first is the page, and the others are sent as warnings. One that outlasts the page is then a page itself.
"""

from collections.abc import Iterable

from pydantic import BaseModel

from foreshock.alerting.kinds.registry import KINDS
from foreshock.schemas.alerts import Alert

GATHER_S = 15  # pools are judged every ten seconds, so by then the page can name the others
_TOGETHER_S = 60
_OUTLASTS_S = 120  # pools do not all come back at the same moment
_NAMES_SHOWN = 5


def may_share(alert: Alert) -> bool:
    kind = KINDS.get(alert.kind)
    return alert.state == "firing" and alert.page and kind is not None and kind.shares_page_across_pools


def began_together(one: Alert, other: Alert) -> bool:
    """Whether the spans in which each may have begun overlap."""
    return (
        one.kind == other.kind
        and one.pool != other.pool
        and -_uncertain_s(other) <= one.started - other.started <= _uncertain_s(one)
    )


def naming_the_others(page: Alert, waiting: Iterable[Alert]) -> Alert:
    pools = sorted({each.pool for each in waiting if each.state == "firing" and began_together(page, each)})
    if not pools:
        return page
    names = ", ".join(pools[:_NAMES_SHOWN]) + (f" and {len(pools) - _NAMES_SHOWN} more" * (len(pools) > _NAMES_SHOWN))
    also = f"It began at the same time in {names}, so look at what they share. This is the one page for all of them."
    return page.model_copy(update={"summary": f"{page.summary} {also}"})


class CoveredPage(BaseModel):
    """A page that was not sent as one, because another pool's stands for it."""

    alert: Alert
    by: str
    """The other's id."""
    alone_since_s: float | None = None

    def is_due(self, is_covered: bool, now_s: float) -> bool:
        if is_covered:
            return False
        self.alone_since_s = min(now_s, self.alone_since_s or now_s)
        return now_s - self.alone_since_s >= max(_OUTLASTS_S, _uncertain_s(self.alert))


def _uncertain_s(alert: Alert) -> float:
    """A silence is noticed only once it is longer than expected, and may have begun at any time in that span."""
    return max([_TOGETHER_S, *(each.expected or 0 for each in alert.evidence if each.unit == "s")])
