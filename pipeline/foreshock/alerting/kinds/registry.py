"""Every kind of alert."""

from foreshock.alerting.kinds import automation, business, experience, ourselves, queues, shortage, telemetry, workload

# When several become urgent in one step, the first takes the page.
_IN_ORDER = (
    shortage.OVERLOAD,
    shortage.SHORTAGE_AHEAD,
    queues.QUEUE_GROWTH,
    queues.QUEUE_WARNING,
    queues.QUEUE_EMERGENCY,
    queues.KV_PRESSURE,
    experience.TTFT_BREACH,
    experience.STALLED,
    experience.ERRORS,
    experience.REJECTIONS,
    shortage.LASTING_SHORTAGE,
    business.RED_LINE,
    business.BUSINESS_ANOMALY,
    telemetry.NO_DATA,
    telemetry.COVERAGE,
    telemetry.CLOCK_SKEW,
    workload.CONTEXT_SHIFT,
    workload.HOT_REPLICA,
    workload.SLOW_TOOLS,
    workload.CACHE_COLLAPSE,
    automation.SLOW_COLD_START,
    automation.APPROVAL_NEEDED,
    ourselves.ANALYSIS_FAILED,
    ourselves.LIMIT_REACHED,
    ourselves.LOG_FILLING,
)
KINDS = {kind.name: kind for kind in _IN_ORDER}
