"""Decides on a campaign from figures alone, and says why in words that need no glossary."""

import math
from dataclasses import dataclass

import numpy as np

from foreshock.planning.campaign.usual import Usual
from foreshock.planning.capacity import replicas_for
from foreshock.planning.forecast.models import WEEK, Floats
from foreshock.planning.forecast.series import HOUR_S
from foreshock.planning.words import counted, figure, moment
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.periods import duration
from foreshock.schemas.plans.calendar import CalendarEvent
from foreshock.schemas.plans.campaign import Campaign, CampaignReview, RedLineFigures, Verdict

_SHARE_AT_ONCE = 0.1
_UNLIMITED_GROWTH = 10  # without `max_replicas`, a slip of the finger must still not order a data centre


@dataclass(frozen=True)
class Case:
    """Loads are in replicas kept fully busy."""

    campaign: Campaign
    pool: str
    settings: PoolConfig
    start_s: float
    end_s: float
    now_s: float
    lead_s: float
    usual: Usual
    usual_replica_rps: float
    campaign_replica_rps: float
    others_load: Floats
    """Of the campaigns already approved, for each hour."""
    serving: int | None
    releases: list[CalendarEvent]
    """Those too close, each with its demand factor."""


def people_at_once(campaign: Campaign) -> int:
    return campaign.peak_concurrency or math.ceil((campaign.new_users or 0) * _SHARE_AT_ONCE)


def judge(case: Case) -> CampaignReview:
    """The campaign's peak may come in any of its hours, so it is laid on the busiest.

    A close release is laid on top even if it does not overlap: the people that one brings stay for the other.
    """
    pool, people = case.settings, people_at_once(case.campaign)
    person_rps = case.campaign.requests_per_user_per_min / 60
    person_load = person_rps / case.campaign_replica_rps
    busy_load = float((case.usual.p90_rps / case.usual_replica_rps + case.others_load).max())
    with_release = replicas_for((busy_load + people * person_load) * _surge(case.releases), pool.headroom)
    during = [event for event in case.releases if event.start < case.end_s and event.end > case.start_s]
    needed = replicas_for((busy_load + people * person_load) * _surge(during), pool.headroom)

    limit = pool.max_replicas or _UNLIMITED_GROWTH * max(case.serving or 1, replicas_for(busy_load, pool.headroom))
    at_hand = _at_hand(case)
    verdict: Verdict = "no" if with_release > limit else "go" if needed <= at_hand else "go_with_reservation"
    can_grow = verdict == "no" or (pool.autoscaled and pool.max_replicas is not None)
    room = (limit if can_grow else max(with_release, at_hand)) * (1 - pool.headroom)
    busy_rps = float(case.usual.p90_rps.max() + case.others_load.max() * case.usual_replica_rps)
    red_line = RedLineFigures(
        requests_per_s=busy_rps + (room - busy_load) * case.campaign_replica_rps
        if room > busy_load
        else room * case.usual_replica_rps,
        concurrency=max(0, math.floor((room / _surge(case.releases) - busy_load) / person_load + 1e-6)),
    )
    review = CampaignReview(
        made=case.now_s,
        summary="",
        campaign=case.campaign,
        pool=case.pool,
        start=case.start_s,
        end=case.end_s,
        verdict=verdict,
        replicas=with_release if verdict == "no" else needed,
        red_line=red_line,
        usual_rps=float(case.usual.p90_rps.max()),
        usual_rps_by_hour=np.round(case.usual.p50_rps, 4).tolist(),
        campaign_rps=people * person_rps,
        peak_concurrency=people,
        close_releases=case.releases,
    )
    if verdict == "go_with_reservation":
        review.warm_by = max(case.start_s - case.lead_s + pool.cold_start_s, case.now_s + pool.cold_start_s)
        review.extra_cost_usd = _extra_cost_usd(case, needed)
    only_release = verdict == "no" and replicas_for(busy_load + people * person_load, pool.headroom) <= limit
    review.summary, review.warnings = _summary(review, pool, limit, only_release), _warnings(case, review, with_release)
    review.assumptions = _assumptions(case, limit)
    return review


def _surge(releases: list[CalendarEvent]) -> float:
    return max([1.0, *(event.demand_factor or 1.0 for event in releases)])


def _without_campaign(case: Case) -> Floats:
    """The replicas that there would be anyway, for each hour."""
    pool = case.settings
    if not pool.autoscaled:
        return np.full(len(case.others_load), float(case.serving or pool.min_replicas))
    needed: Floats = np.ceil(case.usual.p50_rps / case.usual_replica_rps / (1 - pool.headroom))
    return np.maximum(needed, pool.min_replicas)


def _at_hand(case: Case) -> int:
    return int(_without_campaign(case).min())


def _extra_cost_usd(case: Case, replicas: int) -> float | None:
    if (price := case.settings.replica_usd_per_hour) is None:
        return None
    hours = (case.end_s - case.start_s + case.lead_s) / HOUR_S
    return float(np.maximum(replicas - _without_campaign(case), 0).mean()) * hours * price


def _summary(review: CampaignReview, pool: PoolConfig, limit: int, only_release: bool) -> str:
    line = f"The red line is {figure(review.red_line.concurrency)} extra people at once."
    if review.verdict == "go":
        return f"Go. There is already room for {figure(review.peak_concurrency)} extra people at once. {line}"
    if review.warm_by:
        cost = "" if review.extra_cost_usd is None else f", for about ${review.extra_cost_usd:,.0f} extra"
        ready = moment(review.warm_by, pool.time_zone)
        return f"Go, with {counted(review.replicas, 'replica')} reserved and warm by {ready}{cost}. {line}"
    need = f"it needs {counted(review.replicas, 'replica')}, and there can be {limit}"
    if only_release:
        release = max(review.close_releases, key=lambda event: event.demand_factor or 1)
        return f'No. This close to the release "{release.name}" {need}. {line} Move it, or keep it under the line.'
    if not review.red_line.concurrency:
        return f"No. With everything else at that time {need}. There is no room for any campaign then."
    return f"No. At its peak {need}. {line} Keep it under the line, or ask for more capacity."


def _warnings(case: Case, review: CampaignReview, with_release: int) -> list[str]:
    warnings = []
    for event in case.releases:
        before_s, after_s = event.start - case.end_s, case.start_s - event.end
        place = "overlaps"
        if max(before_s, after_s) > 0:
            place = f"ends {duration(before_s)} before" if before_s > 0 else f"starts {duration(after_s)} after"
        warnings.append(f'It {place} the release "{event.name}" of {moment(event.start, case.settings.time_zone)}.')
    if review.verdict != "no" and with_release > review.replicas:
        warnings.append(f"The release may then need {with_release} replicas, which this review does not reserve.")
    if review.warm_by and review.warm_by > case.start_s:
        warnings.append("The extra replicas cannot be ready when it starts. Start later if you can.")
    if review.warm_by and not case.settings.autoscaled:
        warnings.append("Nothing starts replicas in this pool by itself, so someone must. Tell the engineer on call.")
    if case.usual.known_hours < WEEK:
        warnings.append("There is under a week of history, so a usual day may be busier than this review knows.")
    return warnings


def _assumptions(case: Case, limit: int) -> list[str]:
    campaign, pool = case.campaign, case.settings
    guessed = "" if campaign.peak_concurrency else f" ({_SHARE_AT_ONCE:.0%} of the new users)"
    return [
        f"At the peak {figure(people_at_once(campaign))} extra people{guessed} each send "
        f"{counted(campaign.requests_per_user_per_min, 'request')} a minute, in the busiest of the campaign's hours.",
        *case.usual.notes,
        *(
            f'The release "{event.name}" multiplies all demand by {figure(event.demand_factor or 1)}, that of the '
            "campaign's users included."
            for event in case.releases
        ),
        f"{pool.headroom:.0%} of capacity stays free, also at the red line. The pool can have {limit} replicas"
        + (
            "."
            if pool.max_replicas
            else f", taken as {_UNLIMITED_GROWTH} times its size since max_replicas is not set."
        ),
    ]
