"""Stores a load test's result and gives it to the capacity model."""

from foreshock.planning.context import PlanningContext
from foreshock.schemas.controls import LoadTest
from foreshock.schemas.plans.load_test import LoadTestReport

_PERCENTILE = 95


def record(context: PlanningContext, report: LoadTestReport) -> LoadTestReport:
    """A limit is the pool's capacity only if it was found against all of the pool's objectives, and no others.

    Any other is only stored, as is that of a provider's model, whose capacity is its quota.
    """
    pool = context.config.pool(report.pool)
    is_pools = (report.percentile, report.objectives) == (_PERCENTILE, pool.objectives) and not pool.has_quota
    report = report.model_copy(update={"calibrates": bool(report.limit_rps) and is_pools})
    context.save("load_test", f"{report.made:.3f} {report.pool}", report.pool, report)
    if report.limit_rps and report.calibrates:
        context.controls.append(
            LoadTest(
                time=context.now_s,
                id="drill",
                pool=report.pool,
                author=context.author,
                reason=f"a load test of {report.target}"[:2000],
                requests_per_s=report.limit_rps,
                replicas=report.replicas,
                mix=report.mix,
            )
        )
    return report
