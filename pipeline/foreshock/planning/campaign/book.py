"""Submitting, listing and withdrawing campaigns."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from foreshock.errors import UserError
from foreshock.planning import calendar
from foreshock.planning.campaign.baseline import baseline_demand, hours_s
from foreshock.planning.campaign.progress import progress
from foreshock.planning.campaign.verdict import ReviewInputs, judge
from foreshock.planning.capacity import ReplicaCapacity, learned_capacity, lengths, serving_replicas, with_lengths
from foreshock.planning.context import PlanningContext, PlanNotFoundError
from foreshock.planning.forecast.pool import lead_s
from foreshock.planning.forecast.series import DAY_S, HOUR_S, WEEKS_READ
from foreshock.planning.forecast.stored import stored_demand, usual_mix
from foreshock.planning.words import moment
from foreshock.schemas.assessment import Mix
from foreshock.schemas.controls import Floor, RedLine, Reservation
from foreshock.schemas.plans.calendar import CalendarEvent
from foreshock.schemas.plans.campaign import Campaign, CampaignReview, Campaigns

LONGEST_DAYS, FURTHEST_DAYS = 92, 730
LISTED = 50


def submit(context: PlanningContext, campaign: Campaign) -> CampaignReview:
    """Review it, store the review, and reserve what it needs. A refused one is still watched, in case it goes ahead."""
    reviewed = review(context, campaign)
    for earlier in context.load("campaign", CampaignReview, key=campaign.name):
        if earlier.pool != reviewed.pool:
            _queue_controls(context, earlier.model_copy(update={"withdrawn": True}))
    context.save("campaign", campaign.name, reviewed.pool, reviewed)
    _queue_controls(context, reviewed)
    return _with_progress(context, reviewed)


def review(context: PlanningContext, campaign: Campaign) -> CampaignReview:
    """Review a campaign without storing or reserving anything."""
    pool = context.pool_named(campaign.pool)
    start_s, end_s = _dates_s(campaign, context.config.pool(pool).time_zone, context.now_s)
    replica, demand = _replica(context, pool, campaign), stored_demand(context, pool, WEEKS_READ)
    usual = (demand and usual_mix(context, pool, demand.until_s, replica.mix)) or replica.mix
    times_s, booked = hours_s(start_s, end_s), context.load("campaign", CampaignReview, pool=pool)
    others = [
        other
        for other in booked
        if other.stands and other.campaign.name != campaign.name and other.start < end_s and other.end > start_s
    ]
    others_load = np.zeros(len(times_s))
    for other in others:
        its_hours = (times_s + HOUR_S > other.start) & (times_s < other.end)
        others_load[its_hours] += other.campaign_rps / replica.rps_at(_mix(other.campaign, usual))
    own = {campaign.name, *(other.campaign.name for other in booked)}
    reviewed = judge(
        ReviewInputs(
            campaign=campaign,
            pool=pool,
            settings=context.config.pool(pool),
            start_s=start_s,
            end_s=end_s,
            now_s=context.now_s,
            lead_s=lead_s(context.config, pool),
            baseline=baseline_demand(context, pool, demand, usual, times_s, own),
            usual_replica_rps=replica.rps_at(usual),
            campaign_replica_rps=replica.rps_at(_mix(campaign, usual)),
            others_load=others_load,
            serving=serving_replicas(context, pool),
            releases=_close_releases(context, pool, start_s, end_s),
        )
    )
    reviewed.warnings += [f'It overlaps "{other.campaign.name}", whose people are counted too.' for other in others]
    reviewed.assumptions += [f"Its requests are {lengths(_mix(campaign, usual))}.", replica.assumption()]
    return reviewed


def listed(context: PlanningContext) -> Campaigns:
    """The most recently reviewed, latest start first."""
    reviews = [each for each in context.load("campaign", CampaignReview) if not each.withdrawn][:LISTED]
    return Campaigns(campaigns=[_with_progress(context, each) for each in sorted(reviews, key=lambda r: -r.start)])


def find(context: PlanningContext, name: str) -> CampaignReview:
    if stored := context.load("campaign", CampaignReview, key=name):
        return _with_progress(context, stored[0])
    raise PlanNotFoundError(f"there is no campaign named {name[:300]!r}; check the spelling against the list")


def withdraw(context: PlanningContext, name: str) -> CampaignReview:
    summary = "Withdrawn. Nothing is reserved or watched for it."
    reviewed = find(context, name).model_copy(update={"withdrawn": True, "summary": summary, "progress": None})
    context.save("campaign", name, reviewed.pool, reviewed)
    _queue_controls(context, reviewed)
    return reviewed


def _with_progress(context: PlanningContext, reviewed: CampaignReview) -> CampaignReview:
    return reviewed.model_copy(update={"progress": progress(context, reviewed)})


def _queue_controls(context: PlanningContext, reviewed: CampaignReview) -> None:
    name, floors = reviewed.campaign.name, list[Floor]()
    if reviewed.stands and reviewed.warm_by:
        start_s = reviewed.warm_by - context.config.pool(reviewed.pool).cold_start_s
        floors.append(Floor(start=start_s, end=reviewed.end, replicas=reviewed.replicas))
    signed = {"time": context.now_s, "pool": reviewed.pool, "author": context.author, "reason": f"the campaign {name}"}
    line = {
        "start": reviewed.start,
        "end": reviewed.start if reviewed.withdrawn else reviewed.end,
        "requests_per_s": reviewed.red_line.requests_per_s,
    }
    context.controls += [
        Reservation.model_validate(signed | {"id": f"campaign:{name}", "floors": floors}),
        RedLine.model_validate(signed | line | {"id": name}),
    ]


def _dates_s(campaign: Campaign, zone: str, now_s: float) -> tuple[float, float]:
    def seconds(when: datetime) -> float:
        return when.replace(tzinfo=when.tzinfo or ZoneInfo(zone)).timestamp()

    start_s, end_s = seconds(campaign.start), seconds(campaign.end)
    problems = {
        "end: must be after start": end_s <= start_s,
        f"end: has passed, since it is now {moment(now_s, zone)}; check the year": end_s <= now_s,
        f"end: a campaign may last {LONGEST_DAYS} days; split it": end_s - start_s > LONGEST_DAYS * DAY_S,
        "start: is over two years away; check the year": start_s - now_s > FURTHEST_DAYS * DAY_S,
    }
    if problem := next((text for text, applies in problems.items() if applies), None):
        raise UserError(problem)
    return start_s, end_s


def _replica(context: PlanningContext, pool: str, campaign: Campaign) -> ReplicaCapacity:
    if learned := learned_capacity(context, pool):
        return learned
    if not (campaign.replica_rps and campaign.input_tokens and campaign.output_tokens):
        raise UserError(
            f"the capacity of {pool!r} has not been learned yet; let it serve some traffic, measure it with "
            "`foreshock drill --target`, or give replica_rps with input_tokens and output_tokens"
        )
    mix = Mix(input_tokens=campaign.input_tokens, output_tokens=campaign.output_tokens)
    return ReplicaCapacity(campaign.replica_rps, mix, "as typed")


def _mix(campaign: Campaign, usual: Mix) -> Mix:
    return with_lengths(usual, campaign.input_tokens, campaign.output_tokens)


def _close_releases(context: PlanningContext, pool: str, start_s: float, end_s: float) -> list[CalendarEvent]:
    settings = context.config.releases
    near = calendar.events(context, pool, start_s - settings.gap_days * DAY_S, end_s + settings.gap_days * DAY_S)
    return [
        event.model_copy(update={"demand_factor": event.demand_factor or settings.demand_factor})
        for event in near
        if event.kind == "release"
    ]
