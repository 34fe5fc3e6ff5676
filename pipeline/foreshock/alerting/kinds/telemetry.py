"""Telemetry that has gone missing, wholly or in part."""

from foreshock.alerting.kinds.base import AlertKind, Description, RuleContext, Signal, evidence
from foreshock.schemas.periods import duration

_GATEWAY_SILENCES = 6  # an idle gateway is silent too, so its page waits for this many natural silences
_NAMES_SHOWN = 5


def _no_data(context: RuleContext) -> Signal | None:
    if (gap := context.found.data_gap) is None:
        return None
    times = gap.silent_s / gap.natural_s
    return Signal(times, urgent=gap.has_engines or times >= _GATEWAY_SILENCES)


def _describe_no_data(context: RuleContext) -> Description:
    if (gap := context.found.data_gap) is None:
        return Description("no data.")
    meaning = "Its state is unknown" if gap.has_engines else "It is idle, or its gateway has stopped reporting"
    measured = [evidence("Silent for", gap.silent_s, gap.natural_s, "s")]
    return Description(
        f"no data for {duration(gap.silent_s, rough=True)}. {meaning}; alerts and replicas are held as they were.",
        measured,
    )


NO_DATA = AlertKind(
    "no_data", _no_data, _describe_no_data, resolved="data is arriving again.", needs_data=False, pages_alone=True
)


def _coverage(context: RuleContext) -> Signal:
    return Signal(context.found.coverage.worst)


def _describe_coverage(context: RuleContext) -> Description:
    gaps = context.found.coverage
    what = "replicas do not report" if gaps.engines >= gaps.gateways else "requests go unreported"
    names = ", ".join(gaps.names[:_NAMES_SHOWN]) + (" and more" if len(gaps.names) > _NAMES_SHOWN else "")
    summary = (
        f"about {gaps.worst:.0%} of {what}{f' ({names})' if names else ''}. Nothing resolves or scales down meanwhile."
    )
    return Description(summary, [evidence("Telemetry missing", 100 * gaps.worst, 0, "%")])


COVERAGE = AlertKind(
    "coverage", _coverage, _describe_coverage, resolved="telemetry is complete again.", clears_on_partial_data=True
)
