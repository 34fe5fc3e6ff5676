"""The run from which the frozen snapshots were taken. Changing it would part them from the events that follow."""

import functools

from foreshock.schemas.controls import Floor, Override, RedLine, Reservation, Silence
from foreshock.simulator.scenario import Clients, Stream, Telemetry
from foreshock.simulator.simulation import START_S
from tests.support.pools import simulate, watcher_for, without

SAVED_AT_S = 1004


@functools.cache
def events():
    rps = [(700, 3), (710, 11), (1200, 11), (1210, 3)]
    details = {"clients": Clients(timeout_s=30), "telemetry": Telemetry(counters=True), "business": {"signups": 0.3}}
    return simulate(2100, Stream(rps, version="v1"), **details)


def watcher_in_mid_incident():
    by, span = {"time": START_S + 800, "pool": "main", "author": "ops"}, {"start": START_S, "end": START_S + 1500}
    watcher = watcher_for()
    watcher.observe(without(events(), 800))
    for control in (
        Silence(**by, id="s", kind="kv_pressure", expires=START_S + 1500),
        Override(**by, id="o", switches={"registration": False}, expires=START_S + 1500),
        Reservation(**by, id="r", floors=[Floor(**span, replicas=40)]),
        RedLine(**by, id="Spring", **span, requests_per_s=6),
    ):
        watcher.apply(control)
    watcher.observe(without(without(events(), SAVED_AT_S), 0, 800))
    return watcher


def what_follows():
    return without(events(), 0, SAVED_AT_S)
