"""What must hold of the capacity model on any pool. Each seed draws another pool."""

import functools
import math
import random
from itertools import pairwise

import pyarrow.compute as pc
import pytest

from foreshock.simulator.capacity import saturation_rps
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Stream, Telemetry
from foreshock.simulator.simulation import START_S
from tests.support.pools import simulate, watch

pytestmark = pytest.mark.slow

every_seed = pytest.mark.parametrize("seed", range(4))


@functools.cache
def drawn(seed):
    chance = random.Random(seed)
    hardware = HARDWARE[chance.choice(["8b-rtx4090", "70b-4xh100", "70b-4xa100", "70b-2xh100"])]
    lengths, replicas = (chance.randint(300, 1500), chance.randint(60, 300)), chance.randint(2, 4)
    return hardware, lengths, replicas, replicas * saturation_rps(hardware, Stream(1, *lengths))


@functools.cache
def events_at(seed, load):
    hardware, lengths, replicas, full_rps = drawn(seed)
    details = {"hardware": hardware, "replicas": replicas, "telemetry": Telemetry(sample_every_s=None)}
    return simulate(1000, Stream(load * full_rps, *lengths, burstiness=0), seed=seed, **details)


def watched_at(seed, load, stretch=1):
    """With `stretch`, every time is that many times longer."""
    events, (hardware, _, replicas, _) = events_at(seed, load), drawn(seed)
    columns = {name: pc.multiply(events[name], stretch) for name in ("queue_ms", "ttft_ms", "duration_ms")}
    columns |= dict.fromkeys(
        ("time", "received"), pc.add(pc.multiply(pc.subtract(events["time"], START_S), stretch), START_S)
    )
    for name, column in columns.items():
        events = events.set_column(events.schema.get_field_index(name), name, column.cast(events[name].type))
    limits = {"replicas": replicas, "kv_tokens": hardware.kv_tokens, "max_running": hardware.max_running}
    return watch(events, ttft_p95_ms=4000 * stretch, **limits)


def late_capacities(watched):
    statuses = watched.outcome.statuses
    return [status.assessment.capacity for status in statuses[len(statuses) // 2 :]]


def typical(watched, figure):
    values = [getattr(capacity, figure) for capacity in late_capacities(watched)]
    return sum(values) / len(values)


@every_seed
def test_at_an_unchanged_fleet_and_mix_the_estimate_moves_smoothly(seed):
    rates = [capacity.sustainable_rps for capacity in late_capacities(watched_at(seed, 0.45))]
    assert max(abs(math.log(later / earlier)) for earlier, later in pairwise(rates)) < 0.12


@every_seed
def test_more_traffic_never_lowers_load(seed):
    loads = [typical(watched_at(seed, load), "load") for load in (0.15, 0.45, 0.7, 0.95, 1.4)]
    assert loads == sorted(loads)


@every_seed
def test_making_every_time_three_times_longer_divides_capacity_by_three(seed):
    quick, slow = (typical(watched_at(seed, 0.45, stretch), "sustainable_rps") for stretch in (1, 3))
    assert slow == pytest.approx(quick / 3, rel=0.08)


@every_seed
def test_the_range_holds_the_estimate_and_narrows_towards_the_limit(seed):
    quiet, busy = (watched_at(seed, load).capacity() for load in (0.15, 0.7))
    assert all(each.sustainable_rps_low < each.sustainable_rps < each.sustainable_rps_high for each in (quiet, busy))
    assert busy.sustainable_rps_high / busy.sustainable_rps_low < quiet.sustainable_rps_high / quiet.sustainable_rps_low
