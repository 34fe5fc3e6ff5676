"""Watches all the pools of one partition: events and controls in, decisions out.

It has no clock and does no I/O, and its results do not depend on how the events are cut into tables. So the service,
a replay and a drill decide alike, and re-running the log from a snapshot repeats what was decided.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import pyarrow as pa

from foreshock.alerting import snapshot
from foreshock.alerting.controls import CONTROLS_MAX
from foreshock.alerting.pool_watch import PoolWatch, StepContext
from foreshock.alerting.tracker import alert_id, muting, resolved
from foreshock.analysis.windows.arrivals import sort_arrivals
from foreshock.analysis.windows.clock import Clock
from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.controls import Configure, Control, Tick, TrialAlert
from foreshock.schemas.events import CLIENT_ERRORS_POOL
from foreshock.schemas.outcome import Outcome

TRIAL_S = 30
_TICK_MAX_S = 10  # a longer gap between ticks is our own downtime, not the pool's silence
_ROWS_AT_ONCE = 65_536  # keeps the working arrays small
CROWD = 30  # from this many calm pools with a step due, the others' alerts are worth sending ahead

Hurry = Callable[[Sequence[Alert]], None]
"""Is given the outcome's alerts so far, when only calm pools are left to step and there is a crowd of those."""


class Watcher:
    def __init__(self, config: WatchConfig, record: bool = True) -> None:
        """Without `record`, outcomes leave out windows and statuses."""
        self._partition = snapshot.PartitionState(config)
        self._record = record
        self._pools: dict[str, PoolWatch] = {}
        self.relearning: dict[str, str] = {}
        """The pools whose learned state a restore could not read, each with the reason."""

    @property
    def config(self) -> WatchConfig:
        return self._partition.config

    def observe(self, events: pa.Table, hurry: Hurry | None = None) -> Outcome:
        """Take events in the order of the log, with repeats already dropped."""
        context = self._context()
        for start in range(0, events.num_rows, _ROWS_AT_ONCE):
            arrivals = sort_arrivals(events.slice(start, _ROWS_AT_ONCE), self._admit, context.outcome.left_out)
            for pool in _strained_first([self._pools[name] for name in arrivals], context.outcome, hurry):
                pool.receive(arrivals[pool.name], context)
        return context.outcome

    def apply(self, control: Control, hurry: Hurry | None = None) -> Outcome:
        context = self._context()
        match control:
            case Tick():
                self._tick(control.time, context, hurry)
            case Configure():
                self._partition.config = control.config
            case TrialAlert():
                self._start_trial(control, context.outcome)
            case _ if self._admit(control.pool):
                self._pools[control.pool].apply(control)
        return context.outcome

    def advance(self, time_s: float) -> Outcome:
        """Move every pool's clock, as ticks would. For replays and drills, whose events come in order of time."""
        context = self._context()
        for pool in self._running():
            pool.clock.now_s = max(pool.clock.now_s, time_s)
        self._step_all(context)
        return context.outcome

    def finish(self) -> Outcome:
        """Close what is open, at the end of a replay."""
        context = self._context()
        for pool in self._pools.values():
            pool.finish(context)
        return context.outcome

    def snapshot(self) -> dict[str, bytes]:
        """The state of each pool by name, and under "" that of the partition."""
        self._partition.pools = list(self._pools)
        for pool in self._pools.values():
            pool.analysis.timeline.store.compact()
        pools = {name: snapshot.dump_pool(pool) for name, pool in self._pools.items()}
        return {"": snapshot.dump_partition(self._partition)} | pools

    @classmethod
    def restore(cls, snapshots: Mapping[str, bytes]) -> Self:
        partition = snapshot.load_partition(snapshots[""])
        watcher = cls(partition.config)
        watcher._partition = partition
        for name in partition.pools:
            watcher._pools[name], reason = snapshot.load_pool(snapshots[name])
            if reason:
                watcher.relearning[name] = reason
        return watcher

    def _context(self) -> StepContext:
        return StepContext(self.config, self._record, Outcome())

    def _admit(self, name: str) -> tuple[Clock, PoolConfig] | None:
        if name not in self._pools:
            if name == CLIENT_ERRORS_POOL or (
                len(self._pools) >= self.config.max_pools and name not in self.config.pools
            ):
                return None
            self._pools[name] = PoolWatch(name)
        return self._pools[name].clock, self.config.pool(name)

    def _running(self) -> list[PoolWatch]:
        """A pool's time begins with its first event."""
        return [pool for pool in self._pools.values() if pool.stepped is not None]

    def _tick(self, time_s: float, context: StepContext, hurry: Hurry | None) -> None:
        partition = self._partition
        elapsed_s = min(_TICK_MAX_S, max(0.0, time_s - (partition.ticked_s or time_s)))
        partition.ticked_s = time_s
        for pool in self._running():
            pool.clock.pass_time(elapsed_s)
        self._step_all(context, hurry)
        while partition.trials and time_s >= partition.trials[0].time + TRIAL_S:
            trial = partition.trials.pop(0)
            context.outcome.alerts.append(resolved(trial, time_s, f"{trial.pool}: the test alert is over."))

    def _step_all(self, context: StepContext, hurry: Hurry | None = None) -> None:
        for pool in _strained_first(self._running(), context.outcome, hurry):
            if pool.is_due:
                pool.step_until(pool.clock.due, context)
                if pool.is_retired:
                    del self._pools[pool.name]

    def _start_trial(self, trial: TrialAlert, outcome: Outcome) -> None:
        if len(self._partition.trials) >= CONTROLS_MAX:
            return
        pool = self._pools.get(trial.pool)
        silences = [each for each in pool.controls.silences.values() if each.expires > trial.time] if pool else []
        muted = muting("test", trial.tier, self.config.pool(trial.pool).shadow, silences)
        alert = Alert(
            id=alert_id(f"{trial.pool}/{trial.id}", "test", trial.time),
            time=trial.time,
            started=trial.time,
            pool=trial.pool,
            kind="test",
            tier=trial.tier,
            state="firing",
            page=trial.page and muted is None,
            would_page=trial.page,
            muted=muted,
            summary=f"{trial.pool}: a test alert from {trial.author}. Nothing is wrong. {trial.reason}".strip(),
        )
        self._partition.trials.append(alert)
        outcome.alerts.append(alert)


def _strained_first(pools: Sequence[PoolWatch], outcome: Outcome, hurry: Hurry | None) -> Iterator[PoolWatch]:
    """Pools are independent, so their order changes only how soon an alert is known."""
    due = [pool for pool in pools if pool.is_due]
    first = {pool.name: pool for pool in due if pool.may_alert} if hurry and len(due) > CROWD else {}
    yield from first.values()
    if hurry and outcome.alerts and len(due) - len(first) >= CROWD:
        hurry(outcome.alerts)
    yield from (pool for pool in pools if pool.name not in first)
