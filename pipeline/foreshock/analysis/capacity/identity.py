"""Which engine a pool runs. Another model or engine version has another capacity."""

from foreshock.analysis.arrays import MINUTE
from foreshock.analysis.windows.timeline import Timeline
from foreshock.analysis.windows.totals import Sum


def identity_of(timeline: Timeline) -> dict[str, str]:
    """What is known now of what most replicas run."""
    now = {}
    if (sample := timeline.fleet.find_typical()) is not None:
        now = {
            "model": sample.model,
            "version": sample.version,
        }
    if not now.get("model") and (models := timeline.groups("model", 2 * MINUTE)):
        name, sums = max(models.items(), key=lambda each: each[1][Sum.REQUESTS])
        if sums[Sum.REQUESTS] >= max(20, 0.9 * sum(each[Sum.REQUESTS] for each in models.values())):
            now["model"] = name
    return {key: value for key, value in now.items() if value}
