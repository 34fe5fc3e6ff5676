"""Replays recordings through the `foreshock` command, and holds what it said against the truth."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks.dynamo.pace import stretch
from benchmarks.dynamo.plan import Plan
from benchmarks.dynamo.record import ENGINES, MACHINE, PLAN, REQUESTS, STARTED
from benchmarks.dynamo.truth import Timings
from benchmarks.measuring import print_table
from foreshock.schemas.fields import epoch_s

NEAR_LOAD = 0.9
READ_S = 60  # an estimate is the median over so long
# Past either, the machine's limit is mixed up with the mock's.
STRETCH_MAX, CORE_MAX = 0.1, 0.8
_FORESHOCK = Path(sys.executable).with_name("foreshock")
_ESTIMATES = """
SELECT pool, toUnixTimestamp(time) AS at_s, binding, sustainable_rps AS rps, sustainable_rps_low AS low,
    sustainable_rps_high AS high
FROM statuses WHERE sustainable_rps IS NOT NULL ORDER BY time
"""

Row = dict[str, Any]


class Alarm(NamedTuple):
    """One alert's time at the tier `scale` or `degrade`."""

    start_s: float
    end_s: float


class Recording:
    def __init__(self, folder: Path) -> None:
        self.folder, self.plan = folder, Plan.model_validate_json((folder / PLAN).read_text())
        self.started_s = float((folder / STARTED).read_text())
        self.timings = Timings(_rows(folder / REQUESTS), self.plan.ttft_p95_ms)
        break_s, backlog = self.timings.break_s(), self.timings.backlog()
        if break_s is None or backlog is None:
            sys.exit(f"{folder}: the ramp never overloaded the pool, so its limit is unknown; raise nominal_rps")
        if break_s < self.started_s + self.plan.calm_s + READ_S:
            sys.exit(f"{folder}: the objective broke before the ramp, so nothing was calm; lower nominal_rps")
        self.break_s, self.backlog = break_s, backlog
        self.limit_rps = self.timings.served_rps(*backlog)
        self.calm_end_s = self.started_s + self.plan.calm_s
        ramp = range(round(self.calm_end_s), round(break_s))
        self.near_s = next((at_s for at_s in ramp if self.load_at(at_s) >= NEAR_LOAD), break_s)

    def load_at(self, time_s: float) -> float:
        return self.plan.rate_at(time_s - self.started_s) / self.limit_rps


class View(NamedTuple):
    """What Foreshock is shown of a recording, and the pool's settings beside its objective."""

    recording: Recording
    name: str
    files: list[str]
    settings: Row

    @property
    def pool(self) -> str:
        return f"{self.recording.folder.name}/{self.name}"


def views_of(recording: Recording) -> list[View]:
    plan = recording.plan
    # The mock's metrics name neither limit, where vLLM's give the size of its cache.
    limits = {"max_running": plan.max_running, "kv_tokens": plan.kv_tokens}
    return [
        View(recording, "requests", [REQUESTS], {"replicas": plan.workers}),
        View(recording, "engines", [REQUESTS, ENGINES], {}),
        View(recording, "limits", [REQUESTS, ENGINES], limits),
    ]


def print_scores(folder: Path) -> None:
    recordings = [Recording(each.parent) for each in sorted(folder.glob(f"*/{STARTED}"))]
    if not recordings:
        sys.exit(f"{folder} holds no finished recording; make some with `record`")
    header = "Recording", "Requests", "Failed", "Limit, /s", "Load when calm", "Near the limit", "At the break"
    print_table("What the client measured", (*header, "First bad minute, s earlier"), map(_truth, recordings))
    header = "Recording", "Busiest process, cores", "Sleeps overran, ms", "Mock slower, calm", "Ramp", "Overload"
    print_table("The machine", (*header, "Held the mock back"), map(_machine, recordings))
    header = "Recording", "Shown", "Lead, s", "Load at the alert", "Alerts when calm", "Error when calm", "Range"
    rows = [row for recording in recordings for row in _scores(recording)]
    print_table("What Foreshock said", (*header, "Error near the limit", "Range", "Binding"), rows)


def alarms_of(alerts: list[Row]) -> list[Alarm]:
    ended, since = [], {}
    for alert in alerts:
        time_s = epoch_s(alert["time"])
        if alert["state"] != "resolved" and alert["tier"] in ("scale", "degrade"):
            since.setdefault(alert["id"], time_s)
        elif alert["id"] in since:
            ended.append(Alarm(since.pop(alert["id"]), time_s))
    return ended + [Alarm(start_s, math.inf) for start_s in since.values()]


def warned_at_s(alarms: list[Alarm], break_s: float) -> float | None:
    """The start of the unbroken run of alarms that is on at the break, or else of the first one after it."""
    since_s = break_s
    while earlier := [alarm.start_s for alarm in alarms if alarm.start_s < since_s <= alarm.end_s]:
        since_s = min(earlier)
    if since_s < break_s:
        return since_s
    return min((alarm.start_s for alarm in alarms if alarm.start_s >= break_s), default=None)


def _truth(recording: Recording) -> tuple[object, ...]:
    timings, moments = recording.timings, (recording.calm_end_s, recording.near_s, recording.break_s)
    loads = (f"{recording.load_at(time_s):.0%}" for time_s in moments)
    counts = len(timings.served), int(sum(~timings.served))
    return recording.folder.name, *counts, recording.limit_rps, *loads, round(recording.break_s - timings.break_s(1))


def _machine(recording: Recording) -> tuple[object, ...]:
    machine, samples = _rows(recording.folder / MACHINE), _rows(recording.folder / ENGINES)
    spans = (recording.started_s, recording.calm_end_s), (recording.calm_end_s, recording.break_s), recording.backlog
    stretches = [stretch(recording.timings, samples, *span) for span in spans]
    cores, late_ms = max(max(each["cores"]) for each in machine), fmean(each["late_ms"] for each in machine)
    verdict = "YES: record again" if max(stretches) > STRETCH_MAX or cores > CORE_MAX else "no"
    return recording.folder.name, cores, late_ms, *(f"{each:+.0%}" for each in stretches), verdict


def _scores(recording: Recording) -> list[tuple[object, ...]]:
    views = views_of(recording)
    said = _replay(views)
    return [_score(view, *([row for row in rows if row["pool"] == view.pool] for rows in said)) for view in views]


def _score(view: View, estimates: list[Row], alerts: list[Row]) -> tuple[object, ...]:
    recording, alarms = view.recording, alarms_of(alerts)
    warned_s = warned_at_s(alarms, recording.break_s)
    lead = (round(recording.break_s - warned_s), f"{recording.load_at(warned_s):.0%}") if warned_s else ("none", "")
    calm, near = (
        [each for each in estimates if end_s - READ_S < each["at_s"] <= end_s]
        for end_s in (recording.calm_end_s, recording.near_s)
    )
    needless = sum(alarm.start_s < recording.calm_end_s for alarm in alarms)
    errors = *_error(calm, recording.limit_rps), *_error(near, recording.limit_rps)
    return recording.folder.name, view.name, *lead, needless, *errors, near[-1]["binding"] if near else ""


def _error(estimates: list[Row], limit_rps: float) -> tuple[str, str]:
    if not estimates:
        return "no estimate", ""
    rps, low, high = (median(each[key] for each in estimates) for key in ("rps", "low", "high"))
    return f"{rps / limit_rps - 1:+.0%}", f"{low:.2f} to {high:.2f}, {'held' if low <= limit_rps <= high else 'missed'}"


def _replay(views: list[View]) -> tuple[list[Row], list[Row]]:
    """The estimates and the alerts, with a pool for each view. The analysis never looks ahead, so once will do."""
    pools = {view.pool: {"ttft_p95_ms": view.recording.plan.ttft_p95_ms, **view.settings} for view in views}
    with tempfile.TemporaryDirectory(prefix="foreshock-benchmark-") as scratch:
        events, config, alerts = (Path(scratch, name) for name in ("events.jsonl", "foreshock.yaml", "alerts.jsonl"))
        with events.open("w") as out:
            for view in views:
                rows = (row for name in view.files for row in _rows(view.recording.folder / name))
                out.writelines(f"{json.dumps(row | {'pool': view.pool})}\n" for row in rows)
        config.write_text(json.dumps({"pools": pools}))
        common = "--config", config, "--data-dir", Path(scratch, "history")
        _foreshock("replay", events, "--alerts", alerts, *common)
        return json.loads(_foreshock("sql", _ESTIMATES, "--format", "json", *common)), _rows(alerts)


def _foreshock(*arguments: object) -> str:
    done = subprocess.run([_FORESHOCK, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"foreshock {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def _rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]
