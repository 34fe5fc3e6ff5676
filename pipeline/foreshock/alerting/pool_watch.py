"""One pool, from events to decisions: analysis, then the replica count, the ladder and the alerts."""

from dataclasses import dataclass, field

from foreshock.alerting.controls import ActiveControls
from foreshock.alerting.kinds.base import RuleContext
from foreshock.alerting.ladder.ladder import Ladder
from foreshock.alerting.scaling.cold_start import ColdStart
from foreshock.alerting.scaling.scaler import Scaler
from foreshock.alerting.tracker import AlertTracker, resolved
from foreshock.analysis.pool import PoolAnalysis
from foreshock.analysis.windows.arrivals import Arrival, ArrivedRequests
from foreshock.analysis.windows.clock import Clock, step_time_s
from foreshock.analysis.windows.rollup import rolling_quantiles
from foreshock.analysis.windows.samples import EngineSample
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.controls import Approval, LoadTest, Override, RedLine, Reservation, Silence
from foreshock.schemas.outcome import Outcome
from foreshock.schemas.status import PoolStatus
from foreshock.schemas.windows import WINDOW_S

DORMANT_AFTER_S = 3600  # of silence; steps stop until something comes
RETIRED_AFTER_S = 7 * 86_400


@dataclass(frozen=True)
class StepContext:
    """The settings for a pool's steps, and where their decisions go."""

    config: WatchConfig
    record: bool
    outcome: Outcome


@dataclass
class PoolWatch:
    name: str
    clock: Clock = field(default_factory=Clock)
    stepped: int | None = None  # the last window whose step was taken
    heard: int = 0  # the window that was due when something last came
    analysis: PoolAnalysis = field(default_factory=PoolAnalysis)
    cold_start: ColdStart = field(default_factory=ColdStart)
    scaler: Scaler = field(default_factory=Scaler)
    ladder: Ladder = field(default_factory=Ladder)
    alerts: AlertTracker = field(default_factory=AlertTracker)
    controls: ActiveControls = field(default_factory=ActiveControls)

    def receive(self, arrivals: list[Arrival], context: StepContext) -> None:
        objective_ms = context.config.pool(self.name).ttft_p95_ms
        for due, arrival in arrivals:
            if due != self.stepped:
                self.step_until(due, context)
            self.heard, timeline = due, self.analysis.timeline
            if isinstance(arrival, ArrivedRequests):
                timeline.add_requests(arrival.source, arrival.window, arrival.batch, due)
            elif isinstance(arrival, EngineSample):
                timeline.add_engine(arrival, due, objective_ms, self.analysis.capacity.mix)
            elif not timeline.business.add(arrival):
                context.outcome.left_out["business_metrics"] += 1

    def apply(self, control: Silence | Override | Approval | Reservation | RedLine | LoadTest) -> None:
        match control:
            case Silence():
                self.controls.silences[control.id] = control
            case Reservation():
                self.controls.reservations[control.id] = control
            case RedLine():
                self.controls.red_lines[control.id] = control
            case LoadTest():
                self.analysis.capacity.load_test = control
            case _:
                self.ladder.apply(control)
        if self.stepped is not None and isinstance(control, Silence | Override | Approval):
            self.heard = self.stepped  # so that a dormant pool takes steps again, and acts on it

    def step_until(self, due: int, context: StepContext) -> None:
        if self.stepped is None:
            self.stepped = self.heard = due
        for window in range(self.stepped + 1, min(due, self.heard + DORMANT_AFTER_S // WINDOW_S) + 1):
            self._step(window, context)
        if self.stepped < (retired_at := self.heard + RETIRED_AFTER_S // WINDOW_S) <= due:
            self._retire(step_time_s(retired_at), context)
        self.stepped = max(self.stepped, due)

    @property
    def is_due(self) -> bool:
        return self.clock.due != self.stepped

    @property
    def may_alert(self) -> bool:
        """A quick guess about the next step. If it is wrong, an alert only waits for the other pools."""
        return self.alerts.has_active or (self.stepped is not None and self.analysis.shows_strain(self.stepped + 1))

    @property
    def is_retired(self) -> bool:
        return self.stepped is not None and (self.stepped - self.heard) * WINDOW_S >= RETIRED_AFTER_S

    def finish(self, context: StepContext) -> None:
        """No more events will come: decide on every whole window, and give history the rest."""
        if self.stepped is None:
            return
        self.step_until(int(self.clock.now_s // WINDOW_S) - 1, context)
        timeline = self.analysis.timeline
        timeline.store.choose_layer()
        if context.record:
            context.outcome.windows += timeline.records(
                self.name, self.stepped, until=max(timeline.unreported, default=0)
            )

    def _step(self, due: int, context: StepContext) -> None:
        config, outcome, now_s = context.config, context.outcome, step_time_s(due)
        pool, timeline = config.pool(self.name), self.analysis.timeline
        self.controls.drop_past(now_s)
        found = self.analysis.step(due, pool, self.cold_start.expected_s(pool))
        scale = self.scaler.step(found.assessment, pool, self.controls.floor(now_s))
        policy, moves = self.ladder.step(self.name, found.assessment, pool, config.ladder, scale)
        serving = found.assessment.replicas if timeline.gauges.readings else pool.replicas
        self.cold_start.observe(now_s, serving, scale.replicas, timeline.fleet.take_start_times_s(), pool)
        rule_context = RuleContext(
            name=self.name,
            pool=pool,
            rules=config.rules,
            found=found,
            scale=scale,
            policy=policy,
            firing_s={kind: now_s - alert.started for kind, alert in self.alerts.firing.items()},
            replicas_waited_s=self.cold_start.waited_s(now_s),
            measured_cold_start_s=self.cold_start.latest_s(now_s),
            red_line=self.controls.red_line(now_s),
            awaiting_approval=self.ladder.awaiting_approval,
        )
        silences = list(self.controls.silences.values())
        outcome.alerts += self.alerts.step(rule_context, silences, self.analysis.culprits)
        outcome.ladder_changes += moves
        if not context.record:
            timeline.report(due)
            return
        outcome.windows += timeline.records(self.name, due)
        if found.data_gap is not None or self.alerts.firing:  # business events alone do not make a serving pool
            outcome.statuses.append(
                PoolStatus(
                    pool=self.name,
                    time=now_s,
                    shadow=pool.shadow,
                    ttft_objective_ms=pool.ttft_p95_ms,
                    tpot_objective_ms=pool.tpot_p95_ms,
                    duration_objective_ms=pool.duration_p95_ms,
                    has_quota=pool.has_quota,
                    assessment=found.assessment,
                    rolling=rolling_quantiles(timeline.last_minute()),
                    scale=scale,
                    policy=policy,
                    alerts=list(self.alerts.firing.values()),
                    silences=silences,
                )
            )

    def _retire(self, time_s: float, context: StepContext) -> None:
        summary = f"{self.name}: silent for {RETIRED_AFTER_S // 86_400} days, so it is no longer watched."
        context.outcome.alerts += [resolved(alert, time_s, summary) for alert in self.alerts.firing.values()]
        self.analysis, self.cold_start, self.alerts = PoolAnalysis(), ColdStart(), AlertTracker()
        self.scaler, self.ladder, self.controls = Scaler(), Ladder(), ActiveControls()
