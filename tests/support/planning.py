"""Made-up demand, and histories that hold it."""

import numpy as np

from foreshock.planning.context import PlanningContext
from foreshock.planning.forecast.series import Demand
from foreshock.schemas.assessment import Assessment, Capacity, Engine, Mix
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.outcome import Outcome
from tests.support.history import status, window

HOUR, DAY, WEEK = 3600, 86_400, 604_800
MONDAY = 1_767_571_200  # 2026-01-05T00:00:00Z
MIX = Mix(input_tokens=1000, output_tokens=250)
KV_BOUND = Engine(token_ms=20, prefill_ms_per_token=0.01, kv_tokens=40_000)


def daily(times_s):
    """Between 0.5 and 1.5, highest at noon UTC."""
    return 1 - 0.5 * np.cos(2 * np.pi * (np.asarray(times_s) % DAY) / DAY)


def demand_of(requests, start_s=MONDAY, latest=None):
    return Demand(start_s, {"requests": np.array(requests, float)}, start_s + len(requests) * HOUR, latest)


def store_demand(history, pool, until_s, days, rps, answer=250):
    """Each hour's requests go in its last window, which is all that hourly rollups can tell."""
    windows = []
    for start_s in range(until_s - days * DAY, until_s, HOUR):
        requests = round(rps(start_s) * HOUR)
        sizes = {"input_tokens": requests * 1000, "output_tokens": requests * answer}
        windows.append(window(pool, start_s + HOUR - 10, requests=requests, ok=requests, **sizes))
    history.write_outcome(Outcome(windows=windows))


def store_capacity(history, pool, time_s, replicas, replica_rps, confidence="calibrated", engine=KV_BOUND, mix=MIX):
    capacity = Capacity(confidence=confidence, sustainable_rps=replicas * replica_rps, engine=engine)
    assessment = Assessment(
        time=time_s, activity="active", cold_start_s=240, replicas=replicas, demand_rps=1, mix=mix, capacity=capacity
    )
    history.write_outcome(Outcome(statuses=[status(pool, time_s, assessment=assessment)]))


def context_at(history, now_s, **settings):
    """The tests' figures are worked out for a quarter kept free."""
    return PlanningContext(config_from({"pool_defaults": {"headroom": 0.25}} | settings), history, "tester", now_s)


def ics(*events):
    entries = (f"BEGIN:VEVENT\nUID:{number}\n{lines}\nEND:VEVENT\n" for number, lines in enumerate(events))
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{''.join(entries)}END:VCALENDAR\n".replace("\n", "\r\n").encode()
