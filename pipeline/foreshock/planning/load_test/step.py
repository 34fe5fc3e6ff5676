"""Holds one rate for a while. Open loop: requests leave on schedule whether or not earlier ones were answered."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from foreshock.planning.load_test.endpoint import Endpoint, LoadRequest
from foreshock.schemas.objectives import Latency, Objectives
from foreshock.schemas.plans.load_test import LoadStep

_PULSE_S = 0.01


def wait_s(objectives: Objectives) -> float:
    """A request that queues for longer than this misses an objective."""
    return min(objectives.get("ttft_ms", math.inf), objectives.get("duration_ms", math.inf)) / 1000


def settled_within_s(objectives: Objectives, attempts: list[LoadRequest]) -> float:
    """How long after it is sent the longest of these requests has either kept every objective or missed one."""
    if "duration_ms" in objectives:
        return objectives["duration_ms"] / 1000
    return wait_s(objectives) + objectives.get("tpot_ms", 0) / 1000 * max(each.output_tokens for each in attempts)


@dataclass
class RateStep:
    endpoint: Endpoint
    rps: float
    attempts: list[LoadRequest]
    offsets_s: list[float]
    objectives: Objectives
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
                await asyncio.wait_for(
                    self._all_settled.wait(), wait_s(self.objectives) + settled_within_s(self.objectives, self.attempts)
                )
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
            streams.append(asyncio.create_task(self._ask(attempt)))

    async def _ask(self, attempt: LoadRequest) -> None:
        """A request is settled once its verdict is known, which may be long before its answer ends."""
        is_settled = False

        def at_first_token() -> None:
            nonlocal is_settled
            if is_settled := self.objectives.keys() == {"ttft_ms"} or self._late_by_s(attempt, "ttft_ms") > 0:
                self._settle(attempt)

        await self.endpoint.stream(attempt, at_first_token)
        if not is_settled:
            self._settle(attempt)

    def _settle(self, attempt: LoadRequest) -> None:
        self._missed += self._latest_s(attempt) > 0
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
        sent = [each for each in self.attempts if each.sent_s is not None]
        lates_s = [self._latest_s(each) for each in sent]
        late_s, stall_s, objective_s = self._deciding(lates_s), self._longest_stall_s, wait_s(self.objectives)
        verdict: Literal["held", "broke", "unsound"] = "held" if late_s <= 0 else "broke"
        if verdict == "broke" and stall_s > objective_s / 4 and late_s <= 2 * stall_s:
            verdict = "unsound"
        if verdict == "held" and stall_s > max(objective_s, 0.05 * self.offsets_s[-1]):  # the rate was not offered
            verdict = "unsound"
        misses = {latency: sum(self._late_by_s(each, latency) > 0 for each in sent) for latency in self.objectives}
        return LoadStep(
            requests_per_s=self.rps,
            sent=len(sent),
            failed=lates_s.count(math.inf),
            ttft_ms=self._percentile_ms(sent, "ttft_ms"),
            tpot_ms=self._percentile_ms(sent, "tpot_ms"),
            duration_ms=self._percentile_ms(sent, "duration_ms"),
            missed=max(misses, key=misses.__getitem__) if verdict == "broke" else None,
            verdict=verdict,
        )

    def _deciding(self, values: list[float]) -> float:
        return sorted(values, reverse=True)[min(self._misses_allowed, len(values) - 1)]

    def _percentile_ms(self, sent: list[LoadRequest], latency: Latency) -> float | None:
        known = [took_ms for each in sent if (took_ms := each.took_ms(latency)) is not None]
        deciding_ms = self._deciding(known) if known and latency in self.objectives else math.inf
        return None if math.isinf(deciding_ms) else deciding_ms

    def _latest_s(self, attempt: LoadRequest) -> float:
        """Positive if the request missed any objective."""
        return max(self._late_by_s(attempt, latency) for latency in self.objectives)

    def _late_by_s(self, attempt: LoadRequest, latency: Latency) -> float:
        """In seconds of the whole answer, also for time per token, so that it can be set against a stall."""
        if (took_ms := attempt.took_ms(latency)) is None:
            return -math.inf
        times = max(1, attempt.later_tokens) if latency == "tpot_ms" else 1
        return (took_ms - self.objectives[latency]) * times / 1000
