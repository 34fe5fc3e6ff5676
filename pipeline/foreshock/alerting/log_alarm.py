"""The alert that the embedded log is filling. It is about no pool, so it follows the ticks and not a pool's steps."""

from dataclasses import dataclass

from foreshock.alerting.kinds.ourselves import LOG_FILL_TO_PAGE, LOG_FILLING, log_summary
from foreshock.alerting.tracker import plain_alert, resolved
from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.rules import Rule
from foreshock.schemas.controls import Tick


@dataclass
class LogAlarm:
    alert: Alert | None = None
    turning_s: float = 0.0  # for how long the fill has disagreed with the alert's state
    highest_fill: float = 0.0  # since it fired

    def step(self, pool: str, tick: Tick, elapsed_s: float, rule: Rule | None) -> list[Alert]:
        """The change, if there is one. `pool` stands for the pool in the alert."""
        if rule is None or not rule.enabled:
            return self._resolve(pool, tick.time)
        clear_below = rule.above if rule.clear_below is None else min(rule.clear_below, rule.above)
        is_turning = tick.log_fill <= clear_below if self.alert else tick.log_fill > rule.above
        self.turning_s = self.turning_s + elapsed_s if is_turning else 0.0
        has_turned = is_turning and self.turning_s >= (rule.clear_s if self.alert else rule.hold_s)
        if has_turned:
            self.turning_s = 0.0
        if has_turned == bool(self.alert):
            return self._resolve(pool, tick.time)
        return self._announce(pool, tick, rule)

    def _announce(self, pool: str, tick: Tick, rule: Rule) -> list[Alert]:
        """It is updated when it becomes a page and when the log is full, and never steps down before it resolves."""
        old, has_filled = self.alert, self.highest_fill <= 1 < tick.log_fill
        self.highest_fill = max(self.highest_fill, tick.log_fill)
        pages = rule.page and self.highest_fill >= LOG_FILL_TO_PAGE
        if old and not has_filled and (old.tier, old.page) == (rule.tier, pages):
            return []
        summary = log_summary(tick.log_fill)
        self.alert = plain_alert(pool, LOG_FILLING.name, rule.tier, tick.time, summary, pages=pages)
        if old:
            self.alert = self.alert.model_copy(
                update={"id": old.id, "started": old.started, "revision": old.revision + 1}
            )
        return [self.alert]

    def _resolve(self, pool: str, time_s: float) -> list[Alert]:
        old, self.alert, self.highest_fill = self.alert, None, 0.0
        return [resolved(old, time_s, f"{pool}: {LOG_FILLING.resolved}")] if old else []
