"""Scraped pages through the real analysis, on a clock of our own: twenty vLLM pods and no gateway."""

import pytest

from foreshock.alerting.watcher import Watcher
from foreshock.ingest.engines.catalogue import METRIC_NAMES
from foreshock.ingest.engines.exposition import parse_exposition
from foreshock.ingest.engines.recognise import recognise
from foreshock.ingest.engines.targets import TargetTracker
from foreshock.ingest.names import NameMapper
from foreshock.schemas.columns import table_of
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.outcome import Outcome
from tests.support.engines import vllm_page

START_S, SCRAPE_S, PODS = 1_790_000_000, 5, 20


class ScrapedPool:
    """Each serving pod ends one request a second, and starts counting at zero."""

    def __init__(self):
        config = config_from({"scrape": [{"url": "http://pods.test", "pool": "main"}]})
        self.fleet, self.watcher = TargetTracker(config.scrape[0], NameMapper(config), []), Watcher(config.for_watch())
        self.served = {f"old-{number}": 10**6 for number in range(PODS)}
        self.silent = {}
        self.time_s, self.outcome = START_S, Outcome()

    def run(self, seconds):
        for _ in range(seconds // SCRAPE_S):
            self.time_s += SCRAPE_S
            events = []
            for pod in self.served.keys() - self.silent.keys():
                self.served[pod] += SCRAPE_S
                page = vllm_page(running=1, kv=0.05, requests=self.served[pod])
                events += self.fleet.answered(pod, self.time_s, recognise(parse_exposition(page, METRIC_NAMES)))
            for pod in self.fleet.targets | self.silent.keys():
                if pod in self.silent:
                    events += self.fleet.silent(pod, self.time_s, self.silent[pod])
                elif pod not in self.served:
                    events += self.fleet.left(pod, self.time_s)
            self.outcome.extend(self.watcher.observe(table_of(events, "scrape")))

    @property
    def assessment(self):
        return self.outcome.statuses[-1].assessment


@pytest.fixture
def pool():
    pool = ScrapedPool()
    pool.run(300)
    return pool


def test_counters_alone_give_rates_and_distributions(pool):
    window = pool.outcome.windows[-1]
    assert (window.counted_from, window.requests, window.input_tokens) == ("counters", 10 * PODS, 1000 * PODS)
    assert 100 < window.distributions["ttft_ms"].p95 <= 250
    assert pool.assessment.demand_rps == pytest.approx(PODS, rel=0.05)


def test_a_rolling_update_pages_nobody_and_leaves_no_phantom_replicas(pool):
    for number in range(PODS):
        old, new = f"old-{number}", f"new-{number}"
        pool.silent = {new: "starting"}
        pool.run(20)
        pool.served[new], pool.silent = 0, {old: "unreachable"}
        pool.run(5)
        del pool.served[old]
    pool.silent = {}
    pool.run(60)
    assert pool.outcome.alerts == []
    assert max(status.assessment.replicas or 0 for status in pool.outcome.statuses) <= PODS + 1
    assert (pool.assessment.replicas, pool.assessment.replicas_starting) == (PODS, 0)


def test_half_the_scrapes_failing_is_a_coverage_alert_and_no_scale_down(pool):
    wanted = pool.outcome.statuses[-1].scale.replicas
    pool.silent = {f"old-{number}": "unreachable" for number in range(PODS // 2)}
    pool.run(900)
    assert {alert.kind for alert in pool.outcome.alerts} == {"coverage"}
    assert pool.outcome.statuses[-1].scale.replicas >= wanted
