"""Foreshock's own trouble with a pool: its analysis has failed, or has reached a limit."""

from foreshock.alerting.kinds.base import AlertKind, Description, Failure, RuleContext, Signal
from foreshock.schemas.windows import WINDOW_S

FAILURES_TO_PAGE = 3  # after one the pool is watched again at once; after several, relearning is no cure


def _failed(context: RuleContext) -> Signal:
    failure = context.failure
    if failure is None or context.now.time - failure.time_s > 2 * WINDOW_S:
        return Signal(0)
    return Signal(failure.count, urgent=failure.count >= FAILURES_TO_PAGE)


def failure_summary(failure: Failure | None) -> str:
    error = f" ({failure.error})" if failure else ""
    if failure and failure.count >= FAILURES_TO_PAGE:
        return f"its analysis keeps failing{error}, so new trouble may go unseen. Its open alerts stay open."
    return f"its analysis failed{error}. It keeps its open alerts, and learns its capacity again."


ANALYSIS_FAILED = AlertKind(
    "analysis_failed",
    _failed,
    lambda context: Description(failure_summary(context.failure)),
    resolved="its analysis works again.",
    needs_data=False,
    pages_alone=True,
    shares_page_across_pools=True,
)


def _describe_limits(context: RuleContext) -> Description:
    return Description(f"it has reached the limit of {' and of '.join(context.limits_reached) or 'its analysis'}.")


LIMIT_REACHED = AlertKind(
    "limit_reached",
    lambda context: Signal(len(context.limits_reached)),
    _describe_limits,
    resolved="nothing is left out at a limit now.",
    needs_data=False,
    pages_alone=True,
)
