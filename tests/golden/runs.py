"""Seeded runs that between them fire every kind of alert, and the text in which their decisions are pinned.

After a change that is meant to alter decisions, record them again and read the diff:

    .venv/bin/python -m tests.golden.runs
"""

import json
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.assessment import Mix
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import (
    Approval,
    Floor,
    LoadTest,
    Override,
    RedLine,
    Reservation,
    Silence,
    Tick,
    TrialAlert,
)
from foreshock.schemas.outcome import Outcome
from foreshock.simulator.scenario import Clients, Fault, Scenario, Stream, Telemetry
from foreshock.simulator.simulation import START_S, Simulation
from tests.support.pools import GPU, REPLICAS, without

FOLDER = Path(__file__).parent
STEP_S = 20
STATUSES_A_LINE = 6


def by_ops(control, at_s, **fields):
    return at_s, control(time=START_S + at_s, id=f"{control.__name__}-{at_s}", pool="main", author="ops", **fields)


def play(seconds, streams, pool=None, controls=(), dark=None, ladder=None, **details):
    """The watcher is restored from its snapshot now and then, so that saved state is pinned too."""
    simulation = Simulation(replace(Scenario(GPU, streams, REPLICAS), **details), 1)
    config = config_from({"pools": {"main": pool or {}}, "ladder": ladder}).for_watch()
    watcher, outcome = Watcher(config), Outcome()
    for at_s in range(0, seconds, STEP_S):
        for _, control in (each for each in controls if at_s <= each[0] < at_s + STEP_S):
            outcome.extend(watcher.apply(control))
        events = simulation.run(STEP_S)
        outcome.extend(watcher.observe(without(events, *dark) if dark else events))
        outcome.extend(watcher.advance(simulation.now_s))
        if outcome.statuses and config.pool("main").autoscaled:
            simulation.fleet.wanted = outcome.statuses[-1].scale.replicas
        if outcome.statuses and config.pool("main").enforce:
            simulation.gateway.policy = outcome.statuses[-1].policy
        if at_s % 300 == 0:
            watcher = Watcher.restore(watcher.snapshot())
    return outcome


def unscaled_ramp():
    span = {"start": START_S + 600, "end": START_S + 2000}
    controls = [
        by_ops(RedLine, 100, requests_per_s=8, **span),
        by_ops(Silence, 1200, kind="kv_pressure", expires=START_S + 1800),
        by_ops(TrialAlert, 300, page=True),
        (340, Tick(time=START_S + 340)),
    ]
    rps = [(600, 3), (1700, 11), (2000, 11), (2050, 3)]
    return play(2900, [Stream(rps)], {"max_replicas": REPLICAS}, controls)


def slow_autoscaler():
    floors = [Floor(start=START_S + 200, end=START_S + 500, replicas=4)]
    pool = {"autoscaled": True, "min_replicas": 2, "scale_down_after_s": 200}
    rps = [(700, 3), (1500, 12), (1700, 4), (2400, 4), (2410, 0.3)]
    return play(5800, [Stream(rps)], pool, [by_ops(Reservation, 60, floors=floors)], cold_start_s=400)


def enforced_ladder():
    controls = [
        by_ops(Approval, 1000, level=3),
        by_ops(Override, 1500, level=1, switches={"registration": False}, expires=START_S + 1600),
    ]
    streams = [Stream(3.5), Stream([(700, 0), (710, 10), (1200, 10), (1210, 0)], tenants=["scraper"])]
    ladder = {"steps": {3: {"approval": True}}}
    return play(2000, streams, {"enforce": True}, controls, ladder=ladder, clients=Clients(timeout_s=30, retries=1))


def notices():
    stream = Stream(
        2.5,
        input_tokens=[(600, 1000), (601, 1600)],
        cached_share=[(900, 0.7), (901, 0.05), (1200, 0.05), (1201, 0.7)],
        tool_share=0.5,
        tool_ms=[(700, 800), (701, 9000), (1000, 9000), (1001, 800)],
        error_share=[(1300, 0), (1301, 0.2), (1550, 0.2), (1551, 0)],
    )
    return play(2900, [stream], business={"signups": [(900, 0.2), (910, 3), (1100, 3), (1110, 0.2)]})


def sick_replicas():
    faults = [
        Fault("hot", 600, 900, factor=8),
        Fault("unreachable", 1200, 1450, replicas=2),
        Fault("stalled", 1700, 1900, replicas=REPLICAS),
    ]
    return play(2700, [Stream(3.5)], faults=faults, dark=(2300, 2500), clients=Clients(timeout_s=300))


def gateway_alone():
    test = by_ops(LoadTest, 300, requests_per_s=2.4, replicas=1, mix=Mix(input_tokens=1000, output_tokens=250))
    stream = Stream(3.5, output_tokens=[(700, 250), (1200, 700)], version="v2")
    pool = {"replicas": REPLICAS, "shadow": True}
    return play(1500, [stream], pool, [test], telemetry=Telemetry(sample_every_s=None))


def counters_alone():
    telemetry = Telemetry(requests=False, counters=True, sample_every_s=15)
    return play(1400, [Stream(4.5)], telemetry=telemetry, faults=[Fault("lost", 700, 900, replicas=2)])


RUNS = [unscaled_ramp, slow_autoscaler, enforced_ladder, notices, sick_replicas, gateway_alone, counters_alone]


def rounded(plain):
    """The last binary digits of a figure differ between processors."""
    if isinstance(plain, dict):
        return {key: rounded(value) for key, value in plain.items()}
    if isinstance(plain, list):
        return list(map(rounded, plain))
    return float(f"{round(plain, 7):.5g}") + 0.0 if isinstance(plain, float) else plain


def as_json(record):
    return json.dumps(rounded(record.model_dump(mode="json", exclude_defaults=True)))


def status_line(statuses):
    """The main figures of a minute's last status, and a digest of all that the minute's statuses hold."""
    status = statuses[-1]
    now, capacity = status.assessment, status.assessment.capacity
    figures = {
        "at_s": int(status.time - START_S),
        "activity": now.activity,
        "confidence": capacity.confidence,
        "load": capacity.load,
        "binding": capacity.binding,
        "sustainable_rps": capacity.sustainable_rps,
        "replicas": [now.replicas, status.scale.replicas],
        "level": status.policy.level,
        "digest": xxh3_64_hexdigest("".join(map(as_json, statuses)).encode()),
    }
    return json.dumps(rounded(figures))


def text_of(outcome):
    statuses = outcome.statuses
    sections = {
        "alerts": map(as_json, outcome.alerts),
        "ladder moves": map(as_json, outcome.ladder_changes),
        "statuses": (status_line(statuses[n : n + STATUSES_A_LINE]) for n in range(0, len(statuses), STATUSES_A_LINE)),
        "windows": [xxh3_64_hexdigest("".join(map(as_json, outcome.windows)).encode())],
    }
    return "".join(f"{line}\n" for title, lines in sections.items() for line in (f"# {title}", *lines))


def file_of(run):
    return FOLDER / f"{run.__name__}.txt"


if __name__ == "__main__":
    for each in RUNS:
        file_of(each).write_text(text_of(each()))
