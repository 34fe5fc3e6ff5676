"""The core metrics of a stage, and the demand that the new version adds."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import Any

from foreshock.planning.capacity import learned_capacity, with_lengths
from foreshock.planning.rollout.measure import LATENCIES, VersionTraffic, change, queue_by_window
from foreshock.planning.rollout.significance import Finding, Proportion, queue_limit, weigh, weigh_queue
from foreshock.schemas.config.planning import RolloutConfig
from foreshock.schemas.plans.rollout import Check, CoreMetric, ExtraDemand

_OBJECTIVE_MISSES, _CHANCE = 0.05, 0.05


@dataclass
class VersionComparison:
    new: VersionTraffic
    old: VersionTraffic

    @property
    def settings(self) -> RolloutConfig:
        return self.new.context.config.rollout

    @cached_property
    def new_profile(self) -> dict[str, Any]:
        return self.new.profile()

    @cached_property
    def old_profile(self) -> dict[str, Any]:
        return self.old.profile()

    def checks(self) -> list[Check]:
        """A version that writes longer answers takes longer without being slower, so duration is only a fallback."""
        pace: CoreMetric = "tpot_p99_ms" if self._is_reported("tpot_p99_ms") else "duration_p99_ms"
        return [self._ttft(), self._latency(pace), self._errors(), self._queue()]

    def extra_demand(self, pool_rps: float) -> ExtraDemand | None:
        prompts, answers = (
            change(name, self.old_profile, self.new_profile) for name in ("input_tokens", "output_tokens")
        )
        if not (prompts or answers):
            return None
        context, replicas = self.new.context, None
        if replica := learned_capacity(context, self.new.pool):
            lengths = [(each.baseline, each.candidate) if each else (None, None) for each in (prompts, answers)]
            old, new = (with_lengths(replica.mix, *side) for side in zip(*lengths, strict=True))
            load = pool_rps / replica.rps_at(new) - pool_rps / replica.rps_at(old)
            replicas = load / (1 - context.config.pool(self.new.pool).headroom)
        tokens = sum(each.candidate - each.baseline for each in (prompts, answers) if each)
        return ExtraDemand(
            input_tokens=prompts, output_tokens=answers, tokens_per_s=tokens * pool_rps, replicas=replicas
        )

    def _is_reported(self, metric: CoreMetric) -> bool:
        return bool(self.new_profile[f"{metric}_n"] and self.old_profile[f"{metric}_n"])

    def _ttft(self) -> Check:
        check, objective_ms = self._latency("ttft_p99_ms"), self.new.context.config.pool(self.new.pool).ttft_p95_ms
        if check.state == "ok":
            late = self.new.proportions(f"ttft_ms > {objective_ms}", "ttft_ms IS NOT NULL", self.settings.window_s)
            if sum(late.values(), Proportion()).exceeds(_OBJECTIVE_MISSES, _CHANCE):
                check.state, check.note = "unclear", f"no worse, but outside the objective of {objective_ms:g} ms"
        return check

    def _latency(self, metric: CoreMetric) -> Check:
        if not self._is_reported(metric):
            return Check(metric=metric, state="unknown", note="not reported")
        value, p99 = LATENCIES[metric], float(self.old_profile[metric])
        limit = p99 * self.settings.latency_factor
        state, note = self._weigh(f"{value} > {limit}", f"{value} > {p99}", f"status = 'ok' AND {value} IS NOT NULL", 0)
        return Check(
            metric=metric, baseline=p99, candidate=self.new_profile[metric], limit=limit, state=state, note=note
        )

    def _errors(self) -> Check:
        new, old = (Proportion(each["failed"], each["requests"]) for each in (self.new_profile, self.old_profile))
        state, note = self._weigh("status != 'ok'", "status != 'ok'", "1", self.settings.error_margin)
        if state == "ok" and new.share > self.settings.max_error_share:
            state, note = "unclear", "no worse, but above rollout.max_error_share"
        limit = min(old.share + self.settings.error_margin, self.settings.max_error_share)
        return Check(metric="error_share", baseline=old.share, candidate=new.share, limit=limit, state=state, note=note)

    def _weigh(self, new_is_bad: str, old_is_bad: str, counts: str, margin: float) -> Finding:
        window_s = self.settings.window_s
        new, old = (
            self.new.proportions(new_is_bad, counts, window_s),
            self.old.proportions(old_is_bad, counts, window_s),
        )
        beside = old if self.old.end_s == self.new.end_s else {}
        windows = [(new[ago], beside.get(ago, Proportion())) for ago in sorted(new, reverse=True)]
        return weigh(windows, sum(new.values(), Proportion()), sum(old.values(), Proportion()), margin)

    def _queue(self) -> Check:
        earlier = replace(self.new, start_s=self.new.start_s - self.settings.stage_s, end_s=self.new.start_s)
        before, during = (
            queue_by_window(each.context, each.pool, each.start_s, each.end_s, self.settings.window_s)
            for each in (earlier, self.new)
        )
        metric: CoreMetric = "waiting_per_replica"
        if not (during and during[-1]["ago"] == 0):
            if before or during:
                return Check(metric=metric, state="unclear", note="engines have stopped reporting it")
            return Check(metric=metric, state="unknown", note="not reported")
        before = before or during[:1]
        waiting, rps = median(row["waiting"] for row in before), fmean(row["rps"] for row in before)
        state, note = weigh_queue([row["waiting"] for row in during], waiting, during[-1]["rps"] / rps if rps else 1)
        return Check(
            metric=metric,
            baseline=waiting,
            candidate=during[-1]["waiting"],
            limit=queue_limit(waiting),
            state=state,
            note=note,
        )
