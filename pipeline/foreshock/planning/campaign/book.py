"""Submitting, listing and withdrawing campaigns."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from foreshock.errors import UserError
from foreshock.planning import calendar
from foreshock.planning.campaign.baseline import baseline_demand, hours_s
from foreshock.planning.campaign.progress import progress
from foreshock.planning.campaign.quota_verdict import judge_quota
from foreshock.planning.campaign.verdict import Occasion, ReviewInputs, judge
from foreshock.planning.capacity import ReplicaCapacity, learned_capacity, lengths, serving_replicas, with_lengths
from foreshock.planning.context import PlanningContext, PlanNotFoundError
from foreshock.planning.forecast.models import Floats
from foreshock.planning.forecast.pool import lead_s
from foreshock.planning.forecast.series import DAY_S, HOUR_S, WEEKS_READ, Demand
from foreshock.planning.forecast.stored import stored_demand, usual_mix
from foreshock.planning.quota import last_mix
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
    settings, demand = context.config.pool(pool), stored_demand(context, pool, WEEKS_READ)
    replica = None if settings.has_quota else _replica(context, pool, campaign)
    usual = _usual(context, pool, campaign, demand, replica.mix if replica else last_mix(context, pool))
    times_s, booked = hours_s(start_s, end_s), context.load("campaign", CampaignReview, pool=pool)
    others = [
        other
        for other in booked
        if other.stands and other.campaign.name != campaign.name and other.start < end_s and other.end > start_s
    ]
    streams: list[tuple[Floats, Mix]] = [
        (
            np.where((times_s + HOUR_S > other.start) & (times_s < other.end), other.campaign_rps, 0.0),
            _mix(other.campaign, usual),
        )
        for other in others
    ]
    own, mix = {campaign.name, *(other.campaign.name for other in booked)}, _mix(campaign, usual)
    occasion = Occasion(
        campaign=campaign,
        pool=pool,
        settings=settings,
        start_s=start_s,
        end_s=end_s,
        now_s=context.now_s,
        baseline=baseline_demand(context, pool, demand, usual, times_s, own),
        releases=_close_releases(context, pool, start_s, end_s),
    )
    if replica:
        replica.check_fits(mix)
        reviewed = judge(
            ReviewInputs(
                **vars(occasion),
                lead_s=lead_s(context.config, pool),
                usual_replica_rps=replica.rps_at(usual),
                campaign_replica_rps=replica.rps_at(mix),
                others_load=sum((rps / replica.rps_at(its) for rps, its in streams), np.zeros(len(times_s))),
                serving=serving_replicas(context, pool),
            )
        )
    else:
        reviewed = judge_quota(occasion, usual, mix, streams)
    reviewed.warnings += [f'It overlaps "{other.campaign.name}", whose people are counted too.' for other in others]
    reviewed.assumptions += [f"Its requests are {lengths(mix)}.", *([replica.assumption(mix)] if replica else [])]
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
    if reviewed.stands and reviewed.warm_by and reviewed.replicas is not None:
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
    if not (campaign.replica_rps and campaign.input_tokens and campaign.output_tokens is not None):
        raise UserError(
            f"the capacity of {pool!r} has not been learned yet; let it serve some traffic, measure it with "
            "`foreshock drill --target`, or give replica_rps with input_tokens and output_tokens"
        )
    mix = Mix(input_tokens=campaign.input_tokens, output_tokens=campaign.output_tokens)
    return ReplicaCapacity(campaign.replica_rps, mix, "as typed")


def _usual(context: PlanningContext, pool: str, campaign: Campaign, demand: Demand | None, last: Mix | None) -> Mix:
    if usual := (demand and usual_mix(context, pool, demand.until_s, last)) or last:
        return usual
    if campaign.input_tokens is None or campaign.output_tokens is None:
        raise UserError(f"history has no request lengths for {pool!r}; give input_tokens and output_tokens")
    return Mix(input_tokens=campaign.input_tokens, output_tokens=campaign.output_tokens)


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
