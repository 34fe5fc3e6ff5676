"""Learns what one replica can do from the traffic it serves. `queueing` has the theory that these figures feed."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from foreshock.analysis.arrays import MINUTE, DecayingSum, Floats, Ints, ratio
from foreshock.analysis.windows.histogram import SPAN, VALUES
from foreshock.analysis.windows.replicas import Gauges
from foreshock.analysis.windows.series import Gauge
from foreshock.analysis.windows.totals import SUMS, Sum
from foreshock.schemas.assessment import Engine
from foreshock.schemas.windows import WINDOW_S

_EDGE = 0.15  # the share of prompt tokens that are taken to have had the GPU to themselves
_COARSE = 2
_ELASTICITY, _ELASTICITY_WEIGHT = 0.25, 0.5  # the share of a step that context takes, until load has varied enough
_ELASTICITY_MIN, _ELASTICITY_MAX = 0.03, 0.8
# A step's time is doubled by no less than a quarter of the cache (a small one, if unknown), or this many requests.
_FULL_CACHE_STEPS, _SMALL_CACHE, _BATCH_A_STEP = 4, 200_000, 64
_PREFILL_BUSY_MAX = 0.85
_PLATEAU_SIGHTINGS = 6


@dataclass
class PrefillCost:
    """The lower edge of prefill time per token. Above the edge, a prompt shared the GPU or waited for it."""

    tokens: Floats = field(default_factory=lambda: np.zeros(SPAN // _COARSE))
    edge_ms: float | None = None
    usual: DecayingSum = field(default_factory=DecayingSum)
    is_doubted: bool = False

    def learn(self, buckets: Ints, tokens: Floats, requests: float, itemised: bool) -> None:
        """Counters give only each scrape's mean, which rises with load, so their edge needs a much longer memory."""
        if not len(buckets):
            return
        kept = _kept(requests) if itemised else 0.5 ** (WINDOW_S / 1800)
        self.tokens = self.tokens * kept + np.bincount(buckets // _COARSE, tokens, len(self.tokens))
        seen = self.tokens.cumsum()
        self.edge_ms = float(VALUES[seen.searchsorted(_EDGE * seen[-1]) * _COARSE + 1]) / 1000
        self.usual.add(np.array([self.edge_ms]), half_life_s=3600)

    def doubt(self, sums: Floats, replica_s: float, itemised: bool) -> None:
        """In a calm pool, prefill cannot take over all the time there is, nor much of it with nobody ever waiting.

        If it seems to, TTFT is measuring something else, such as the network, or there are more replicas than we know.
        Waiting shows only in `itemised` records: an engine's counters give means, which hold it already.
        """
        prefill_ms = (self.edge_ms or 0.0) * float(sums[Sum.PREFILLED])
        busy = prefill_ms / 1000 / replica_s
        nobody_waits = busy > 0.15 and sums[Sum.TTFT_MS] < 1.04 * prefill_ms and itemised
        self.is_doubted = bool(busy > (0.9 if self.is_doubted else 1.2) or nobody_waits)

    @property
    def slowness(self) -> float:
        return self.edge_ms * self.usual.weight / float(self.usual.sums[0]) if self.edge_ms else 1.0


@dataclass
class HiddenLimits:
    """Limits that no gauge or hint gives, read off replicas at the moment they are full."""

    most_running: float = 0.0
    least_running: float | None = None
    plateau_sightings: int = 0
    kv_tokens: float | None = None

    def learn(self, gauges: Gauges, context_tokens: float | None) -> None:
        for reading in gauges.decoding:
            if self.least_running is None or reading.last_running < self.least_running:
                self.least_running = reading.last_running
            if reading.last_running > self.most_running:
                self.most_running, self.plateau_sightings = reading.last_running, 0
            if (
                reading.samples and reading.last_running == self.most_running
            ):  # a true limit is seldom met without a queue
                sightings = self.plateau_sightings + (1 if reading.last_waiting else -2)
                self.plateau_sightings = max(0, min(3 * _PLATEAU_SIGHTINGS, sightings))
            if reading.preemptions and reading.running and context_tokens:
                held = reading.running * context_tokens
                self.kv_tokens = held if self.kv_tokens is None else 0.85 * self.kv_tokens + 0.15 * held

    @property
    def max_running(self) -> float | None:
        has_moved = self.least_running is not None and self.least_running < self.most_running  # else it shows no limit
        return self.most_running if has_moved and self.plateau_sightings >= _PLATEAU_SIGHTINGS else None


@dataclass
class EngineModel:
    prefill: PrefillCost = field(default_factory=PrefillCost)
    hidden: HiddenLimits = field(default_factory=HiddenLimits)
    # About a minute, longer if traffic is thin.
    recent: Annotated[Floats, SUMS] = field(default_factory=lambda: np.zeros(len(Sum)))
    recent_replica_s: float = 0.0
    steps: DecayingSum = field(default_factory=DecayingSum)  # moments for a line through step time against context held
    memory: DecayingSum = field(default_factory=DecayingSum)  # tokens held, and the KV gauge at the same time
    batch: DecayingSum = field(default_factory=DecayingSum)  # likewise requests decoding, and the running gauge
    windows: int = 0
    requests: float = 0.0

    def learn(self, sums: Floats, replicas: float, gauges: Floats, split: bool) -> None:
        """Take in one window, served by this many decoding replicas."""
        kept = _kept(float(sums[Sum.SIZED]))
        self.recent = self.recent * kept + sums
        self.recent_replica_s = self.recent_replica_s * kept + replicas * WINDOW_S
        if not sums[Sum.DECODED] and not sums[Sum.PREFILLED]:
            return
        self.windows += 1
        self.requests += float(sums[Sum.SIZED])
        if (pace := self._pace(split)) is None:
            return
        step_ms, held, weight = pace
        token_s = self.recent[Sum.PACED_MS] / self.recent[Sum.PACED_TOKENS] / 1000
        for gauge, column, moments in (
            (Gauge.KV_USAGE, Sum.HELD, self.memory),
            (Gauge.RUNNING, Sum.DECODED, self.batch),
        ):
            if gauges[gauge] > 0:
                moments.add(np.array([sums[column] / (replicas * WINDOW_S) * token_s, gauges[gauge]]), half_life_s=180)
        if self.windows > MINUTE and 0.8 < self.prefill.slowness < 1.2:
            self.steps.add(weight * np.array([1, held, step_ms, held * held, held * step_ms]), half_life_s=3 * 3600)

    @property
    def context_tokens(self) -> float | None:
        """What a running request holds, on average."""
        return ratio(self.recent[Sum.HELD], self.recent[Sum.DECODED])

    def engine(self, kv_tokens: float | None, max_running: float | None, split: bool) -> Engine:
        """The present figures, given the limits that the engine or the operator has stated."""
        # Tokens held over the gauge gives the size as it is felt, with shared prefixes and rounding to blocks.
        measured = ratio(*self.memory.sums) if self.memory.weight > MINUTE else None
        kv_tokens = measured or kv_tokens or self.hidden.kv_tokens
        decoding = (
            ratio(*self.batch.sums) if self.batch.weight > MINUTE else None
        )  # the share of slots in use that decode
        max_running = max_running or self.hidden.max_running
        token_ms = context_ms = None
        if (pace := self._pace(split)) is not None:
            token_ms, context_ms = self._step_line(*pace[:2], kv_tokens)
        return Engine(
            token_ms=token_ms,
            prefill_ms_per_token=self._prefill_ms(),
            context_ms_per_token=context_ms,
            kv_tokens=kv_tokens,
            max_running=max_running and max_running * (decoding or 1.0),
        )

    def _prefill_ms(self) -> float | None:
        """Every first token also waits out a decoding step, which is much of the time when prompts are short."""
        edge_ms, recent = None if self.prefill.is_doubted else self.prefill.edge_ms, self.recent
        if edge_ms is None or not recent[Sum.PREFILLED] or not self.steps.weight:
            return edge_ms
        step_ms = self.steps.sums[2] / self.steps.sums[0]
        return float(max(0.3 * edge_ms, edge_ms - step_ms * recent[Sum.SIZED] / (2 * recent[Sum.PREFILLED])))

    def _pace(self, split: bool) -> tuple[float, float, float] | None:
        """A step's time without prefill, the context that a replica holds, and how far to trust the two."""
        token_ms = ratio(self.recent[Sum.PACED_MS], self.recent[Sum.PACED_TOKENS])
        if not token_ms or not self.recent[Sum.HELD]:
            return None
        prefill_s = 0.0 if split else (self._prefill_ms() or 0.0) / 1000 * float(self.recent[Sum.PREFILLED])
        free = 1 - min(_PREFILL_BUSY_MAX, prefill_s / self.recent_replica_s)
        return token_ms * free, float(self.recent[Sum.HELD]) / self.recent_replica_s * token_ms / 1000, free**2

    def _step_line(self, step_ms: float, held: float, kv_tokens: float | None) -> tuple[float, float]:
        """A step's fixed part and its part for each token held: history gives their ratio, the present their size."""
        elasticity, mean_held = _ELASTICITY, held
        if self.steps.weight:
            weight, *sums = self.steps.sums.tolist()
            mean_held, mean_ms, square, product = (value / weight for value in sums)
            spread, covariance = weight * (square / mean_held**2 - 1), weight * (product / (mean_held * mean_ms) - 1)
            fitted = (covariance + _ELASTICITY * _ELASTICITY_WEIGHT) / (spread + _ELASTICITY_WEIGHT)
            elasticity = min(_ELASTICITY_MAX, max(_ELASTICITY_MIN, fitted))
        # Short answers among long prefills fit a steep line that no GPU has: a nearly empty batch cannot be slow.
        most = mean_held * (
            _FULL_CACHE_STEPS / (kv_tokens or _SMALL_CACHE) + 1 / (_BATCH_A_STEP * (self.context_tokens or 1))
        )
        elasticity = min(elasticity, most / (1 + most))
        usual_ms = step_ms / (1 - elasticity + elasticity * held / mean_held)
        return usual_ms * (1 - elasticity), usual_ms * elasticity / mean_held


def _kept(requests: float) -> float:
    """Forget half in 40 s, or in 60 requests if they take longer."""
    return float(0.5 ** min(WINDOW_S / 40, requests / 60))
