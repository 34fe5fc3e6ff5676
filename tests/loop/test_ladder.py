import pytest

from foreshock.alerting.ladder.ladder import Ladder
from foreshock.alerting.serving import served_policy, served_scale, service_switches
from foreshock.errors import UserError
from foreshock.schemas.assessment import Assessment, Capacity, Mix, Share
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Approval, Override
from foreshock.schemas.policy import Scale
from foreshock.schemas.status import PoolStatus

CLASSES = {"batch": Share(work=0.2), "free": Share(work=0.45), "paid": Share(work=0.35)}
SWAMPED = {"load": 2, "suffering": True, "waiting": 100}


def shedding(*names):
    return {name: Share(work=share.work, rejected=name in names) for name, share in CLASSES.items()}


class Pool:
    """Four replicas that sustain 10 requests a second of 1,000 tokens."""

    def __init__(self, name="main", ladder=None, **settings):
        self.config = config_from({"pools": {name: {"enforce": True} | settings}, "ladder": ladder})
        self.name, self.ladder, self.time_s, self.changes = name, Ladder(), 1000, []

    def run(self, seconds, load=0.5, **facts):
        """The levels moved to."""
        known = {"activity": "active", "suffering": False, "waiting": 0, "running": 60, "served_rps": 10}
        known |= {"classes": CLASSES} | facts
        capacity, pool, scale = (
            Capacity(confidence="estimated", load=load, sustainable_rps=10),
            self.config.pool(self.name),
            Scale(replicas=9, reason=""),
        )
        mix, before = Mix(input_tokens=800, output_tokens=200), len(self.changes)
        for _ in range(seconds // 10):
            self.time_s += 10
            assessment = Assessment(
                time=self.time_s,
                cold_start_s=240,
                replicas=4,
                demand_rps=10 * (load or 1),
                mix=mix,
                capacity=capacity,
                **known,
            )
            self.policy, changes = self.ladder.step(self.name, assessment, pool, self.config.ladder, scale)
            self.changes += changes
        self.status = PoolStatus(
            pool=self.name,
            time=self.time_s,
            shadow=pool.shadow,
            ttft_objective_ms=2000,
            assessment=assessment,
            scale=scale,
            policy=self.policy,
        )
        moves = (change for change in self.changes[before:] if change.state != "awaiting_approval")
        return [change.level for change in moves if change.level != change.previous_level]

    def override(self, for_s=600, name="one", **settings):
        signed = {"time": self.time_s, "pool": self.name, "author": "ana", "reason": "launch"}
        self.ladder.apply(Override(**signed, id=name, expires=self.time_s + for_s, **settings))

    def approve(self, level):
        self.ladder.apply(Approval(time=self.time_s, id="a", pool=self.name, author="ana", level=level))


def test_a_busy_pool_whose_users_are_fine_stays_at_normal_service():
    pool = Pool()
    assert pool.run(600, load=0.98) == []
    assert pool.policy.version == 1010


def test_slowness_in_a_pool_with_room_to_spare_sheds_nobody():
    assert Pool().run(600, **SWAMPED | {"load": 0.5, "slow_share": 0.4}) == []


def test_a_moment_of_slowness_takes_no_step():
    pool = Pool()
    assert [pool.run(20, load=0.9, suffering=True) + pool.run(60, load=0.9) for _ in range(5)] == [[]] * 5


def test_it_climbs_in_order_and_comes_down_in_reverse_a_step_at_a_time():
    pool = Pool()
    assert pool.run(120, **SWAMPED) == [1, 2, 3, 4]
    assert pool.run(900) == [3, 2, 1, 0]
    down_s = [change.time for change in pool.changes[4:]]
    assert down_s == [down_s[0] + 120 * n for n in range(4)]
    assert all(change.trigger and change.scope != "nobody" and change.state == "applied" for change in pool.changes)
    assert len({change.id for change in pool.changes}) == 8


def test_steps_that_cannot_be_enough_are_passed_quickly_and_one_that_may_be_gets_time():
    assert Pool().run(30, **SWAMPED) == [1, 2, 3]
    assert Pool().run(40, **SWAMPED | {"load": 1.1}) == [1, 2]


def test_it_comes_down_only_as_far_as_the_demand_let_back_in_fits():
    pool = Pool()
    pool.run(30, **SWAMPED)
    assert pool.run(3600, load=2) == []
    assert pool.run(3600, load=1) == [2]


def test_without_a_capacity_estimate_rejections_keep_it_up():
    pool = Pool()
    assert pool.run(70, **SWAMPED | {"load": None}) == [1, 2, 3]
    assert pool.run(900, load=None, classes=shedding("batch", "free")) == []
    assert pool.run(900, load=None, classes=shedding("batch")) == [2]


def test_unmarked_retries_of_the_batch_lane_do_not_keep_the_free_plans_limited():
    pool = Pool()
    pool.run(30, **SWAMPED)
    assert pool.run(900, load=3, served_rps=4, classes=shedding("batch", "free")) == []
    assert pool.run(900, load=3, served_rps=4, classes=shedding("batch")) == [2]


def test_a_step_down_that_was_undone_doubles_the_wait():
    pool = Pool()
    pool.run(10, **SWAMPED)
    assert pool.run(130) + pool.run(10, **SWAMPED) == [0, 1]
    assert pool.run(240) == []
    assert pool.run(10) == [0]


def test_free_plans_get_what_paying_users_leave():
    pool = Pool()
    pool.run(30, **SWAMPED)
    assert pool.policy.actions.free_tokens_per_minute == pytest.approx((0.8 * 10 - 7) * 60_000, abs=1)
    assert pool.policy.retry_after_s == 10
    assert [each.shed_batch for each in pool.policy.fallback] == [False, False, True]


def test_paying_users_are_bounded_only_if_configured():
    default, strict = Pool(), Pool(ladder={"steps": {4: {"bound_queue": "all"}}})
    for pool in (default, strict):
        pool.run(120, **SWAMPED)
    assert default.policy.actions.paid_max_in_flight is None
    assert strict.policy.actions.free_max_in_flight < 60 < strict.policy.actions.paid_max_in_flight


def test_a_tenant_far_over_its_share_is_limited_before_the_rest():
    pool = Pool()
    tenants = {"greedy": Share(work=0.7), "large": Share(work=0.2)}
    assert pool.run(30, **SWAMPED, tenants=tenants, usual_tenant_work={"greedy": 0.1, "large": 0.6}) == [1]
    assert pool.policy.actions.tenant_tokens_per_minute == {"greedy": 60_000}


def test_subscriptions_close_only_with_approval():
    pool = Pool()
    pool.approve(5)
    assert pool.run(900, **SWAMPED) == [1, 2, 3, 4]
    assert pool.policy.awaiting_approval == 5
    assert [change.state for change in pool.changes].count("awaiting_approval") == 1
    pool.approve(5)
    assert pool.run(10, **SWAMPED) == [5]
    assert pool.changes[-1].author == "ana"
    assert vars(pool.policy.switches) == {"registration": True, "subscription": False, "request": True}


def test_a_request_for_approval_lapses_when_the_trouble_ends():
    pool = Pool()
    pool.run(900, **SWAMPED)
    pool.run(200, load=2)
    assert pool.policy.awaiting_approval is None


@pytest.mark.parametrize("settings", [{"enforce": False}, {"shadow": True}])
def test_advice_and_shadow_enforce_nothing(settings):
    pool = Pool(**settings)
    pool.run(30, **SWAMPED)
    assert (pool.policy.level, pool.policy.enforce, pool.changes[-1].state) == (3, False, "advised")
    assert served_scale(pool.status).replicas == (4 if "shadow" in settings else 9)


def test_missing_data_holds_the_level_but_lets_the_policy_expire():
    pool = Pool()
    pool.run(30, **SWAMPED)
    assert pool.run(900, activity="partial") == []
    assert served_policy(pool.status, 50_000, None).expires == 50_060
    assert pool.run(900, activity="no_data") == []
    assert served_policy(pool.status, 50_000, None).expires == 50_060 - 900


def test_an_override_pins_the_level_until_it_expires():
    pool = Pool()
    pool.override(level=2)
    assert pool.run(590, **SWAMPED) == [2]
    assert (pool.changes[0].author, pool.changes[0].trigger) == ("ana", "override: launch")
    assert pool.run(600) == [1, 0]


def test_an_override_lasts_its_time_in_a_pool_that_is_fed_old_events():
    pool = Pool()
    pool.run(10)
    pool.ladder.apply(Override(time=9e8, id="one", pool="main", author="ana", level=1, expires=9e8 + 60))
    assert pool.run(300) == [1, 0]


@pytest.mark.parametrize("switch", ["registration", "subscription", "request"])
def test_each_switch_moves_alone(switch):
    pool = Pool()
    pool.override(switches={switch: False})
    pool.run(10)
    assert [name for name, is_open in pool.policy.switches if not is_open] == [switch]
    pool.override(name="clear")
    pool.run(10)
    assert [change.step for change in pool.changes] == [f"Close the {switch} switch", f"Release the {switch} switch"]


def test_one_enforcing_pool_closes_a_service_switch_and_a_person_can_reopen_it():
    ladder = {"steps": {1: {"close": ["registration"]}}}
    advisory, enforcing, other = Pool("a", ladder, enforce=False), Pool("b", ladder), Pool("c")
    for pool in (advisory, enforcing):
        pool.run(10, **SWAMPED)
    other.override(switches={"registration": True})
    other.run(10)
    assert service_switches([advisory.policy]).registration
    assert service_switches([advisory.policy, enforcing.policy]).closed_by == {"registration": ["b"]}
    assert service_switches([enforcing.policy, other.policy]).registration


@pytest.mark.parametrize(
    ("smaller", "share"),
    [({"load": 0.2}, 0.3), ({"load": 0.85}, None), ({"load": 0.2, "activity": "partial"}, None), (SWAMPED, None)],
)
def test_rerouting_needs_headroom_in_the_smaller_pool(smaller, share):
    pool, small = Pool(smaller_pool="small"), Pool("small")
    pool.run(30, **SWAMPED)
    small.run(10, **smaller)
    reroute = served_policy(pool.status, 0, small.status).actions.reroute
    assert (reroute and reroute.share) == share
    assert served_policy(pool.status, 0, None).actions.reroute is None


def test_a_shorter_ladder_takes_effect_mid_incident():
    pool = Pool()
    pool.run(120, **SWAMPED)
    pool.config = Pool(ladder={"steps": {3: None, 4: None, 5: None}}).config
    assert pool.run(60, **SWAMPED) == [2]


def test_a_gap_in_the_steps_is_explained():
    with pytest.raises(UserError, match="without gaps"):
        Pool(ladder={"steps": {2: None}})
