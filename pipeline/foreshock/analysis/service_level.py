"""What users get just now: the queue, slow first tokens, failures, and whether anything moves at all."""

from dataclasses import dataclass, field
from typing import Any

from foreshock.analysis.arrays import MINUTE, ratio
from foreshock.analysis.online import SavedEstimator
from foreshock.analysis.windows.series import Gauge, column_sums, last, mean
from foreshock.analysis.windows.timeline import Timeline
from foreshock.analysis.windows.totals import Sum
from foreshock.schemas.windows import WINDOW_S

MISSES_ALLOWED = 0.05  # the objective is a 95th percentile
_FEW = 3  # fewer slow or failed requests than this may be chance
_BREACH_GAP_S = 180  # breached minutes closer than this are one breach
_GROWTH_WINDOWS = 9


def _rolling_covariance() -> Any:
    from river import stats, utils

    return utils.Rolling(stats.Cov, window_size=_GROWTH_WINDOWS)


@dataclass(frozen=True)
class ServiceLevel:
    """None is unknown."""

    served_rps: float | None
    waiting: float | None
    hot_queue: float  # left out of `waiting`
    wait_s: float | None  # what a request that arrives now will wait
    queue_rising: bool  # over the last window
    queue_growth_per_min: float | None  # steady growth over the last minute and a half; 0 if there is none
    slow_share: float | None
    failed_share: float | None
    rejected_share: float | None
    suffering: bool | None
    outlasts_a_burst: bool  # the queue keeps growing, or many requests stay slow
    calm_s: float  # since users last suffered
    saturated: bool  # the queue has not emptied for a minute, so the pool serves all that it can
    breached_s: float
    preemptions_per_min: float | None
    frozen_s: float  # for how long replicas have held requests with no sign of work

    @property
    def all_served(self) -> bool:
        """No request has been slow, failed or been rejected for a minute, so demand fits whatever the estimate."""
        return self.calm_s >= 60 and self.slow_share is not None and not self.rejected_share and not self.failed_share


@dataclass
class ServiceMeter:
    growth: SavedEstimator = field(default_factory=SavedEstimator)
    breached_s: float = 0.0
    unbreached_s: float = 0.0
    saturated_s: float = 0.0
    frozen_s: float = 0.0

    def measure(self, timeline: Timeline, objective_s: float, hot_queue: float, engines_closed: bool) -> ServiceLevel:
        """`hot_queue` is the part of the queue that sits on one hot replica, and says nothing of the pool."""
        rows, queue = timeline.requests.rows, timeline.engines.rows[:, Gauge.WAITING]
        minute, windows = column_sums(rows[-MINUTE:])
        served_rps = ratio(minute[Sum.OK], windows * WINDOW_S)
        waiting = None if (queued := last(queue)) is None else max(0.0, queued - hot_queue)
        wait_s = self._wait_s(waiting, served_rps)
        queue_too_long = wait_s is not None and wait_s > objective_s and (waiting or 0) >= _FEW
        # Requests that met such a queue have finished, so their measured TTFT overrides our estimate of the wait.
        met_before = (mean(queue[-2 * MINUTE : -2]) or 0) >= 0.6 * (waiting or 0) or not timeline.engines.knows(
            timeline.engines.until - 2
        )
        if (
            met_before
            and minute[Sum.JUDGED] >= 3 * _FEW
            and minute[Sum.TTFT_MS] / minute[Sum.JUDGED] < 250 * objective_s
        ):
            queue_too_long = False
        slow_share = _share(minute[Sum.FELT_SLOW], minute[Sum.FELT], bool(windows))
        lately, _ = column_sums(rows[-4:])
        slow_now = (_share(lately[Sum.FELT_SLOW], lately[Sum.FELT], True) or 0) > MISSES_ALLOWED
        self._count_breach(queue_too_long or (slow_share or 0) > MISSES_ALLOWED)
        backed_up = queue_too_long if waiting is not None else lately[Sum.SLOW] > max(_FEW, 0.7 * lately[Sum.JUDGED])
        self.saturated_s = self.saturated_s + WINDOW_S if backed_up else 0.0
        self.frozen_s = self.frozen_s + WINDOW_S if self._is_frozen(timeline) else 0.0
        backlog_grows = self.saturated_s >= 40 and bool(queue[-1] > max(queue[-2], 1.5 * queue[-4]))
        newest, _ = column_sums(rows[-2:])
        newest_share = _share(newest[Sum.FELT_SLOW], newest[Sum.FELT], True) or 0
        stays_slow = not hot_queue and newest_share > 0.25 and self.breached_s >= (40 if newest_share > 0.95 else 60)
        if engines_closed and waiting is not None:
            self.growth.learn(float(timeline.engines.until % 2**20), waiting, memory=2 * _GROWTH_WINDOWS)
        preemptions = mean(timeline.engines.rows[-MINUTE:, Gauge.PREEMPTIONS])
        return ServiceLevel(
            served_rps=served_rps,
            waiting=waiting,
            hot_queue=hot_queue,
            wait_s=wait_s,
            queue_rising=bool(queue[-1] > 0 and not queue[-1] < queue[-2]),
            queue_growth_per_min=None if waiting is None else self._growth_per_min(),
            slow_share=slow_share,
            failed_share=_share(
                minute[Sum.ERRORS] + minute[Sum.TIMEOUTS], minute[Sum.REQUESTS] - minute[Sum.REJECTIONS], bool(windows)
            ),
            rejected_share=_share(minute[Sum.REJECTIONS], minute[Sum.REQUESTS], bool(windows)),
            suffering=None if wait_s is None and slow_share is None else queue_too_long or slow_now,
            outlasts_a_burst=(backlog_grows or stays_slow) and not self.frozen_s,
            calm_s=self.unbreached_s,
            saturated=self.saturated_s >= 60 and not self.frozen_s,
            breached_s=self.breached_s,
            preemptions_per_min=None if preemptions is None else preemptions * MINUTE,
            frozen_s=self.frozen_s,
        )

    @staticmethod
    def _wait_s(waiting: float | None, served_rps: float | None) -> float | None:
        if not waiting:
            return waiting
        return None if served_rps is None else waiting / max(served_rps, 1 / 60)

    def _count_breach(self, breached: bool) -> None:
        self.unbreached_s = 0.0 if breached else self.unbreached_s + WINDOW_S
        self.breached_s = 0.0 if self.unbreached_s > _BREACH_GAP_S else self.breached_s + WINDOW_S * breached

    def _growth_per_min(self) -> float:
        """A burst rises and falls within the span, so only growth that lasts through all three thirds counts."""
        sizes = [size for _, size in self.growth.inputs[-_GROWTH_WINDOWS:]]
        third = _GROWTH_WINDOWS // 3
        if len(sizes) < _GROWTH_WINDOWS or not 0 < min(sizes[1:third]) <= sum(sizes[:third]) < sum(
            sizes[third:-third]
        ) < sum(sizes[-third:]):
            return 0.0
        time_variance = _GROWTH_WINDOWS * (_GROWTH_WINDOWS + 1) / 12
        return max(0.0, float(self.growth.estimator(_rolling_covariance).get()) / time_variance * MINUTE)

    @staticmethod
    def _is_frozen(timeline: Timeline) -> bool:
        """Without any record of completions, gauges that stand still may just be a steady pool."""
        store, gauges = timeline.store, timeline.gauges
        if store.counted is None or not mean(timeline.engines.rows[-1:, Gauge.IN_FLIGHT]):
            return False
        recent = (store.totals(timeline.engines.until + offset) for offset in (-1, 0, 1))
        finishing = any(totals is not None and (totals.sums[Sum.OK] or totals.sums[Sum.DECODED]) for totals in recent)
        return not finishing and not any(reading.moved for reading in gauges.readings.values())


def _share(bad: float, total: float, known: bool) -> float | None:
    if not known:
        return None
    return bad / total if bad >= _FEW and total else 0.0
