"""Plays the launch day into a real service, as fast as it will go and then in real time."""

import asyncio
import time
from dataclasses import dataclass, field

import pyarrow as pa

from foreshock.alerting.watcher import Watcher
from foreshock.log.feed import AlertFeed
from foreshock.planning.context import PlanningContext
from foreshock.schemas.alerts import Alert
from foreshock.schemas.columns import Batch
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.config.root import Config
from foreshock.schemas.plans.campaign import CampaignReview
from foreshock.schemas.status import PoolStatus
from foreshock.service import demo_plans
from foreshock.service.demo_day import MINUTES, REVIEW_MINUTE, DemoPools, LaunchDay
from foreshock.service.running import Service

_BATCH_S, _STEER_S = 300, 20
# The settings that the demo takes from the user's configuration. It never uses their receivers, sources or servers.
_KEPT = ("public_url", "tokens", "allow_anonymous", "rules", "ladder")


def demo_config(user: Config, pools: DemoPools, **settings: object) -> Config:
    config = config_from(
        {"pools": pools.settings(), "roles": ["web", "watch", "record"]} | settings, "the command line"
    )
    return config.model_copy(update={name: getattr(user, name) for name in _KEPT})


def ending_now(pools: DemoPools) -> LaunchDay:
    """It starts on a whole minute, so that every run has the same windows and so the same alerts."""
    return LaunchDay(pools, (time.time() // 60 - MINUTES) * 60)


async def play_day(day: LaunchDay, service: Service) -> CampaignReview:
    """Returns the review of the launch campaign."""
    analysis = _LocalAnalysis(day, Watcher(service.backend.config.for_watch()))
    await _play_until(REVIEW_MINUTE, analysis, service)
    context = _planning_context(day, service)
    review = await asyncio.to_thread(demo_plans.plan_launch, context, day)
    for control in context.controls:
        analysis.watcher.apply(control)
        await service.backend.journal.control(control)
    await _play_until(MINUTES, analysis, service)
    return review


async def plan_ahead(day: LaunchDay, service: Service) -> None:
    context = _planning_context(day, service)
    await asyncio.to_thread(demo_plans.plan_ahead, context, day)
    for control in context.controls:
        await service.backend.journal.control(control)


async def keep_live(day: LaunchDay, service: Service) -> None:
    """Run the pools in real time until cancelled. They follow the service's own statuses, overrides included."""
    while True:
        if (seconds := min(int(time.time() - day.now_s), _BATCH_S)) > 0:
            day.apply_statuses(service.backend.status_cache.get)
            await service.backend.journal.append(Batch(await asyncio.to_thread(day.run, seconds)))
            service.start_ticking()
        await asyncio.sleep(1)


async def read_all(feed: AlertFeed) -> list[Alert]:
    alerts = []
    while more := await feed.read(0.2):
        alerts += more
    return alerts


@dataclass
class _LocalAnalysis:
    """A second copy of the service's analysis, which steers the simulated pools.

    The analysis is deterministic, so both copies agree, and the simulation need not wait for a round trip through the
    log at every step.
    """

    day: LaunchDay
    watcher: Watcher
    statuses: dict[str, PoolStatus] = field(default_factory=dict)

    def play_batch(self) -> Batch:
        tables = []
        for _ in range(_BATCH_S // _STEER_S):
            tables.append(self.day.run(_STEER_S))
            self.statuses |= {status.pool: status for status in self.watcher.observe(tables[-1]).statuses}
            self.day.apply_statuses(self.statuses.get)
        return Batch(pa.concat_tables(tables).combine_chunks())


async def _play_until(minute: int, analysis: _LocalAnalysis, service: Service) -> None:
    while analysis.day.now_s < analysis.day.at(minute):
        await service.backend.journal.append(await asyncio.to_thread(analysis.play_batch))
    await service.settle()


def _planning_context(day: LaunchDay, service: Service) -> PlanningContext:
    return PlanningContext(service.backend.config, service.backend.history, "demo", day.now_s)
