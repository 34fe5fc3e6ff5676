import json
import subprocess
from xml.etree import ElementTree

import pytest

from foreshock.planning.drill.run import QUEUE_SETTINGS, foreshock_for, play_surge, total
from foreshock.planning.drill.strategies import QueueThreshold
from foreshock.planning.drill.surges import SURGES, learned_setup
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.plans.drill import QueueSetting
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
