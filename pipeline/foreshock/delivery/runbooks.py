"""Which page in `alerts/` an alert links to."""

QUOTA_RUNBOOK = "quota"
# Their own runbooks cure a shortage with replicas, which a provider's model does not have.
_ABOUT_REPLICAS = frozenset(
    {
        "shortage_ahead",
        "overload",
        "lasting_shortage",
        "rejections",
        "ttft_breach",
        "errors",
        "queue_growth",
        "queue_warning",
        "queue_emergency",
    }
)


def runbook_for(kind: str, has_quota: bool) -> str:
    return QUOTA_RUNBOOK if has_quota and kind in _ABOUT_REPLICAS else kind
