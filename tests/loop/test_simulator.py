import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from foreshock.schemas.events import parse_event
from foreshock.schemas.policy import Actions, Policy, Reroute, Switches
from foreshock.simulator.capacity import objective_rps, saturation_rps
from foreshock.simulator.hardware import HARDWARE, Hardware
from foreshock.simulator.replica import SimulatedReplica
from foreshock.simulator.scenario import Clients, Fault, Scenario, Stream, Telemetry
from foreshock.simulator.simulation import Simulation
from foreshock.simulator.traffic import Request
from tests.support.machine import public_data

SMALL = HARDWARE["8b-rtx4090"]
CALM = Scenario(SMALL, [Stream(6)], replicas=4)


def serve(hardware, asked):
    """Play (arrival, input, output) triples on one replica."""
    ended = []
    replica = SimulatedReplica("one", hardware, 0, lambda _, request: ended.append(request))
    for at_s, inputs, outputs in sorted(asked):
        replica.advance(at_s)
        replica.offer(Request(at_s, inputs, outputs, 0, "t", False, False, 0, 0, False, 0, Stream(1), at_s))
    replica.advance(1e6)
    return replica, ended


def rows(table, kind="request", **wanted):
    return [row for row in table.to_pylist() if row["type"] == kind and wanted.items() <= row.items()]


def obeying(scenario=CALM, **actions):
    simulation = Simulation(scenario)
    simulation.gateway.policy = Policy(level=1, enforce=True, actions=Actions(**actions), expected_output_tokens=250)
    return simulation


def test_a_jump_takes_as_long_as_its_steps_one_by_one():
    hardware = Hardware(10, 1, 0.001, 0.1, kv_tokens=10_000, max_running=8)
    _, [request] = serve(hardware, [(0, 1000, 200)])
    first_ms = 10 + 0.001 * 1000 + 0.1 * 1000
    assert request.first_token_s * 1000 == pytest.approx(first_ms)
    assert request.ended_s * 1000 == pytest.approx(first_ms + sum(11 + 0.001 * (1000 + n) for n in range(1, 200)))


def test_a_full_cache_preempts_and_every_request_still_ends():
    replica, ended = serve(replace(SMALL, kv_tokens=4000), [(0, 900, 600)] * 12)
    assert replica.preemptions > 0
    assert [request.status for request in ended] == ["ok"] * 12
    assert replica.kv_used == 0


def test_it_reproduces_a_real_vllm_overload():
    events = map(json.loads, public_data("vllm-overload/events.jsonl").read_text().splitlines())
    real = [event for event in map(parse_event, events) if event.type == "request"]
    arrivals_s = np.array([each.time - each.duration_ms / 1000 for each in real])
    asked = zip(
        arrivals_s - arrivals_s.min(), (r.input_tokens for r in real), (r.output_tokens for r in real), strict=True
    )
    simulated = [(each.first_token_s - each.arrived_s) * 1000 for each in serve(SMALL, asked)[1]]
    measured = np.percentile([each.ttft_ms for each in real], [50, 95])
    assert np.percentile(simulated, [50, 95]) == pytest.approx(measured, rel=0.08)


def test_a_seed_gives_the_same_events_however_it_is_stepped():
    whole, stepped = Simulation(CALM, seed=3).run(120), Simulation(CALM, seed=3)
    pieces = pa.concat_tables(stepped.run(10) for _ in range(12))
    order = [(name, "ascending") for name in ("time", "type", "replica", "input_tokens")]
    assert pieces.drop_columns("key").sort_by(order) == whole.drop_columns("key").sort_by(order)
    assert pieces["time"].to_pylist() == sorted(pieces["time"].to_pylist())
    assert len(set(pieces["key"].to_pylist())) == len(pieces)
    assert Simulation(CALM, seed=4).run(120) != whole


def test_every_event_is_valid_whatever_goes_wrong():
    faults = [
        Fault(kind, 20 * n + 20, 20 * n + 50)
        for n, kind in enumerate(["lost", "slow", "hot", "stalled", "unreachable"])
    ]
    stream = Stream(11, tool_share=0.3, cached_share=0.2, error_share=0.02)
    scenario = Scenario(SMALL, [stream], 4, "p", 30, faults, Clients(5, 2), Telemetry(counters=True), {"signups": 1})
    events = Simulation(scenario).run(200).to_pylist()
    for event in events:
        parse_event(event | {"histograms": json.loads(event["histograms"] or "null")})
    assert {event["status"] for event in events} == {"ok", "error", "timeout"}
    assert {event["state"] for event in events} == {"serving", "starting", "unreachable"}


def test_the_same_users_come_whatever_befalls_them():
    calm, swamped = Simulation(CALM), Simulation(replace(CALM, replicas=1, clients=Clients(5, retries=2)))
    for simulation in (calm, swamped):
        simulation.advance(120)
        simulation.drain()
    assert sorted(calm.ledger.waits()[0]) == sorted(swamped.ledger.waits()[0])
    assert calm.ledger.missed_share(2000) < 0.02 < 0.5 < swamped.ledger.missed_share(2000)


def test_a_replica_is_paid_for_from_the_start_and_serves_after_it():
    simulation = Simulation(CALM)
    simulation.fleet.wanted = 6
    simulation.advance(240)
    assert len(simulation.fleet.serving) == 4
    simulation.advance(1)
    assert len(simulation.fleet.serving) == 6
    assert simulation.fleet.replica_s == pytest.approx(6 * 241, abs=2)


def test_scaling_down_loses_no_request():
    simulation = Simulation(CALM)
    simulation.advance(60)
    simulation.fleet.wanted = 3
    events = simulation.run(120)
    assert {row["status"] for row in rows(events)} == {"ok"}
    assert [row["replica"] for row in rows(events, "engine", state="gone")] == ["main-4"]


def test_capacity_follows_lengths_and_the_prefix_cache():
    usual = saturation_rps(SMALL, Stream(1))
    assert saturation_rps(SMALL, Stream(1, input_tokens=2000)) == pytest.approx(usual / 2, rel=0.2)
    assert saturation_rps(SMALL, Stream(1, cached_share=0.8)) > usual * 1.2
    assert 0.7 * usual < objective_rps(SMALL, Stream(1), 4, 2000) / 4 < usual


def test_advice_changes_nothing():
    simulation = obeying(shed_batch=True)
    simulation.gateway.policy.enforce = False
    assert not rows(simulation.run(60), status="rejected")


def test_the_gateway_holds_free_plans_to_their_tokens_per_minute():
    events = obeying(free_tokens_per_minute=60_000).run(600)
    admitted = sum(row["input_tokens"] + 250 for row in rows(events, plan="free", status="ok"))
    assert admitted == pytest.approx(600_000, rel=0.1)
    assert not rows(events, plan="paid", status="rejected")


@pytest.mark.parametrize(
    ("actions", "column", "refused"),
    [
        ({"shed_batch": True}, "lane", "batch"),
        ({"max_context_tokens": 1000}, "plan", "free"),
        ({"free_max_in_flight": 10}, "plan", "free"),
        ({"tenant_tokens_per_minute": {"tenant-1": 1000}}, "tenant", "tenant-1"),
    ],
)
def test_the_gateway_refuses_only_those_an_action_names(actions, column, refused):
    assert {row[column] for row in rows(obeying(**actions).run(60), status="rejected")} == {refused}


def test_closed_switches_stop_free_requests_and_new_subscriptions():
    simulation = Simulation(replace(CALM, business={"signups": 5, "subscriptions": 5}))
    simulation.gateway.policy = Policy(enforce=True, switches=Switches(request=False, subscription=False))
    events = simulation.run(60)
    assert {(row["plan"], row["status"]) for row in rows(events)} == {("free", "rejected"), ("paid", "ok")}
    assert {row["metric"] for row in rows(events, "business") if row["count"]} == {"signups"}


def test_short_requests_reach_the_smaller_pool():
    simulation = obeying(reroute=Reroute(pool="small", model="small", max_input_tokens=500))
    simulation.smaller = Simulation(Scenario(SMALL, [], 2, "small"))
    kept, rerouted = rows(simulation.run(60)), rows(simulation.smaller.run(60))
    assert max(row["input_tokens"] for row in rerouted) <= 500 < min(row["input_tokens"] for row in kept)
