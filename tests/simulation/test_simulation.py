"""A few seeds of the simulation, and proof that it repeats itself and that its checks can fail."""

import pytest

from foreshock.agents.partition import Partition
from tests.simulation.checks import problems
from tests.simulation.plan import HOUR, Plan, Span, plan_for
from tests.simulation.world import World

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("errors_in_a_pool_are_survived")]


def crash_in_a_breach():
    faults, breaches = [Span(250, 270, "crash", amount=3)], [Span(30, 330, "errors", "embeddings")]
    return Plan(0, ["embeddings"], {"embeddings": 0}, 4096, 15, faults, breaches, end_s=700)


@pytest.mark.parametrize("seed", [1, 7])
def test_days_with_faults_lose_no_event_and_page_for_each_breach_alone(seed):
    world = World(plan_for(seed, shifts=3, night_s=HOUR)).run()

    assert problems(world) == []
    assert world.crashes
    assert world.plan.breaches


def test_a_plan_runs_the_same_way_twice():
    one, other = (World(crash_in_a_breach()).run() for _ in range(2))

    assert problems(one) == []
    assert (one.receivers.pages, one.history.outcomes) == (other.receivers.pages, other.history.outcomes)


def test_the_checks_notice_a_forgotten_incident_a_lost_write_and_a_wild_number(monkeypatch):
    recover = Partition.recover

    def forget_the_pools(number, saved, settings):
        partition = recover(number, saved, settings)
        partition.watcher._pools.clear()
        return partition

    monkeypatch.setattr(Partition, "recover", forget_the_pools)
    world = World(crash_in_a_breach()).run()
    del world.history.batches[5]
    world.answers.insert(0, (0, "/v1/pools/embeddings/scale", 200, '{"replicas": 1, "load": NaN}'))

    found = "\n".join(problems(world))
    assert "never resolved" in found
    assert "acknowledged but not stored" in found
    assert "load = nan" in found
