"""Foreshock's own trouble: a pool's analysis has failed or has reached a limit, or the log is filling."""

from foreshock.alerting.kinds.base import AlertKind, Description, Failure, RuleContext, Signal
from foreshock.schemas.windows import WINDOW_S

FAILURES_TO_PAGE = 3  # after one the pool is watched again at once; after several, relearning is no cure
LOG_FILL_TO_PAGE = 0.8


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


def log_summary(fill: float) -> str:
    if fill > 1:
        return "its log is full, because history or the analysis is behind. Events get a 503, and are only analysed."
    return f"its log is {fill:.0%} full, because history or the analysis is behind. When it is full, events get a 503."


# No pool has a signal for it. `LogAlarm` raises it from the ticks.
LOG_FILLING = AlertKind(
    "log_filling",
    lambda _: None,
    lambda _: Description("its log is filling."),
    resolved="its log has room again.",
    needs_data=False,
    pages_alone=True,
)
