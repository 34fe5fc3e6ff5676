import pytest

from foreshock.alerting.scaling.scaler import Scaler
from foreshock.schemas.assessment import Assessment, Capacity
from foreshock.schemas.config.pools import PoolConfig


class Pool:
    def __init__(self, **settings):
        self.scaler, self.config, self.time_s = Scaler(), PoolConfig(headroom=0.25, **settings), 1000

    def run(self, seconds, needed=None, floor=0, activity="active", replicas=4, load=None, **facts):
        """The distinct counts asked for, in order."""
        capacity = Capacity(confidence="estimated" if needed else "learning", replicas_needed=needed, load=load)
        counts = []
        for _ in range(seconds // 10):
            self.time_s += 10
            assessment = Assessment(
                time=self.time_s, activity=activity, cold_start_s=240, replicas=replicas, capacity=capacity, **facts
            )
            counts.append(self.scaler.step(assessment, self.config, floor).replicas)
        return [count for place, count in enumerate(counts) if not place or count != counts[place - 1]]


def test_it_goes_up_at_once_and_down_only_after_the_wait():
    pool = Pool()
    assert pool.run(10, needed=9, replicas=8) == [9]
    assert pool.run(590, needed=3) == [9]
    assert pool.run(10, needed=3) == [3]


def test_after_a_surge_it_waits_twice_as_long():
    pool = Pool()
    assert pool.run(10, needed=9) + pool.run(1190, needed=3) + pool.run(10, needed=3) == [9, 9, 3]


def test_it_comes_down_only_to_a_count_that_will_not_have_to_go_up_again():
    assert Pool().run(1800, needed=6, replicas=10, load=0.44) == [10, 8]
    assert Pool().run(1800, needed=6, replicas=6, load=0.74) == [6]


def test_the_trend_of_a_retry_storm_is_not_extended():
    pool = Pool()
    pool.run(10, needed=7)
    assert pool.run(60, needed=17, load=1.5, timeout_share=0.4) == [8]
    assert pool.run(170, needed=17, load=1.5) == [8]  # nor that of its backlog ending
    assert pool.run(20, needed=17, load=1.5) == [17]


def test_a_fleet_it_has_just_met_is_not_cut_at_once():
    assert Pool().run(590, needed=2, replicas=8) == [8]


def test_replicas_that_are_starting_are_not_asked_for_twice():
    pool = Pool()
    assert pool.run(10, needed=8) == [8]
    assert pool.run(360, needed=8, replicas_starting=4) == [8]


@pytest.mark.parametrize("activity", ["partial", "no_data"])
def test_missing_data_never_lowers_the_count(activity):
    pool = Pool()
    pool.run(10, needed=6, floor=9)
    assert pool.run(3600, needed=2, activity=activity, replicas=2) == [9]
    assert pool.run(500, needed=2) == [9]


def test_it_does_not_come_down_while_users_wait():
    pool = Pool()
    pool.run(10, needed=8)
    assert pool.run(1800, needed=3, suffering=True) == [8]


def test_an_idle_pool_falls_to_its_floor():
    pool = Pool(min_replicas=2)
    pool.run(10, needed=8)
    assert pool.run(700, activity="idle") == [8, 2]


def test_with_nothing_known_every_count_is_within_bounds():
    pool = Pool(min_replicas=2, max_replicas=3)
    assert pool.run(60, replicas=None) + pool.run(60, replicas=7) + pool.run(900, activity="no_data") == [2, 3, 3]


def test_a_queue_asks_for_more_even_before_capacity_is_known():
    assert Pool().run(300, suffering=True, waiting=80, served_rps=5) == [6]


def test_a_stalled_pool_does_not():
    assert Pool().run(300, suffering=True, waiting=80, served_rps=0) == [4]


def test_a_reservation_raises_the_count_up_to_the_bound():
    pool = Pool(max_replicas=10)
    assert pool.run(10, needed=4, floor=7) + pool.run(10, needed=4, floor=50) == [7, 10]


def test_new_bounds_apply_at_once():
    pool = Pool()
    pool.run(10, needed=20)
    pool.config = PoolConfig(max_replicas=5)
    assert pool.run(10, needed=20) == [5]


def test_a_trend_that_shows_for_one_window_starts_nothing():
    pool = Pool()
    pool.run(60, needed=4, load=0.7)
    assert pool.run(10, needed=9, load=0.7) + pool.run(60, needed=4, load=0.7) == [4, 4]
    assert pool.run(20, needed=9, load=0.7) == [4, 9]
