"""Holds one rate for a while. Open loop: requests leave on schedule whether or not earlier ones were answered."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from foreshock.planning.load_test.endpoint import ChatEndpoint, LoadRequest
from foreshock.schemas.plans.load_test import LoadStep

_PULSE_S = 0.01


@dataclass
class RateStep:
    endpoint: ChatEndpoint
    rps: float
    attempts: list[LoadRequest]
    offsets_s: list[float]
    objective_s: float
    percentile: float
    _missed: int = 0
    _longest_stall_s: float = 0.0
    _unsettled: int = 0
    _all_settled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def _misses_allowed(self) -> int:
        return math.floor(len(self.attempts) * (1 - self.percentile / 100) + 1e-9)

    async def play(self, drain_s: float) -> LoadStep:
        """Send the requests, then wait up to `drain_s` for the answers, so that the next step starts with no queue."""
        streams: list[asyncio.Task[None]] = []
        pulse = asyncio.create_task(self._watch_for_stalls())
        try:
            await self._send(streams)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_settled.wait(), 2 * self.objective_s)
            pulse.cancel()
            await asyncio.wait(streams, timeout=drain_s)
        finally:
            for task in (pulse, *streams):
                task.cancel()
            await asyncio.wait([pulse, *streams])
        return self._result()

    async def _send(self, streams: list[asyncio.Task[None]]) -> None:
        clock = asyncio.get_running_loop().time
        start_s = clock()
        for attempt, offset_s in zip(self.attempts, self.offsets_s, strict=True):
            await asyncio.sleep(start_s + offset_s - clock())
            if self._missed > 2 * self._misses_allowed:  # the step has failed, so spare the endpoint more load
                return
            self._longest_stall_s = max(self._longest_stall_s, clock() - start_s - offset_s)
            self._unsettled += 1
            self._all_settled.clear()
            streams.append(asyncio.create_task(self.endpoint.stream(attempt, self._settle)))

    def _settle(self, attempt: LoadRequest) -> None:
        self._missed += _ttft_s(attempt) > self.objective_s
        self._unsettled -= 1
        if not self._unsettled:
            self._all_settled.set()

    async def _watch_for_stalls(self) -> None:
        """Measures pauses of this process, which would otherwise be taken for latency of the endpoint."""
        clock = asyncio.get_running_loop().time
        while True:
            before_s = clock()
            await asyncio.sleep(_PULSE_S)
            self._longest_stall_s = max(self._longest_stall_s, clock() - before_s - _PULSE_S)

    def _result(self) -> LoadStep:
        ttfts_s = sorted((_ttft_s(each) for each in self.attempts if each.sent_s is not None), reverse=True)
        deciding_s = ttfts_s[min(self._misses_allowed, len(ttfts_s) - 1)]
        stall_s = self._longest_stall_s
        verdict: Literal["held", "broke", "unsound"] = "held" if deciding_s <= self.objective_s else "broke"
        if verdict == "broke" and stall_s > self.objective_s / 4 and deciding_s - 2 * stall_s <= self.objective_s:
            verdict = "unsound"
        if verdict == "held" and stall_s > max(self.objective_s, 0.05 * self.offsets_s[-1]):  # the rate was not offered
            verdict = "unsound"
        return LoadStep(
            requests_per_s=self.rps,
            sent=len(ttfts_s),
            failed=ttfts_s.count(math.inf),
            ttft_ms=None if math.isinf(deciding_s) else 1000 * deciding_s,
            verdict=verdict,
        )


def _ttft_s(attempt: LoadRequest) -> float:
    """Infinite for a request that was refused, broken off or never answered."""
    if attempt.failure or attempt.first_token_s is None or attempt.sent_s is None:
        return math.inf
    return attempt.first_token_s - attempt.sent_s
