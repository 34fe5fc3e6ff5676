"""Sizes a provider's model: the quota that its demand needs, and when the present one runs out."""

from typing import Literal

from foreshock.errors import UserError
from foreshock.planning.capacity import lengths
from foreshock.planning.forecast.series import DAY_S
from foreshock.planning.quota import ProviderQuota, in_words, use_of
from foreshock.planning.sizing.growth import OUTLOOK_WEEKS, RUNS_OUT_WITHIN_WEEKS, PeakTrend
from foreshock.planning.sizing.tiers import Traffic
from foreshock.planning.sizing.what_if import adjustments
from foreshock.planning.words import counted, day, figure
from foreshock.schemas.assessment import Mix
from foreshock.schemas.plans.sizing import QuotaLevel, QuotaSizing, Sizing, SizingQuestion, WhatIf

_OWN_HARDWARE = (
    "replica_rps",
    "replica_usd_per_hour",
    "reserved_usd_per_hour",
    "fleet_tokens_per_s",
    "layers",
    "if_kv_bits",
    "if_shared_prefix",
)


def check_question(question: SizingQuestion) -> None:
    if given := [name for name in _OWN_HARDWARE if getattr(question, name) is not None]:
        raise UserError(f"{given[0]}: does not apply to a provider's model, which is sized by its quota; leave it out")


def quota_sizing(
    quota: ProviderQuota, mix: Mix, traffic: Traffic | None, trend: PeakTrend | None, end_s: float
) -> QuotaSizing:
    """`trend` is of the weekly peaks in requests a second, and its week 0 is at `end_s`."""
    rates: dict[Literal["p50", "p90", "peak", "peak_in_90_days"], float] = {}
    sizing = QuotaSizing(granted=quota.granted, levels=[])
    if traffic:
        rates["p50"], rates["p90"], rates["peak"] = traffic.levels_rps
    if trend:
        rates["peak_in_90_days"] = trend.peak_in(OUTLOOK_WEEKS)
        weeks = trend.weeks_until((1 - quota.headroom) * quota.rps_at(mix))
        sizing.runs_out = end_s + weeks * 7 * DAY_S if weeks <= RUNS_OUT_WITHIN_WEEKS else None
    for name, rps in rates.items():
        use = rps * use_of(mix)
        sizing.levels.append(QuotaLevel(name=name, requests_per_s=rps, load=quota.load(use), needed=quota.needed(use)))
    return sizing


def quota_what_ifs(question: SizingQuestion, quota: ProviderQuota, today: Mix, traffic: Traffic | None) -> list[WhatIf]:
    cases = []
    for change in adjustments(question, today, has_cache=False):
        mix, times = change.applied_to(today), change.traffic or 1
        cases.append(
            WhatIf(
                name=change.name,
                burst_tokens=question.users and question.users * times * (mix.input_tokens + mix.output_tokens),
                concurrency=None,
                replica_rps=None,
                binding=quota.binding(use_of(mix)),
                peak_replicas=None,
                usd_per_month=None,
                peak_quota=quota.needed(traffic.levels_rps[-1] * times * use_of(mix)) if traffic else None,
            )
        )
    return cases


def quota_summary(sizing: Sizing, quota: ProviderQuota, mix: Mix, zone: str) -> str:
    parts, levels = [], {level.name: level for level in sizing.quota.levels} if sizing.quota else {}
    if (burst := sizing.burst) and burst.drain_s:
        parts.append(
            f"{counted(sizing.question.users or 0, 'user')} at {lengths(mix)} is {figure(burst.tokens)} tokens, "
            f"{figure(burst.drain_s)} s of the quota"
        )
    short = None
    if peak := levels.get("peak"):
        short = quota.shortfall(peak.needed)
        advice = f"Raise it to {in_words(short)}" if short else "It is enough"
        parts += [f"The peak uses {peak.load:.0%} of the quota of {in_words(quota.granted)}", advice]
    if ahead := levels.get("peak_in_90_days"):
        parts.append(f"In 90 days the weekly peak needs {in_words(ahead.needed)}")
        if sizing.quota and sizing.quota.runs_out and not short:
            parts[-1] += f", and the quota runs out about {day(sizing.quota.runs_out, zone)}"
    return " ".join(f"{part}." for part in parts)
