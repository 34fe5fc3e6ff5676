"""Stores a load test's result and gives it to the capacity model."""

from foreshock.planning.context import PlanningContext
from foreshock.schemas.controls import LoadTest
from foreshock.schemas.plans.load_test import LoadTestReport

_PERCENTILE = 95


def record(context: PlanningContext, report: LoadTestReport) -> LoadTestReport:
    """A limit found against another objective than the pool's is not the pool's capacity, and is only stored."""
    is_pools = (report.percentile, report.objective_ms) == (_PERCENTILE, context.config.pool(report.pool).ttft_p95_ms)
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
