"""Puts a report together, pool by pool."""

from dataclasses import dataclass

from foreshock.alerting.kinds.registry import KINDS
from foreshock.delivery.report import queries, scoring
from foreshock.delivery.report.model import (
    FORESHOCK,
    BreachEntry,
    PageEntry,
    ReplicaHours,
    Report,
    RuleScore,
    WarningEntry,
)
from foreshock.delivery.report.queries import PastAlert
from foreshock.delivery.report.scoring import Breach, Interval, Outcome, WindowStats
from foreshock.errors import UserError
from foreshock.history.reader import HistoryReader
from foreshock.schemas.config.watch import WatchConfig
from foreshock.schemas.fields import rfc3339
from foreshock.schemas.periods import moment_s

_NOT_ABOUT_LATENCY = {name for name, kind in KINDS.items() if kind.is_about_failures}
_SAME_WARNING_S = 60


def build_report(
    history: HistoryReader, config: WatchConfig, since: str, until: str | None, pool: str, now_s: float
) -> Report:
    """Without `until` it ends where history does, so that a replay of old files needs no dates. No pool means all."""
    newest_s = queries.newest_s(history, pool)
    if pool and newest_s is None:
        raise UserError(f"history has no pool named {pool[:300]!r}; check the spelling")
    end_s = moment_s("until", until, now_s) if until else newest_s or now_s
    period = Interval(moment_s("since", since, end_s), end_s)
    if period.start_s >= end_s:
        raise UserError(f"since: must be before the end of the report, {rfc3339(end_s)}")
    measured, alerts = queries.measured(history, period, pool), queries.alerts(history, period, pool)
    report = Report(
        since=period.start_s,
        until=end_s,
        pools=list(measured),
        not_measured=[name for name, interval in measured.items() if interval is None],
        scores={rule: RuleScore() for rule in (FORESHOCK, *scoring.THRESHOLD_RULES)},
        replica_hours=[
            ReplicaHours(pool=name, wanted=wanted, used=used)
            for name, (wanted, used) in sorted(queries.replica_hours(history, period, pool).items())
        ],
        quotas=queries.quota_use(history, period, pool),
    )
    for name, interval in measured.items():
        windows = queries.windows(history, period, name)
        own = [alert for alert in alerts if alert.pool == name]
        _PoolPeriod(name, windows, scoring.find_breaches(windows), own, interval, end_s).add_to(report, config)
    return report


@dataclass(frozen=True)
class _PoolPeriod:
    """One pool's measurements and alerts over the report's period."""

    pool: str
    windows: list[WindowStats]
    breaches: list[Breach]
    alerts: list[PastAlert]
    measured: Interval | None
    end_s: float

    def add_to(self, report: Report, config: WatchConfig) -> None:
        rules = scoring.THRESHOLD_RULES.items()
        warnings = {FORESHOCK: scoring.merged(map(self._interval, filter(_is_warning, self.alerts)), _SAME_WARNING_S)}
        warnings |= {rule: scoring.threshold_warnings(self.windows, clauses) for rule, clauses in rules}
        cold_start_s = config.pool(self.pool).cold_start_s
        breaches = [self._breach(breach, warnings, cold_start_s) for breach in self.breaches if breach.is_real]
        pages = self._pages()
        report.breaches += breaches
        report.brief_breaches += (self._breach(b, warnings, cold_start_s) for b in self.breaches if not b.is_real)
        report.warnings += map(self._warning, warnings[FORESHOCK])
        report.pages += pages
        for rule, intervals in warnings.items():
            outcomes = [self._outcome(interval) for interval in intervals]
            paged = [page.outcome for page in pages] if rule == FORESHOCK else outcomes  # a threshold always pages
            leads_s, score = [breach.lead_s[rule] for breach in breaches], report.scores[rule]
            score.in_time += sum(lead_s is not None and lead_s >= cold_start_s for lead_s in leads_s)
            score.late += sum(lead_s is not None and lead_s < cold_start_s for lead_s in leads_s)
            score.missed += leads_s.count(None)
            score.false_alarms += outcomes.count("false_alarm")
            score.pages += len(paged)
            score.false_pages += paged.count("false_alarm")

    def _breach(self, breach: Breach, warnings: dict[str, list[Interval]], cold_start_s: float) -> BreachEntry:
        warning = next((interval for interval in warnings[FORESHOCK] if interval.touches(breach.interval)), None)
        first = self._first_alert(warning) if warning else None
        during = (alert for alert in self.alerts if self._interval(alert).touches(breach.interval))
        return BreachEntry(
            pool=self.pool,
            start=breach.interval.start_s,
            end=breach.interval.end_s,
            slow_requests=breach.slow_requests,
            cold_start_s=cold_start_s,
            lead_s={rule: scoring.lead_s(breach, intervals) for rule, intervals in warnings.items()},
            alert=first.id if first else None,
            cause=first.cause if first and first.cause else None,
            would_page=any(alert.would_page_at is not None for alert in during),
        )

    def _warning(self, interval: Interval) -> WarningEntry:
        first, outcome = self._first_alert(interval), self._outcome(interval)
        return WarningEntry(
            pool=self.pool, start=interval.start_s, end=interval.end_s, alert=first.id, kind=first.kind, outcome=outcome
        )

    def _pages(self) -> list[PageEntry]:
        return [
            PageEntry(
                pool=self.pool,
                time=alert.would_page_at,
                alert=alert.id,
                kind=alert.kind,
                outcome=self._outcome(self._interval(alert)) if _is_warning(alert) else None,
            )
            for alert in self.alerts
            if alert.would_page_at is not None
        ]

    def _first_alert(self, warning: Interval) -> PastAlert:
        return next(alert for alert in self.alerts if _is_warning(alert) and alert.started >= warning.start_s)

    def _outcome(self, warning: Interval) -> Outcome:
        return scoring.outcome(warning, self.breaches, self.windows, self.measured)

    def _interval(self, alert: PastAlert) -> Interval:
        return Interval(alert.started, self.end_s if alert.resolved is None else alert.resolved)


def _is_warning(alert: PastAlert) -> bool:
    return alert.tier in ("scale", "degrade") and alert.kind not in _NOT_ABOUT_LATENCY
