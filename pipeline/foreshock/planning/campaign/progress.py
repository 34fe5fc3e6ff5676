"""Compares a campaign with its estimate.

Requests do not name a campaign, so all traffic above the baseline is attributed to it.
"""

from typing import Literal

import numpy as np

from foreshock.planning.context import IN_RANGE, PlanningContext
from foreshock.planning.forecast.series import DAY_S, HOUR_S
from foreshock.planning.forecast.stored import PEAK_S
from foreshock.planning.words import figure
from foreshock.schemas.events import DEFAULT_POOL
from foreshock.schemas.objectives import SLOW_SHARE
from foreshock.schemas.plans.campaign import CampaignProgress, CampaignReview, EstimateAndActual

_WELL_ABOVE = 1.1


def progress(context: PlanningContext, review: CampaignReview) -> CampaignProgress | None:
    if context.now_s <= review.start or review.withdrawn:
        return None
    until_s, is_over = min(context.now_s, review.end), context.now_s >= review.end
    intervals = _intervals(context, review, until_s)
    signups = _signups(context, review, until_s)
    if not intervals:
        return CampaignProgress(
            state="no_data", summary="No traffic has been measured since it began.", comparisons=signups
        )
    rps = np.array([each["rps"] for each in intervals])
    hours = [int(each["middle"] // HOUR_S - review.start // HOUR_S) for each in intervals]
    extra_rps = np.maximum(rps - np.take(review.usual_rps_by_hour, hours, mode="clip"), 0)
    people = np.rint(extra_rps * 60 / review.campaign.requests_per_user_per_min)
    is_current = not is_over and until_s - intervals[-1]["middle"] <= 2 * PEAK_S
    let_down = sum(each["let_down"] for each in intervals) / max(sum(each["asked"] for each in intervals), 1)
    comparisons = [
        EstimateAndActual(
            label="Extra people at once, at the busiest", estimate=review.peak_concurrency, actual=people.max()
        ),
        *(
            [EstimateAndActual(label="Extra people at once, now", estimate=review.peak_concurrency, actual=people[-1])]
            * is_current
        ),
        *signups,
        EstimateAndActual(
            label="Of 100 requests, those kept waiting or turned away",
            estimate=100 * SLOW_SHARE,
            actual=round(100 * let_down, 1),
        ),
    ]
    if not (is_over or is_current):
        return CampaignProgress(state="no_data", summary="Nothing has been measured lately.", comparisons=comparisons)
    judged = slice(None) if is_over else slice(-1, None)
    state, summary = _state(review, float(rps[judged].max()), float(people[judged].max()), is_over)
    return CampaignProgress(state=state, summary=summary, comparisons=comparisons)


def _state(
    review: CampaignReview, rps: float, people: float, is_over: bool
) -> tuple[Literal["as_planned", "above_estimate", "past_red_line"], str]:
    seen = (
        f"{'At its busiest it brought' if is_over else 'It is bringing'} about {figure(people)} extra people at once, "
        f"against the {figure(review.peak_concurrency)} planned."
    )
    if rps > review.red_line.requests_per_s:
        advice = "That passed the red line." if is_over else "That is past the red line: pause the promotion now."
        return "past_red_line", f"{seen} {advice}"
    if people > _WELL_ABOVE * review.peak_concurrency:
        advice = "It stayed under the red line." if is_over else "There is still room, but do not widen it."
        return "above_estimate", f"{seen} {advice}"
    return "as_planned", f"{seen} {'It stayed within the plan.' if is_over else 'Carry on.'}"


def _intervals(context: PlanningContext, review: CampaignReview, until_s: float) -> list[dict[str, float]]:
    """Traffic in five-minute intervals, counted back from the end so that the newest is a whole one."""
    return context.rows(
        f"SELECT intDiv({int(until_s)} - toUInt32(time), {PEAK_S}) AS ago, avg(toUInt32(time)) AS middle, "
        "sum(requests) AS asked, sum(slow + rejections) AS let_down, "
        "asked / greatest(max(toUInt32(time)) - min(toUInt32(time)) + 10, 60) AS rps "
        f"FROM windows WHERE {IN_RANGE} AND (counted_from != '' OR replicas > 0) GROUP BY ago ORDER BY ago DESC",
        pool=review.pool,
        start=review.start,
        end=until_s,
    )


def _signups(context: PlanningContext, review: CampaignReview, until_s: float) -> list[EstimateAndActual]:
    """Sign-ups above the previous week's rate. Those that name no pool count for every pool."""
    if not review.campaign.new_users:
        return []
    (row,) = context.rows(
        "WITH time >= toDateTime64({start:Float64}, 3) AS is_during "
        "SELECT sumIf(count, is_during) AS during, sumIf(count, NOT is_during) AS before, min(time) AS first "
        "FROM business_events WHERE metric = 'signups' AND pool IN {pools:Array(String)} "
        "AND time >= toDateTime64({since:Float64}, 3) AND time < toDateTime64({end:Float64}, 3)",
        pools=[review.pool, DEFAULT_POOL],
        since=review.start - 7 * DAY_S,
        start=review.start,
        end=until_s,
    )
    elapsed_s, actual = until_s - review.start, None
    if row["during"] is not None:
        usual = (row["before"] or 0) * elapsed_s / max(review.start - row["first"], HOUR_S)
        actual = max(0, round(row["during"] - usual))
    estimate = round(review.campaign.new_users * elapsed_s / (review.end - review.start))
    return [EstimateAndActual(label="Extra sign-ups so far", estimate=estimate, actual=actual)]
