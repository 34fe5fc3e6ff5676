"""Sets demand against capacity: the load on each ceiling, its trend, and the replicas that it needs.

Demand is counted in replicas, so that its trend does not jump when the fleet changes size. A request's record comes
when it ends, and in overload completions flatten at capacity; so demand is the work that finished, plus failed and
rejected first attempts, plus the growth of what is still inside.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from foreshock.analysis.arrays import MINUTE, Columns, DecayingSum, Floats, ratio
from foreshock.analysis.capacity import trend
from foreshock.analysis.capacity.calibration import PROVEN_MOST, Calibration
from foreshock.analysis.capacity.costs import CEILINGS, USABLE_DEFAULT, unit_costs, usable_costs, work_of
from foreshock.analysis.capacity.engine_model import EngineModel
from foreshock.analysis.capacity.queueing_margin import usable_shares
from foreshock.analysis.capacity.recommendation import Estimate, Horizon, Serving, capacity_of, replicas_for_queue
from foreshock.analysis.service_level import ServiceLevel
from foreshock.analysis.windows.histogram import PREFILL_COST
from foreshock.analysis.windows.series import Gauge, Series, column_sums, empty_series, last, mean
from foreshock.analysis.windows.timeline import Timeline
from foreshock.analysis.windows.totals import Sum, WindowTotals, mix_of
from foreshock.schemas.assessment import Capacity, Confidence, Engine, Mix
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.controls import LoadTest
from foreshock.schemas.windows import WINDOW_S

CALM_EVERY = 3  # windows between the assessments of a calm pool
_FIRST_ANSWER_WINDOWS, _FIRST_ANSWER_REQUESTS = 2 * MINUTE, 40
_LEARNING_WINDOWS = 8 * MINUTE
_BURSTINESS, _BURSTINESS_WEIGHT = 2.5, 20  # a prior: lengths vary, and arrivals cluster a little
_BUSY_AT_LIMIT = 0.35  # assumed when there are only gauges, which cannot show how steps slow down
_QUEUE_IN_CALM = 10  # for each replica
_REQUEST_S = 20  # likewise
_WORK = slice(Sum.PREFILLED, Sum.HELD + 1)
_PRICED = ("prefilled", "decoded", "held", "request")
_COSTS = Columns("costs", tuple(f"{ceiling}_{work}" for ceiling in CEILINGS for work in _PRICED), unknown=math.nan)


@dataclass(frozen=True)
class Outlook:
    capacity: Capacity
    load: trend.Trend | None = None  # on the binding ceiling
    arrivals_rps: float | None = None
    serving: Serving | None = None


@dataclass
class CapacityModel:
    model: EngineModel = field(default_factory=EngineModel)
    engine: Engine = field(default_factory=Engine)
    # For each window and ceiling, the cost of each kind of work and of a mean request, as they were known then.
    costs: Annotated[Series, _COSTS] = field(default_factory=lambda: empty_series(len(_COSTS.names)))
    burstiness: DecayingSum = field(default_factory=DecayingSum)
    calibration: Calibration = field(default_factory=Calibration)
    load_test: LoadTest | None = None  # waits here until there are costs for it to correct
    mix: Mix | None = None
    first_window: int = -1
    windows: int = 0  # since then
    refreshed: int = 0  # the value of `windows` when the slow-moving figures were last worked out

    def learn(self, timeline: Timeline, window: int, serving: Serving, service: ServiceLevel) -> None:
        """Take in one closed window of requests."""
        if service.hot_queue:  # the pace is then that of one replica, not of the pool
            return
        totals, calm = timeline.store.totals(window) or WindowTotals(), not (service.suffering or service.saturated)
        itemised = timeline.store.counted != "counters"
        if calm or totals.sums[Sum.QUEUE_TIMED]:  # without queue times, a queue would pass for slow prefill
            requests = float(totals.sums[Sum.JUDGED] or totals.sums[Sum.SIZED])
            self.model.prefill.learn(*totals.histogram.of(PREFILL_COST), requests, itemised)
        gauges = timeline.engines.ending(window)[-1]
        self.model.learn(totals.sums, serving.decoding, gauges, bool(serving.prefill_only))
        if not service.breached_s:
            prefill_s = self.model.recent_replica_s * serving.by_ceiling()["prefill"] / serving.decoding
            self.model.prefill.doubt(self.model.recent, prefill_s, itemised)

    def assess(
        self,
        timeline: Timeline,
        serving: Serving,
        service: ServiceLevel,
        prompts: Floats,
        pool: PoolConfig,
        horizon: Horizon,
    ) -> Outlook:
        passed = self._count_windows(timeline)
        self.mix = mix_of(self.model.recent)
        self._update_engine(timeline, serving, prompts, pool)
        unfinished = _unfinished(timeline)
        arrivals = mean(timeline.requests.rows[-MINUTE:, Sum.SIZED] + unfinished[-MINUTE:])
        arrivals_rps = None if arrivals is None else max(0.0, arrivals / WINDOW_S)
        modelled = self._calibrate(timeline, serving, service, passed)
        if modelled and self.mix is not None:
            demand, request_s = self._demand_from_work(timeline, serving, self.mix, unfinished)
        else:
            demand, request_s = self._demand_from_gauges(timeline, serving)
        replicas = np.array(list(serving.by_ceiling().values()))
        loads = np.array(column_sums(demand[-2 * MINUTE :])[0]) / replicas
        loads = loads if loads.max() > 0 else request_s / replicas  # an idle pool has the ceilings of its last mix
        binding, fitted = int(loads.argmax()), None
        if request_s[binding] and not math.isnan(demand[-1, binding]):
            queues = timeline.engines.rows[-4 * MINUTE :, Gauge.WAITING]
            is_calm = service.breached_s < 30 and not (queues > _QUEUE_IN_CALM * serving.total).any()
            dispersion = self._dispersion(demand[:, binding], float(request_s[binding]), is_calm)
            fitted = trend.fit(demand[:, binding], dispersion)
        if fitted is None:
            running = last(timeline.engines.rows[:, Gauge.RUNNING])
            needed = replicas_for_queue(service.waiting, running, serving)
            return Outlook(Capacity(engine=self.engine, replicas_needed=needed), None, arrivals_rps, serving)
        load = fitted.scaled(1 / float(replicas[binding]))
        self.calibration.learn_knee(load.level, service, passed)
        is_proven = self.calibration.is_proven(load.level, service, passed)
        if is_proven and load.level > PROVEN_MOST:
            load = load.scaled(PROVEN_MOST / load.level)
        shares = {each: float(loads[n] / loads[binding]) for n, each in enumerate(CEILINGS) if request_s[n]}
        usable = {each: self.engine.usable.get(each, USABLE_DEFAULT) / self.calibration.factor for each in shares}
        estimate = Estimate(
            load=load,
            is_proven=is_proven,
            shares=shares,
            sustainable_rps=float(replicas[binding] / request_s[binding]) if modelled else None,
            confidence=self._confidence(modelled),
            engine=self.engine.model_copy(update={"usable": usable}),
        )
        return Outlook(
            capacity_of(
                estimate, serving, horizon, bool(service.waiting) and (service.saturated or service.outlasts_a_burst)
            ),
            load,
            arrivals_rps,
            serving,
        )

    def _count_windows(self, timeline: Timeline) -> int:
        """Returns those since the last assessment. A gap in the data is not time that the pool was seen for."""
        before, window = self.windows, max(timeline.requests.until, timeline.engines.until)
        self.first_window = window if self.first_window < 0 else self.first_window
        self.windows = window - self.first_window
        self.refreshed = self.windows if self.windows - self.refreshed >= 3 else self.refreshed
        return min(CALM_EVERY, self.windows - before)

    def _confidence(self, modelled: bool) -> Confidence:
        if self.calibration.is_done:
            return "calibrated"
        return "learning" if (self.model.windows if modelled else self.windows) < _LEARNING_WINDOWS else "estimated"

    @property
    def _burstiness(self) -> float:
        return (float(self.burstiness.sums[0]) + _BURSTINESS * _BURSTINESS_WEIGHT) / (
            self.burstiness.weight + _BURSTINESS_WEIGHT
        )

    def _update_engine(self, timeline: Timeline, serving: Serving, prompts: Floats, pool: PoolConfig) -> None:
        sample, split = timeline.fleet.typical, bool(serving.prefill_only)
        mix, usable = self.mix, self.engine.usable
        self.engine = self.model.engine(
            (sample and sample.kv_tokens) or pool.kv_tokens, (sample and sample.max_running) or pool.max_running, split
        )
        if mix is not None and (self.refreshed == self.windows or not usable):
            objective_s = pool.ttft_p95_ms / 1000
            usable = usable_shares(
                self.engine, mix, prompts, serving.by_ceiling(), objective_s, self._burstiness, split
            )
        self.engine.usable = usable

    def _calibrate(self, timeline: Timeline, serving: Serving, service: ServiceLevel, passed: int) -> bool:
        """Correct the model by what the pool has shown, and say whether it can be relied on."""
        model, split = self.model, bool(serving.prefill_only)
        if model.windows < _FIRST_ANSWER_WINDOWS or model.requests < _FIRST_ANSWER_REQUESTS or not self.engine.token_ms:
            return False
        if (test := self.load_test) and (cost_s := float((usable_costs(self.engine) @ work_of(test.mix)).max())) > 0:
            self.calibration = Calibration(test.replicas / (test.requests_per_s * cost_s), is_done=True)
            self.load_test = None
        sums, windows = column_sums(timeline.requests.rows[-MINUTE if service.saturated else -3 * MINUTE :])
        if windows >= MINUTE:
            served = unit_costs(self.engine, split) @ sums[_WORK] / (windows * WINDOW_S)
            self.calibration.learn_ceiling(float((served / list(serving.by_ceiling().values())).max()), service, passed)
        # With no count of replicas, costs for one say nothing of the pool until it has shown its limit.
        return self.calibration.is_done or (serving.counted and not self.calibration.refuted_s)

    def _demand_from_work(
        self, timeline: Timeline, serving: Serving, mix: Mix, unfinished: Floats
    ) -> tuple[Floats, Floats]:
        """Replicas' worth of demand for each window and ceiling, and one request's cost against each."""
        unit = usable_costs(self.engine, bool(serving.prefill_only)) * self.calibration.factor
        request_s = unit @ work_of(mix)
        self.costs.advance(timeline.requests.until)
        row = np.column_stack([unit, request_s]).ravel()
        # A limit that has only now been found was there all along, so finding it must not look like a rise.
        unset = ~(self.costs.rows[:, 3::4] > 0).repeat(4, axis=1)
        self.costs.rows = np.where(unset | (self.model.windows < _LEARNING_WINDOWS), row, self.costs.rows)
        work = np.column_stack([timeline.requests.rows[:, _WORK], unfinished])
        demand: Floats = (self.costs.rows.reshape(-1, len(CEILINGS), 4) @ work[:, :, None])[:, :, 0] / WINDOW_S
        return demand, request_s

    def _demand_from_gauges(self, timeline: Timeline, serving: Serving) -> tuple[Floats, Floats]:
        rows = timeline.engines.rows
        demand, request_s = np.zeros((len(rows), len(CEILINGS))), np.zeros(len(CEILINGS))
        running, decoding = rows[:, Gauge.RUNNING], rows[:, Gauge.REPLICAS] - rows[:, Gauge.PREFILL_REPLICAS]
        queued = 1 + np.fmin(1, np.nan_to_num(rows[:, Gauge.WAITING]) / np.fmax(1, running * decoding))
        held_by_ceiling = rows[:, Gauge.KV_USAGE], running / (self.engine.max_running or np.nan)
        for index, held in enumerate(held_by_ceiling):
            if (lately := mean(held[-5 * MINUTE :])) is not None and self.windows >= _FIRST_ANSWER_WINDOWS:
                load = held / (1 - _BUSY_AT_LIMIT + _BUSY_AT_LIMIT * held) * queued / USABLE_DEFAULT
                demand[:, index] = load * np.maximum(decoding, serving.decoding * bool(timeline.fleet.missing))
                request_s[index] = _REQUEST_S * max(lately, 0.01) / max(1.0, mean(running[-5 * MINUTE :]) or 30)
        demand[np.isnan(demand).any(axis=1)] = np.nan
        return demand, request_s

    def _dispersion(self, demand: Floats, request_s: float, is_calm: bool) -> float:
        """A window's variance over its demand. Bends between minutes measure it without mistaking a trend for noise."""
        random = request_s / WINDOW_S
        if is_calm and self.refreshed == self.windows:  # the swings of an incident are not everyday noise
            first, middle, latest = demand[-3 * MINUTE :].reshape(3, MINUTE).mean(axis=1).tolist()
            if (level := (first + middle + latest) / 3) > 0:
                seen = (first - 2 * middle + latest) ** 2 / 6 * MINUTE / (level * random)
                self.burstiness.add(np.array([min(seen, 7 * self._burstiness)]), half_life_s=1800)
        return self._burstiness * random


def _unfinished(timeline: Timeline) -> Floats:
    """For each window, the first attempts that arrived beyond those whose work is known."""
    rows, gauges = timeline.requests.rows, timeline.aligned_gauges()
    if timeline.gauges.readings:
        # Counters grow while a request runs, so only the queue hides work from them.
        inside = gauges[:, Gauge.WAITING if timeline.store.counted == "counters" else Gauge.IN_SYSTEM]
        growth = np.where(gauges[1:, Gauge.REPLICAS] >= gauges[:-1, Gauge.REPLICAS], inside[1:] - inside[:-1], 0)
    else:
        # Little's law: a queue is the rate times the wait.
        wait_s = rows[:, Sum.TTFT_MS] / 1000 / np.where(rows[:, Sum.JUDGED] > 0, rows[:, Sum.JUDGED], np.nan)
        growth = (wait_s[1:] - wait_s[:-1]) * (mean(rows[-3 * MINUTE :, Sum.REQUESTS]) or 0) / WINDOW_S
    unfinished: Floats = rows[:, Sum.REQUESTS] - rows[:, Sum.SIZED] - rows[:, Sum.RETRIES]
    lately, _ = column_sums(rows[-MINUTE:])
    first_attempts = 1 - (ratio(lately[Sum.RETRIES], lately[Sum.REQUESTS]) or 0.0)  # retries fill the queue too
    unfinished[1:] += np.where(growth == growth, growth * first_attempts, 0)
    return unfinished
