"""Generates requests. Each stream has its own random numbers, so faults and policies never change a seed's traffic."""

from dataclasses import dataclass
from math import exp, log1p, sqrt

import numpy as np
from numpy.typing import NDArray

from foreshock.simulator.scenario import Curve, Floats, Stream, values

BLOCK_S = 60
INPUT_MAX, OUTPUT_MAX = 32_000, 8_000


@dataclass(slots=True)
class Request:
    """One attempt. A retry is a new one that keeps `asked_s`."""

    asked_s: float
    input_tokens: int
    output_tokens: int
    cacheable_tokens: int
    tenant: str
    free: bool
    batch: bool
    tool_calls: int
    tool_call_ms: float
    fails: bool
    retrieval_tokens: int
    stream: Stream
    arrived_s: float
    attempt: int = 1
    deadline_s: float = 0.0
    cached_tokens: int = 0
    admitted_s: float | None = None
    first_token_s: float | None = None
    ended_s: float = 0.0
    status: str = "ok"
    generated: int = 0  # output tokens generated before its latest preemption
    last_step: int = -1  # the engine step that ends it, while it decodes


class RequestGenerator:
    """The requests of one stream, a block of time after another."""

    def __init__(self, stream: Stream, random: np.random.Generator, kv_tokens: int) -> None:
        self._stream, self._random = stream, random
        self._input_max, self._output_max = min(INPUT_MAX, kv_tokens // 2), min(OUTPUT_MAX, kv_tokens // 4)
        weights = 1 / np.arange(1, len(stream.tenants) + 1)
        self._tenant_weights = weights / weights.sum()
        self._burst = 0.0

    def block(self, start_s: float) -> list[Request]:
        stream, random = self._stream, self._random
        seconds = start_s + np.arange(BLOCK_S, dtype=float)
        counts = random.poisson(np.maximum(values(stream.rps, seconds + 0.5), 0) * self._bursts())
        size = int(counts.sum())
        times_s = np.sort(np.repeat(seconds, counts) + random.random(size))
        inputs = self._lengths(stream.input_tokens, stream.input_spread, times_s, self._input_max)
        batch = random.random(size) < stream.batch_share
        columns = (
            times_s,
            inputs,
            self._lengths(stream.output_tokens, stream.output_spread, times_s, self._output_max),
            (inputs * values(stream.cached_share, times_s)).astype(int),
            random.choice(np.array(stream.tenants, dtype=object), size, p=self._tenant_weights),
            (random.random(size) < stream.free_share) & ~batch,
            batch,
            (random.random(size) < stream.tool_share) * random.geometric(0.5, size),
            values(stream.tool_ms, times_s) * random.lognormal(-0.125, 0.5, size),
            random.random(size) < values(stream.error_share, times_s),
            (inputs * stream.retrieval_share).astype(int),
        )
        arrivals_s = times_s.tolist()
        return list(map(Request, *(column.tolist() for column in columns), [stream] * size, arrivals_s))

    def _bursts(self) -> Floats:
        """A factor for each second, with mean 1, whose logarithm is an autoregressive process."""
        sigma, memory = sqrt(log1p(self._stream.burstiness**2)), exp(-1 / self._stream.burst_s)
        path = []
        for shock in self._random.normal(0, sqrt(1 - memory**2), BLOCK_S).tolist():
            self._burst = memory * self._burst + shock
            path.append(self._burst)
        factors: Floats = np.exp(sigma * np.array(path) - sigma**2 / 2)
        return factors

    def _lengths(self, mean: Curve, spread: float, times_s: Floats, most: int) -> NDArray[np.int64]:
        drawn = values(mean, times_s) * self._random.lognormal(-(spread**2) / 2, spread, len(times_s))
        return np.clip(np.rint(drawn), 1, most).astype(np.int64)
