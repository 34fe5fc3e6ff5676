"""What fault tests share: an incident to play, a sender with its own ledger, and an audit of the outcome."""

import asyncio
import functools
import http.client
import random
import threading
import time
from collections import Counter, defaultdict

from pydantic import BaseModel

from foreshock.alerting.watcher import Watcher
from foreshock.log import codec
from foreshock.log.base import LogTopic
from foreshock.log.journal import Journal
from foreshock.schemas.columns import Batch, table_of
from foreshock.schemas.config.loading import load_config
from foreshock.schemas.events import parse_event
from foreshock.schemas.outcome import Outcome
from foreshock.simulator.capacity import saturation_rps
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Clients, Scenario, Stream
from foreshock.simulator.simulation import Simulation
from tests.support.logs import entries_of
from tests.support.machine import wait_for

POOLS = ("chat", "voice")  # one in each of two partitions
SLICE_S, SLICES = 10, 120
OVERLOADED = 42  # by this slice both pools have paged, and the overload has a minute to go


@functools.cache
def incident(start_s=None):
    """Twenty minutes that have just ended, in slices of native events: calm, overload, and calm."""
    start_s = start_s or time.time() // SLICE_S * SLICE_S - SLICES * SLICE_S
    hardware = HARDWARE["8b-rtx4090"]
    full_rps = 2 * saturation_rps(hardware, Stream(1))
    rps = [(time_s, load * full_rps) for time_s, load in ((260, 0.4), (270, 2), (480, 2), (490, 0.4))]
    scenarios = [Scenario(hardware, [Stream(rps)], 2, pool, clients=Clients(timeout_s=30)) for pool in POOLS]
    simulations = [Simulation(scenario, seed, start_s) for seed, scenario in enumerate(scenarios)]
    slices = [[row for each in simulations for row in each.run(SLICE_S).to_pylist()] for _ in range(SLICES)]
    return [[_native(row, f"{n}.{place}") for place, row in enumerate(rows)] for n, rows in enumerate(slices)]


def _native(row, name):
    event = {field: value for field, value in row.items() if value is not None and field not in ("key", "received")}
    return event | {"id": name} if row["type"] == "request" else event


async def append(journal, slices):
    """Straight to the log, past HTTP."""
    for events in slices:
        await journal.append(Batch(table_of(list(map(parse_event, events)), "test", time.time())))


class Sender:
    """Posts slices in order to whichever service answers, as a gateway would: again until it gets a 2xx.

    Now and then it sends one a second time, as after an answer that was lost. `acknowledged` is the ledger.
    """

    def __init__(self, services, seed=0):
        self.services, self.slices = services, incident()
        self.acknowledged, self.refusals = [], []
        self.sent = self._allowed = 0
        self._random, self._ended = random.Random(seed), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()

    def allow(self, slices):
        """Allow it to send up to this many slices in all."""
        self._allowed = min(slices, SLICES)

    def send(self, slices=SLICES):
        self.allow(slices)
        while (sent := self.sent) < self._allowed:
            wait_for(lambda: self.sent > sent, f"slice {sent} to be acknowledged")

    def _run(self):
        while not self._ended.wait(0.02):
            if self.sent < self._allowed and self._post(self.slices[self.sent]):
                self.acknowledged += self.slices[self.sent]
                self.sent += 1
                if self._random.random() < 0.3:
                    self._post(self.slices[max(0, self.sent - self._random.randint(1, 3))])

    def _post(self, events):
        try:
            answer = self._random.choice(self.services).post("/v1/events", events)
        except (OSError, http.client.HTTPException):
            return False
        if answer.status >= 300:
            self.refusals.append(answer)
        return answer.status < 300


def rows(service, query):
    answer = service.post("/v1/sql", query)
    return [tuple(row) for row in answer.json()["data"]] if answer.status == 200 else []


def stored(service):
    """The events in history, named as `named` names them. As arrays, to stay under the limit on rows."""
    select = "SELECT groupArray([pool, {}, toString(toUnixTimestamp64Milli(time))]) FROM {}"
    query = f"{select.format('id', 'requests')} UNION ALL {select.format('replica', 'engine_samples')}"
    return Counter(tuple(event) for (events,) in rows(service, query) for event in events)


def named(events):
    return Counter((e["pool"], e.get("id") or e["replica"], str(round(e["time"] * 1000))) for e in events)


def audit(service, sender, pager=None):
    """Check every promise against the ledger and the log, and return what the log decided.

    `service` is running and has history. Its configuration must be the one that the log began with.
    """
    total = "SELECT (SELECT count() FROM requests) + (SELECT count() FROM engine_samples)"
    wait_for(lambda: sum(int(n) for (n,) in rows(service, total)) >= len(sender.acknowledged), "history to fill")
    assert stored(service) == named(sender.acknowledged)

    config = load_config(service.config_file, service.data_dir)
    last_s = sender.acknowledged[-1]["time"] - 3 * SLICE_S
    wait_for(lambda: _covers(asyncio.run(published(config)), last_s), "the analysis to reach the end")
    live = asyncio.run(published(config))
    again = asyncio.run(recomputed(config))  # read later, so it may have gone a few ticks further
    for part in ("windows", "statuses", "alerts", "ladder_changes"):
        for pool, items in by_pool(getattr(live, part)).items():
            assert alike(items, by_pool(getattr(again, part))[pool][: len(items)]), f"the {part} of {pool} differ"
    assert {(a.id, a.revision) for a in again.alerts if a.time <= last_s} <= {(a.id, a.revision) for a in live.alerts}

    _check_history(service, live, last_s)
    if pager:
        _check_pages(pager, live)
    return live


async def published(config):
    async with Journal.open(config) as journal:
        outcome = Outcome()
        for entry in await entries_of(journal.log, LogTopic.RESULTS):
            outcome.extend(codec.OUTCOMES.decode(entry.value))
        paged = [codec.ALERTS.decode(entry.value) for entry in await entries_of(journal.log, LogTopic.ALERTS)]
    assert all(by_pool(paged)[pool][: len(alerts)] == alerts for pool, alerts in by_pool(outcome.alerts).items())
    return outcome


async def recomputed(config):
    """A naive reference analysis of the log: one entry at a time, no checkpoint, and a set for repeats."""
    async with Journal.open(config) as journal:
        entries = await entries_of(journal.log, LogTopic.EVENTS)
    watchers, seen, outcome = defaultdict(lambda: Watcher(config.for_watch())), set(), Outcome()
    for entry in entries:
        if entry.key in codec.ANALYSED_KEYS:
            events = codec.join_events([codec.decode_events(entry.value)])
            keys = zip(events["pool"].to_pylist(), events["key"].to_pylist(), strict=True)
            fresh = [key not in seen and not seen.add(key) for key in keys]
            outcome.extend(watchers[entry.partition].observe(events.filter(fresh)))
        elif entry.key != codec.REJECTS_KEY:
            outcome.extend(watchers[entry.partition].apply(codec.CONTROLS.decode(entry.value)))
    return outcome


def alike(one, other):
    """Equal but for the last bits of a float, which depend on the batches in which its terms were added."""
    if isinstance(one, BaseModel) and type(one) is type(other):
        return one == other or alike(vars(one), vars(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, float) and isinstance(other, float):  # the bound keeps times, which are large, to the ms
        return abs(one - other) <= min(1e-9 * max(abs(one), 1), 1e-4)
    return one == other


def by_pool(items):
    pools = defaultdict(list)
    for item in items:
        pools[item.pool].append(item)
    return pools


def _covers(outcome, time_s):
    return {window.pool for window in outcome.windows if window.time >= time_s} == set(POOLS)


def _check_history(service, live, last_s):
    windows = {(w.pool, round(w.time)): w.requests for w in live.windows if w.time <= last_s}
    expected = sorted((*key, requests) for key, requests in windows.items())
    query = f"SELECT pool, toUnixTimestamp(time) AS t, toUInt32(requests) FROM windows WHERE t <= {last_s} ORDER BY ALL"
    wait_for(lambda: rows(service, query) == expected, "history to show each window once")

    changes = sorted((a.id, a.revision, a.state) for a in live.alerts if a.time <= last_s)
    query = f"SELECT id, toUInt32(revision), state FROM alerts WHERE time <= toDateTime64({last_s}, 3)"
    wait_for(lambda: sorted(rows(service, query)) == changes, "history to show each alert once")


def _check_pages(pager, live):
    """`no_data` is left out: it may follow when the test itself stops sending."""
    pages = {alert.id: alert for alert in live.alerts if alert.page and alert.kind != "no_data"}
    assert sorted(alert.pool for alert in pages.values()) == sorted(POOLS), "each pool had one incident"

    def opened():
        return Counter(page["dedup_key"] for page in pager.pages if not page["dedup_key"].startswith("no_data"))

    resolved = {alert.id for alert in pages.values() if alert.state == "resolved"}
    wait_for(lambda: opened().keys() >= pages.keys() and not resolved & pager.open, "the pager to hear of it all")
    assert opened() == Counter(pages.keys())
    assert not pager.faults
