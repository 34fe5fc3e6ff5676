import json
import subprocess
from itertools import product
from random import Random
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from foreshock.planning.drill.chart import svg
from foreshock.planning.drill.run import QUEUE_SETTINGS, foreshock_for, play_surge, total
from foreshock.planning.drill.strategies import QueueThreshold, TargetTracking
from foreshock.planning.drill.surges import SURGES, learned_setup
from foreshock.planning.drill.tuning import Trial, best_within, frontier, search
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.plans.drill import Drill, QueueSetting, StrategyRun, TrackingSetting
from foreshock.simulator.hardware import HARDWARE
from foreshock.simulator.scenario import Fault, Scenario, Stream
from foreshock.simulator.simulation import Simulation
from tests.support.machine import FORESHOCK
from tests.support.service import Service

CONFIG = config_from({}).for_watch()


def over_the_set(controller):
    return total([play_surge(name, each.setup, 1, controller(each.setup.settings())) for name, each in SURGES.items()])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_foreshock_misses_a_fifth_as_many_as_the_best_queue_threshold_on_no_more_than_15_percent_more_gpu_hours():
    # Higher thresholds miss several times as many, as `foreshock drill --surge all` shows.
    keenest = [setting for setting in QUEUE_SETTINGS if setting.waiting_per_replica == 1]
    tried = [over_the_set(lambda pool, setting=setting: QueueThreshold(setting, pool)) for setting in keenest]
    rival = min(tried, key=lambda score: score.missed)
    own = over_the_set(lambda pool: foreshock_for(CONFIG, pool, enforce=False))
    assert own.requests == rival.requests
    assert own.missed <= rival.missed / 5
    assert own.gpu_hours <= rival.gpu_hours * 1.15


def test_the_rival_grows_and_shrinks_as_kubernetes_would():
    stream, stall = Stream([(0, 4), (60, 4), (61, 0)]), Fault("stalled", 0, 60, replicas=2)
    simulation = Simulation(Scenario(HARDWARE["8b-h100"], [stream], 2, faults=[stall]))
    rival = QueueThreshold(QueueSetting(waiting_per_replica=1, scale_down_after_s=300), PoolConfig(max_replicas=20))
    wanted = []
    for _ in range(25):
        rival.play(simulation)
        wanted.append(simulation.fleet.wanted)
    assert wanted == [6, 12, *[20] * 21, 1, 1]


def tracked(totals, metric="concurrency", target=10, average_over_s=0):
    """The replicas wanted after each look, by a fleet of 10 whose metric adds up to each of `totals` in turn."""
    replica = SimpleNamespace(hardware=SimpleNamespace(kv_tokens=1000))
    simulation = SimpleNamespace(fleet=SimpleNamespace(wanted=10, serving=[replica]), advance=lambda _: None)
    setting = TrackingSetting(metric=metric, target=target, average_over_s=average_over_s, scale_down_after_s=60)
    rival, wanted = TargetTracking(setting, PoolConfig(min_replicas=2, max_replicas=50)), []
    for each in totals:
        replica.in_flight, replica.kv_used = (each, 0) if metric == "concurrency" else (0, each * 1000)
        rival.play(simulation)
        wanted.append(simulation.fleet.wanted)
    return wanted


def test_target_tracking_divides_the_total_by_the_target_and_ignores_a_tenth_either_way():
    assert tracked([109, 91, 91, 91, 91, 111, 131]) == [10, 10, 10, 10, 10, 12, 12]
    assert tracked([5.2, 6.2], metric="kv_usage", target=0.5) == [10, 13]


def test_target_tracking_at_most_doubles_and_scales_down_after_its_wait():
    assert tracked([900, 900, 900, 0, 0, 0, 0]) == [20, 40, 50, 50, 50, 50, 2]


def test_target_tracking_can_average_its_metric():
    assert tracked([100] * 4 + [200] * 4, average_over_s=60)[4:] == [13, 15, 18, 20]


def run_of(gpu_hours, missed=0):
    series = {"replicas_by_minute": [1], "missed_share_by_minute": [0]}
    return StrategyRun(requests=100, missed=missed, paid_missed=0, gpu_hours=gpu_hours, **series)


def test_the_search_brings_every_behaviour_close_to_the_budget_on_both_metrics():
    def play(setting):
        work = {"concurrency": 90, "kv_usage": 2}[setting.metric] / setting.target
        return run_of(3 + work * (1 + setting.scale_down_after_s / 5000))

    trials = list(search(SURGES["prompts"].scenario(SURGES["prompts"].setup), 14, play))
    close = [setting for setting, run in trials if 13.3 < run.gpu_hours <= 14]
    assert len({(each.metric, each.average_over_s, each.scale_down_after_s) for each in close}) == 8


@pytest.mark.parametrize("seed", range(5))
def test_the_rival_gets_the_fewest_misses_that_any_sharing_of_the_hours_allows(seed):
    random = Random(seed)
    surges = [[Trial(None, run_of(random.randint(5, 15), random.randint(0, 50))) for _ in range(6)] for _ in range(3)]
    every = [total([trial.run for trial in trials]) for trials in product(*surges)]
    choices, cheapest = frontier(surges), min(each.gpu_hours for each in every)
    for budget in range(int(cheapest), 46):
        best = best_within(choices, budget)
        assert best.gpu_hours == total([trial.run for trial in best.trials]).gpu_hours <= budget
        assert best.missed == min(each.missed for each in every if each.gpu_hours <= budget)
    assert best_within(choices, 1).gpu_hours == cheapest


def test_a_drill_stored_without_target_tracking_is_still_read_and_drawn():
    strategies = "no_action", "queue_threshold", "foreshock", "foreshock_with_ladder"
    plays = dict.fromkeys(strategies, run_of(1).model_dump())
    played = {"totals": plays, "surges": [{"name": "ramp", "description": "", "plays": plays}], "queue_settings": []}
    assert "target tracking" not in svg(
        Drill.model_validate({"id": "a", "made": 0, "summary": "", "request": {}} | played)
    )


def test_a_pool_that_was_learned_is_simulated_at_about_its_true_capacity():
    setup = SURGES["prompts"].setup
    simulation, foreshock = (
        Simulation(SURGES["prompts"].scenario(setup)),
        foreshock_for(CONFIG, setup.pool, enforce=False),
    )
    status = [foreshock.play(simulation) for _ in range(56)][-1].statuses[-1]
    learned, _ = learned_setup(status, setup.pool)
    assert learned.replicas == setup.replicas
    assert learned.replica_rps() == pytest.approx(setup.replica_rps(), rel=0.25)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_command_plays_through_the_service_which_stores_the_result_and_its_chart(tmp_path):
    with Service(tmp_path) as service:
        played = service.command("drill", "--surge", "prompts", "--format", "json", "--chart", str(tmp_path / "c.svg"))
        assert played.returncode == 0, played.stderr
        drill = json.loads(played.stdout)
        totals, best = drill["totals"], drill["queue_settings"][0]["score"]
        assert totals["foreshock"]["missed"] < totals["no_action"]["missed"] / 20
        assert totals["queue_threshold"] == best
        assert best["missed"] == min(each["score"]["missed"] for each in drill["queue_settings"])
        tried = [each["score"] for each in drill["surges"][0]["tracking_settings"]]
        affordable = [each["missed"] for each in tried if each["gpu_hours"] <= totals["foreshock"]["gpu_hours"]]
        assert totals["target_tracking"] == tried[0]
        assert tried[0]["missed"] == min(affordable)

        assert [each["id"] for each in service.get("/v1/drills").json()["drills"]] == [drill["id"]]
        assert service.get(f"/v1/drills/{drill['id']}").json() == drill
        chart = service.get(f"/v1/drills/{drill['id']}/chart.svg").body
        assert chart == (tmp_path / "c.svg").read_bytes()
        assert len(ElementTree.fromstring(chart).findall(".//{*}polyline")) == 2 * len(totals)

        assert service.get("/v1/drills/nothing").status == 404
        assert service.post("/v1/drills", {"surges": ["tsunami"]}).status == 400
        assert "no capacity estimate" in service.post("/v1/drills", {"pool": "absent"}).json()["error"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["--seed", "-1"], "seed"), (["--chart", "absent/c.svg"], "folder"), (["--max-rps", "5"], "add --target")],
)
def test_a_wrong_call_is_refused_before_anything_is_played(tmp_path, words, complaint):
    result = subprocess.run([FORESHOCK, "drill", *words], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
