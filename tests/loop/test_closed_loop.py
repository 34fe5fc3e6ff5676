"""The real analysis steering the simulator."""

from itertools import groupby

import numpy as np
import pytest

from foreshock.planning.drill.strategies import PERIOD_S, Foreshock
from foreshock.schemas.config.loading import config_from
from foreshock.simulator.capacity import saturation_rps
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Clients, Scenario, Stream, Telemetry
from foreshock.simulator.simulation import Simulation

MINUTE = 60
RETRYING = Clients(timeout_s=30, retries=3)


def capacity_rps(hardware, replicas):
    return replicas * saturation_rps(HARDWARE[hardware], Stream(1, input_spread=0.7))


def stream(*points, **settings):
    rps = [(minute * MINUTE, rate) for minute, rate in points]
    return Stream(rps, **{"input_spread": 0.7, "free_share": 0.6, "batch_share": 0.2} | settings)


def play(scenario, minutes, **pool):
    simulation, foreshock = Simulation(scenario, seed=1), Foreshock(config_from({"pools": {"main": pool}}).for_watch())
    outcome = foreshock.play(simulation)
    for _ in range(minutes * MINUTE // PERIOD_S):
        outcome.extend(foreshock.play(simulation))
    simulation.drain()
    return simulation, outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hardware", "replicas", "telemetry"),
    [
        ("8b-rtx4090", 3, Telemetry()),
        ("70b-4xa100", 4, Telemetry(attempts=False)),
        ("8b-rtx4090", 3, Telemetry(sample_every_s=None)),
    ],
    ids=["bound by KV", "bound by slots, retries unmarked", "no engine samples"],
)
def test_at_twice_capacity_paying_users_recover_and_the_ladder_goes_up_once_and_down_once(
    hardware, replicas, telemetry
):
    full = capacity_rps(hardware, replicas)
    demand = stream((10, 0.5 * full), (11, 2 * full), (30, 2 * full), (31, 0.5 * full))
    scenario = Scenario(HARDWARE[hardware], [demand], replicas, clients=RETRYING, telemetry=telemetry)
    simulation, outcome = play(scenario, 47, enforce=True, replicas=replicas)

    ledger, settled = simulation.ledger, (16 * MINUTE, 30 * MINUTE)
    assert ledger.missed_share(2000, "paid", 11 * MINUTE, 12 * MINUTE) > 0.5
    assert ledger.missed_share(2000, "paid", *settled) < 0.05
    served_rps = np.isfinite(ledger.waits("all", *settled)[1]).sum() / (settled[1] - settled[0])
    assert served_rps > 0.65 * full, "shedding everyone else is no solution"
    moves = [change.level - change.previous_level for change in outcome.ladder_changes]
    assert [move for move, _ in groupby(moves)] == [1, -1]
    # Retries that are not marked pass for demand, which keeps the batch lane shed for longer.
    assert outcome.statuses[-1].policy.level <= (0 if telemetry.attempts else 2)


def test_without_enforcement_the_same_overload_never_ends():
    full = capacity_rps("8b-rtx4090", 3)
    scenario = Scenario(HARDWARE["8b-rtx4090"], [stream((2, 0.5 * full), (3, 2 * full))], 3, clients=RETRYING)
    simulation, outcome = play(scenario, 10)
    assert simulation.ledger.missed_share(2000, "paid", 8 * MINUTE) > 0.9
    assert outcome.statuses[-1].policy.level == 4


def test_one_tenant_s_flood_is_limited_and_the_others_keep_their_service():
    full = capacity_rps("8b-rtx4090", 3)
    flood = stream((15, 0), (16, full), tenants=["flood"], free_share=0, batch_share=0)
    scenario = Scenario(HARDWARE["8b-rtx4090"], [stream((0, 0.5 * full)), flood], 3, clients=RETRYING)
    simulation, outcome = play(scenario, 30, enforce=True)
    assert simulation.ledger.missed_share(2000, "free", 22 * MINUTE) < 0.05
    assert list(outcome.statuses[-1].policy.actions.tenant_tokens_per_minute) == ["flood"]


@pytest.mark.slow
def test_when_demand_doubles_with_a_six_minute_cold_start_the_count_reaches_what_is_needed_and_stays():
    full = capacity_rps("70b-4xa100", 4)
    demand = stream((12, 0.65 * full), (13, 1.3 * full))
    scenario = Scenario(HARDWARE["70b-4xa100"], [demand], 4, cold_start_s=360, clients=RETRYING)
    simulation, outcome = play(scenario, 50, autoscaled=True, cold_start_s=360, ttft_p95_ms=4000)
    wanted = [status.scale.replicas for status in outcome.statuses if status.time > simulation.start_s + 15 * MINUTE]
    needed = 6  # 1.3 times what four can do, in whole replicas
    assert needed <= min(wanted) <= max(wanted) <= 2 * needed
    # The queue that the new replicas drained must not pass for a lower limit.
    before, after = (outcome.statuses[place].assessment for place in (11 * MINUTE // 10, -1))
    each_rps = [each.capacity.sustainable_rps / each.replicas for each in (before, after)]
    assert each_rps[1] == pytest.approx(each_rps[0], rel=0.15)
    assert simulation.ledger.missed_share(4000, "all", 23 * MINUTE) < 0.01


def test_after_a_peak_an_idle_pool_falls_to_its_floor_and_to_normal_service():
    full = capacity_rps("8b-rtx4090", 2)
    demand = stream((3, 0.6 * full), (4, 1.6 * full), (10, 1.6 * full), (10.1, 0))
    _, outcome = play(Scenario(HARDWARE["8b-rtx4090"], [demand], 2), 26, autoscaled=True, enforce=True)
    assert max(status.scale.replicas for status in outcome.statuses) > 2
    last = outcome.statuses[-1]
    assert (last.assessment.activity, last.scale.replicas, last.policy.level, last.alerts) == ("idle", 1, 0, [])
