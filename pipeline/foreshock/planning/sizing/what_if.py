"""The same fleet under other lengths, traffic or cache settings."""

from dataclasses import dataclass

from foreshock.planning.capacity import ReplicaCapacity, with_lengths
from foreshock.planning.sizing.tiers import Traffic, cheapest_usd, tiers_for
from foreshock.planning.words import figure
from foreshock.schemas.assessment import Engine, Mix
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.plans.sizing import SizingQuestion, WhatIf


@dataclass(frozen=True)
class SizingInputs:
    """The pool as it is today. A result whose inputs are None is left out."""

    question: SizingQuestion
    pool: PoolConfig
    mix: Mix | None
    replica: ReplicaCapacity | None
    traffic: Traffic | None
    kv_tokens: float | None
    max_running: float | None


@dataclass(frozen=True)
class Adjustment:
    traffic: float | None = None
    prompts: float | None = None
    answers: float | None = None
    kv_bits: float | None = None
    shared_prefix: float | None = None

    @property
    def name(self) -> str:
        phrases = {
            "traffic x{}": self.traffic,
            "prompts x{}": self.prompts,
            "answers x{}": self.answers,
            "{}-bit KV cache": self.kv_bits,
            "{}-token shared prefix": self.shared_prefix,
        }
        return ", ".join(phrase.format(figure(value)) for phrase, value in phrases.items() if value) or "today"

    def applied_to(self, mix: Mix) -> Mix:
        return with_lengths(mix, mix.input_tokens * (self.prompts or 1), mix.output_tokens * (self.answers or 1))


def what_ifs(inputs: SizingInputs) -> list[WhatIf]:
    if inputs.mix is None:
        return []
    changes = adjustments(inputs.question, inputs.mix, has_cache=bool(inputs.kv_tokens))
    return [_outcome(inputs, inputs.mix, change) for change in changes]


def adjustments(q: SizingQuestion, today: Mix, has_cache: bool) -> list[Adjustment]:
    """Today, then the change that was asked about, or else the common ones."""
    changes = [Adjustment(q.if_traffic, q.if_prompts, q.if_answers, q.if_kv_bits, q.if_shared_prefix)]
    if changes == [Adjustment()]:
        changes = [Adjustment(prompts=2)]
        if has_cache:
            changes += [Adjustment(kv_bits=q.kv_bits / 2), Adjustment(shared_prefix=today.input_tokens // 2)]
    return list(dict.fromkeys([Adjustment(), *changes]))


def _outcome(inputs: SizingInputs, today: Mix, change: Adjustment) -> WhatIf:
    mix = change.applied_to(today)
    input_tokens, output_tokens = mix.input_tokens, mix.output_tokens
    prefix = min(change.shared_prefix or 0, input_tokens)
    mix.cached_tokens = max(mix.cached_tokens, prefix)
    kv_gain, traffic = inputs.question.kv_bits / (change.kv_bits or inputs.question.kv_bits), change.traffic or 1

    concurrency = None
    if inputs.kv_tokens:
        fitting = max(0, inputs.kv_tokens * kv_gain - prefix) / max(input_tokens - prefix + output_tokens, 1)
        concurrency = int(min(fitting, inputs.max_running or fitting))
    rps = binding = None
    tiers = []
    # A change to the cache can be judged only with learned engine costs.
    if inputs.replica and ((kv_gain == 1 and not prefix) or inputs.replica.binding_at(mix)):
        engine = _with_room(inputs.replica.engine, kv_gain, prefix, mix)
        rps, binding = inputs.replica.rps_at(mix, engine), inputs.replica.binding_at(mix, engine)
        if not inputs.replica.meets_objectives(mix):
            rps = 0.0
        tiers = tiers_for(inputs.traffic, rps / traffic, inputs.pool) if inputs.traffic and rps else []
    users = inputs.question.users
    return WhatIf(
        name=change.name,
        burst_tokens=users and users * traffic * (input_tokens - prefix + output_tokens),
        concurrency=concurrency,
        replica_rps=rps,
        binding=binding,
        peak_replicas=tiers[-1].total_replicas if tiers else None,
        usd_per_month=cheapest_usd(tiers),
    )


def _with_room(engine: Engine, kv_gain: float, prefix: float, mix: Mix) -> Engine:
    """A shared prefix is held once, which for the rest of each request is as good as a larger cache."""
    if not engine.kv_tokens:
        return engine
    held = mix.input_tokens + mix.output_tokens / 2
    room = max(engine.kv_tokens * kv_gain - prefix, 1) * held / max(held - prefix, 1e-6)
    return engine.model_copy(update={"kv_tokens": room})
