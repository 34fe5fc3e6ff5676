"""Leads a real `foreshock run` into an incident and kills it there. Only routes are used, so any release will do.

`voice` saturated earlier and is calm again, so a release that loses its calibration cannot learn it back. `chat` is
overloaded, and its page is owed to a receiver that is down.
"""

import subprocess
import time
from datetime import UTC, datetime

from foreshock.simulator.capacity import saturation_rps
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Clients, Scenario, Stream
from foreshock.simulator.simulation import Simulation
from tests.support.faults import SLICE_S, rows
from tests.support.machine import wait_for
from tests.support.service import Service

DAY_S = 86_400
LOADS = {
    "chat": [(1060, 0.4), (1070, 2)],
    "voice": [(260, 0.4), (270, 2), (480, 2), (490, 0.4)],
}
# In slices. Those after the kill are kept for the release that opens the directory.
PAGER_DOWN, ORDERS, CHECKPOINT, KILL, END = 106, 126, 128, 130, 134
SETTINGS = {
    "checkpoint_s": 3600,  # so that the last one is that of the clean stop
    "pools": {"chat": {"enforce": True, "max_replicas": 40}},
    "rules": {"red_line": {"clear_s": 0}},  # so that a lost red line shows at the next step
}
# Long requests need many replicas at a low rate: the reservation sets the count, and yet the red line is crossed.
CAMPAIGN = {"name": "Launch", "pool": "chat", "peak_concurrency": 15, "input_tokens": 4000, "output_tokens": 2000}
VIEWS = ("requests", "engine_samples", "windows", "statuses", "alerts", "ladder_changes", "audit")


class Release(Service):
    """One that is started by the given words, in place of this checkout's command."""

    def __init__(self, folder, settings, *program):
        super().__init__(folder, settings)
        self._program = program

    def _launch(self, words):
        with self.output_file.open("ab") as output:
            return subprocess.Popen([*self._program, *words], stdout=output, stderr=output)

    def catch_up(self, events):
        """Wait for the step that this slice brings about."""
        last_s = max(event["time"] for event in events) - SLICE_S
        query = f"SELECT DISTINCT pool FROM statuses WHERE time > toDateTime64({last_s}, 3)"
        wait_for(lambda: len(rows(self, query)) == len(LOADS), "the analysis and history to catch up")
        wait_for(lambda: all(self.status(pool)["time"] > last_s for pool in LOADS), "the statuses to be served")

    def status(self, pool):
        return self.get(f"/v1/dashboard/pool?pool={pool}").json()["status"]

    def receiver(self):
        (only,) = self.get("/v1/receivers").json()["receivers"]
        return only

    def count(self, view, condition="true"):
        ((count,),) = rows(self, f"SELECT count() FROM {view} WHERE {condition}")
        return int(count)

    def history(self, until_s):
        """Rows by view, but for the last two slices, which later events may still add to."""
        return {view: self.count(view, f"time <= toDateTime64({until_s - 2 * SLICE_S}, 3)") for view in VIEWS}

    def order(self, path, body):
        answer = self.post(path, body)
        assert answer.status < 300, answer
        return answer.json()


def fill_and_kill(folder, pager, program):
    """Returns what a later release should find."""
    with Release(folder, SETTINGS | {"receivers": [pager.settings | {"name": "pager"}]}, program) as service:
        # A reservation begins when it is made, so the pool's time must pass the wall clock's before the checkpoint.
        start_s = (time.time() // SLICE_S - ORDERS + 4) * SLICE_S
        slices = _slices(start_s)

        def play(first, end):
            """What is past goes in one body, which is stored far smaller; the rest goes when it is due."""
            while first < end:
                time.sleep(max(0, start_s + (first + 1) * SLICE_S - time.time()))
                until = min(end, max(first + 1, int((time.time() - start_s) // SLICE_S)))
                service.send(event for events in slices[first:until] for event in events)
                first = until
            service.catch_up(slices[end - 1])

        play(0, PAGER_DOWN)
        wait_for(lambda: pager.pages and not pager.open, "the earlier incident to be paged and resolved")
        pager.stop()
        dates = {"start": _iso(start_s + PAGER_DOWN * SLICE_S), "end": _iso(start_s + DAY_S)}
        campaign = service.order("/v1/campaigns", CAMPAIGN | dates)
        play(PAGER_DOWN, ORDERS)
        signed = {"author": "ada", "reason": "the launch", "for_s": DAY_S}
        service.order("/v1/pools/chat/silences", signed | {"kind": "red_line"})
        service.order("/v1/pools/chat/overrides", signed | {"switches": {"registration": False}})
        play(ORDERS, CHECKPOINT)
        saved = service.status("chat")
        assert service.stop() == 0  # the one way to have a checkpoint at a known place

        service.start()
        play(CHECKPOINT, KILL)
        statuses = {pool: service.status(pool) for pool in LOADS}
        requests = sum(event["type"] == "request" for events in slices[:KILL] for event in events)
        wait_for(lambda: service.count("requests") == requests, "history to have every request")
        history = service.history(until_s=statuses["chat"]["time"])
        receiver = service.receiver()
        service.kill()

    for status in (saved, statuses["chat"]):
        assert [alert["kind"] for alert in status["alerts"] if alert["page"]] == ["overload"], status
        assert "red_line" in [alert["kind"] for alert in status["alerts"]], status
        assert status["level"] > 0, status
        assert len(status["silences"]) == len(status["overrides"]) == 1, status
        assert status["replicas_wanted"] == campaign["replicas"], (status, campaign)
    assert all(status["confidence"] == "calibrated" for status in statuses.values()), statuses
    assert receiver["waiting"]
    assert not receiver["firing"]
    return {
        "killed_s": time.time(),
        "settings": SETTINGS,
        "statuses": statuses,
        "campaign": campaign,
        "requests": requests,
        "history": history,
        "next_slices": slices[KILL:],
    }


def _slices(start_s):
    hardware = HARDWARE["8b-l4"]  # slow, so that few requests saturate it and the archive stays small
    full_rps = 2 * saturation_rps(hardware, Stream(1))
    slices = [[] for _ in range(END)]
    for seed, (pool, loads) in enumerate(LOADS.items()):
        traffic = Stream([(time_s, load * full_rps) for time_s, load in loads], tenants=["acme"])
        simulation = Simulation(Scenario(hardware, [traffic], 2, pool, clients=Clients(timeout_s=30)), seed, start_s)
        for number, events in enumerate(slices):
            for row in simulation.run(SLICE_S).to_pylist():
                event = {name: row[name] for name in row if row[name] is not None and name not in ("key", "received")}
                events.append(event | {"id": f"{number}.{len(events)}"} if row["type"] == "request" else event)
    return slices


def _iso(time_s):
    return datetime.fromtimestamp(time_s, UTC).isoformat()
