"""The demo's release, campaigns and forecast, run through the real planners."""

from datetime import UTC, datetime

import numpy as np

from foreshock.planning import calendar
from foreshock.planning.campaign.book import submit
from foreshock.planning.capacity import learned_capacity, replicas_for
from foreshock.planning.context import PlanningContext
from foreshock.planning.forecast.outlook import outlook
from foreshock.planning.forecast.series import DAY_S, HOUR_S, Demand
from foreshock.schemas.plans.calendar import CalendarEvent
from foreshock.schemas.plans.campaign import Campaign, CampaignReview
from foreshock.schemas.plans.forecast import DEFAULT_HOURS
from foreshock.service import demo_day
from foreshock.service.demo_day import LaunchDay

_PAST_DAYS = 14


def plan_launch(context: PlanningContext, day: LaunchDay) -> CampaignReview:
    pool, version, released_s = day.pools.large, demo_day.NEW_VERSION, day.at(demo_day.RELEASE_MINUTE)
    end_s = day.at(demo_day.ROLLED_OUT_MINUTE)
    release = CalendarEvent(name=version, kind="release", start=released_s, end=end_s, pool=pool, version=version)
    calendar.note_release(context, release)
    dates_s = day.at(demo_day.CAMPAIGN_MINUTE), day.at(demo_day.CAMPAIGN_END_MINUTE)
    return submit(context, _campaign("launch", pool, *dates_s, people=200))


def plan_ahead(context: PlanningContext, day: LaunchDay) -> None:
    """A forecast and a modest campaign. Two hours show no daily shape, so the forecast is given a simulated past."""
    pool, now_s = day.pools.large, context.now_s // HOUR_S * HOUR_S
    submit(context, _campaign("newsletter", pool, now_s + 20 * DAY_S, now_s + 20 * DAY_S + 6 * HOUR_S, people=30))
    if (replica := learned_capacity(context, pool)) is None:
        return
    hours = np.arange(-_PAST_DAYS * 24, 0)
    noise = np.random.default_rng(demo_day.SEED).lognormal(0, 0.08, len(hours))
    requests = demo_day.USUAL_RPS * HOUR_S * (1 + 0.45 * np.sin(hours / 24 * 2 * np.pi)) * (1 + hours / 2000) * noise
    mix = replica.mix
    past = Demand(
        now_s - _PAST_DAYS * DAY_S,
        {
            "requests": requests,
            "input_tokens": requests * mix.input_tokens,
            "output_tokens": requests * mix.output_tokens,
        },
        now_s,
    )
    forecast = outlook(past, now_s, DEFAULT_HOURS, "UTC", [], context.now_s)
    forecast.pool, forecast.replica_requests_per_hour = pool, replica.rps * HOUR_S
    forecast.assumptions.insert(0, f"The demo made up the {_PAST_DAYS} days of demand behind this forecast.")
    for hour in forecast.hours:
        load = hour.demand["requests"].p90 / HOUR_S / replica.rps
        hour.replicas = replicas_for(load, context.config.pool(pool).headroom)
    context.save("forecast", pool, pool, forecast)


def _campaign(name: str, pool: str, start_s: float, end_s: float, people: int) -> Campaign:
    start, end = datetime.fromtimestamp(start_s, UTC), datetime.fromtimestamp(end_s, UTC)
    return Campaign(
        name=f"{pool} {name}", pool=pool, start=start, end=end, new_users=people * 20, peak_concurrency=people
    )
