"""What users meet, whatever the reason: slow requests, a stall, failures and rejections."""

from foreshock.alerting.kinds.base import AlertKind, Description, RuleContext, Signal, evidence, slow_requests
from foreshock.schemas.periods import duration


def _ttft_breach(context: RuleContext) -> Signal | None:
    service = context.found.service
    if service.slow_share is None or service.frozen_s:
        return None
    return Signal(service.slow_share, at_once=service.breached_s >= context.rules["ttft_breach"].hold_s)


def _describe_ttft_breach(context: RuleContext) -> Description:
    share = context.found.service.slow_share or 0
    measured = [evidence("Missing an objective", 100 * share, 100 * context.rules["ttft_breach"].above, "%")]
    return Description(f"{share:.0%} of requests {slow_requests(context)}.", measured)


TTFT_BREACH = AlertKind(
    "ttft_breach",
    _ttft_breach,
    _describe_ttft_breach,
    resolved="requests keep their objectives again.",
    is_about_capacity=True,
)


def _stalled(context: RuleContext) -> Signal | None:
    return None if context.now.running is None else Signal(context.found.service.frozen_s)


def _describe_stalled(context: RuleContext) -> Description:
    running, frozen_s = context.now.running or 0, context.found.service.frozen_s
    summary = (
        f"stalled: {running:.0f} requests are running, but nothing has moved for {duration(frozen_s, rough=True)}."
    )
    return Description(
        f"{summary} Restart the engines; more replicas would not help.", [evidence("Stalled for", frozen_s, 0, "s")]
    )


STALLED = AlertKind(
    "stalled", _stalled, _describe_stalled, resolved="requests are moving again.", is_about_failures=True
)


def _errors(context: RuleContext) -> Signal | None:
    share = context.found.service.failed_share
    return None if share is None or context.found.service.frozen_s else Signal(share)


def _describe_errors(context: RuleContext) -> Description:
    share = context.found.service.failed_share or 0
    measured = [evidence("Failed or timed out", 100 * share, 100 * context.rules["errors"].above, "%")]
    return Description(f"{share:.0%} of requests fail or time out.", measured)


ERRORS = AlertKind("errors", _errors, _describe_errors, resolved="requests succeed again.", is_about_failures=True)


def _rejections(context: RuleContext) -> Signal | None:
    share = context.found.service.rejected_share
    our_own = context.policy.level and context.pool.enforce
    return None if share is None else Signal(share, urgent=not our_own)


def _describe_rejections(context: RuleContext) -> Description:
    share = context.found.service.rejected_share or 0
    measured = [evidence("Turned away", 100 * share, 100 * context.rules["rejections"].above, "%")]
    return Description(f"{share:.0%} of requests are turned away.", measured)


REJECTIONS = AlertKind(
    "rejections",
    _rejections,
    _describe_rejections,
    resolved="few requests are turned away now.",
    is_about_capacity=True,
)
