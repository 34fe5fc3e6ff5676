"""The automation needs a person's attention: replicas start slowly, or a ladder step awaits approval."""

from foreshock.alerting.kinds.base import AlertKind, Description, RuleContext, Signal, evidence


def _slow_cold_start(context: RuleContext) -> Signal:
    return Signal((context.measured_cold_start_s or 0) / max(10, context.pool.cold_start_s))


def _describe_slow_cold_start(context: RuleContext) -> Description:
    measured_s, configured_s = context.measured_cold_start_s or 0, context.pool.cold_start_s
    summary = f"a replica took {measured_s:.0f} s to start, but cold_start_s is {configured_s:.0f}."
    return Description(
        f"{summary} Warnings allow for the measured time.", [evidence("Cold start", measured_s, configured_s, "s")]
    )


SLOW_COLD_START = AlertKind(
    "slow_cold_start",
    _slow_cold_start,
    _describe_slow_cold_start,
    resolved="no recent cold start was slow.",
    needs_data=False,
)


def _approval_needed(context: RuleContext) -> Signal:
    return Signal(context.awaiting_approval is not None)


def _describe_approval_needed(context: RuleContext) -> Description:
    return Description(f"ladder step {context.awaiting_approval} needs a person's approval (`foreshock approve`).")


APPROVAL_NEEDED = AlertKind(
    "approval_needed",
    _approval_needed,
    _describe_approval_needed,
    resolved="no ladder step is waiting for approval.",
    needs_data=False,
)
