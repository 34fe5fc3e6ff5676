"""Runs the ramp within its limits of time and tokens, and builds the report."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
import numpy as np

from foreshock.errors import UserError
from foreshock.planning.load_test.endpoint import Endpoint, LoadRequest, endpoint_url, is_embeddings
from foreshock.planning.load_test.lengths import Lengths
from foreshock.planning.load_test.ramp import Ramp
from foreshock.planning.load_test.step import RateStep, settled_within_s, wait_s
from foreshock.planning.words import counted, figure
from foreshock.schemas.assessment import Mix
from foreshock.schemas.objectives import LATENCY_WORDS, Latency, Objectives
from foreshock.schemas.periods import duration
from foreshock.schemas.plans.load_test import LoadStep, LoadTestReport, LoadTestSettings

_LEAST_REQUESTS = 20
# A step lasts this many times the objective, so that 5% overload builds enough queue to break it.
_OBJECTIVES_A_STEP = 20
_ANSWERS_A_STEP = 4


@dataclass
class LoadTestRun:
    settings: LoadTestSettings
    lengths: Lengths
    api_key: str | None = field(default=None, repr=False)
    on_step: Callable[[LoadStep], None] = lambda _: None
    is_a_provider: bool = False
    _sent: list[LoadRequest] = field(default_factory=list)
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(1))

    @property
    def _objectives(self) -> Objectives:
        """Embeddings have no tokens to time."""
        objectives = self.settings.objectives
        if not is_embeddings(endpoint_url(self.settings.target)):
            return objectives
        if "duration_ms" not in objectives:
            raise UserError("embeddings are judged by duration; set the pool's duration_p95_ms, or give --objective-ms")
        return {"duration_ms": objectives["duration_ms"]}

    @property
    def _step_s(self) -> float:
        """Where whole answers are judged, it also lasts a few of them, since the pace falls only as they pile up."""
        objectives = self._objectives
        paced_s = objectives.get("tpot_ms", math.inf) / 1000 * float(self.lengths.rows[:, 2].mean() or 1)
        answer_s = min(paced_s, objectives.get("duration_ms", math.inf) / 1000)
        answers_s = _ANSWERS_A_STEP * answer_s if math.isfinite(answer_s) else 0
        return self.settings.step_seconds or max(30, _OBJECTIVES_A_STEP * wait_s(objectives), answers_s)

    async def report(self) -> LoadTestReport:
        settings, started_s, step_s = self.settings, time.monotonic(), self._step_s
        url, ramp = endpoint_url(settings.target), Ramp(settings.start_rps, settings.max_rps)
        unlimited = aiohttp.TCPConnector(limit=0)  # a connection limit would slow the sender when the endpoint slows
        async with aiohttp.ClientSession(connector=unlimited, timeout=aiohttp.ClientTimeout()) as session:
            endpoint = Endpoint(session, url, settings.model, self.api_key)
            try:
                async with asyncio.timeout(settings.max_seconds):
                    await endpoint.probe()
                    bound = await self._climb(endpoint, ramp, started_s + settings.max_seconds)
            except TimeoutError:
                bound = "--max-seconds"
        if not ramp.steps:
            raise UserError(f"{bound} does not allow for one step of {duration(step_s)}; raise it")
        return LoadTestReport(
            made=time.time(),
            summary=self._summary(ramp, bound),
            assumptions=self._assumptions(endpoint),
            pool=settings.pool,
            target=str(url.with_query(None)),
            replicas=settings.replicas,
            objective_ms=settings.objective_ms,
            tpot_objective_ms=settings.tpot_objective_ms,
            duration_objective_ms=settings.duration_objective_ms,
            percentile=settings.percentile,
            mix=self._mix(),
            steps=ramp.steps,
            limit_rps=ramp.limit_rps,
            held_rps=ramp.held_rps,
            tokens_sent=self._tokens(self._sent),
            seconds=time.monotonic() - started_s,
        )

    async def _climb(self, endpoint: Endpoint, ramp: Ramp, deadline_s: float) -> str | None:
        """Returns the bound that ended it early, if one did. A step that would not fit is not begun."""
        objectives = self._objectives
        while rps := ramp.next_rps():
            count = max(_LEAST_REQUESTS, round(rps * self._step_s))
            attempts = [LoadRequest(*row) for row in self.lengths.draw(count, self._random).tolist()]
            if count / rps + settled_within_s(objectives, attempts) > deadline_s - time.monotonic():
                return "--max-seconds"
            if self._tokens(self._sent) + self._tokens(attempts) * self._overcount() > self.settings.max_tokens:
                return "--max-tokens"
            # Poisson arrivals, given their number: as irregular as users, at exactly the rate asked.
            offsets_s = np.sort(self._random.uniform(0, count / rps, count)).tolist()
            try:
                step = RateStep(endpoint, rps, attempts, offsets_s, objectives, self.settings.percentile)
                ramp.steps.append(await step.play(drain_s=self._step_s))
            finally:
                self._sent += [attempt for attempt in attempts if attempt.sent_s is not None]
            self.on_step(ramp.steps[-1])
        return None

    @staticmethod
    def _tokens(attempts: list[LoadRequest]) -> int:
        return sum(sum(each.usage) if each.usage else each.input_tokens + each.output_tokens for each in attempts)

    def _overcount(self) -> float:
        """How many more tokens the endpoint counts than were meant, through its chat template or vocabulary."""
        meant = sum(attempt.input_tokens + attempt.output_tokens for attempt in self._sent)
        return max(1.0, self._tokens(self._sent) / meant) if meant else 1.0

    def _mix(self) -> Mix:
        counted_rows = [(each.usage[0], each.cached_tokens, each.usage[1]) for each in self._sent if each.usage]
        least = (1, 0, int(self.lengths.rows[:, 2].any()))
        prompts, cached, answers = np.array(counted_rows or self.lengths.rows, float).clip(least, 1e9).T
        held, held_if_equal = (
            (answers * (prompts + answers / 2)).mean(),
            answers.mean() * (prompts + answers / 2).mean(),
        )
        return Mix(
            input_tokens=prompts.mean(),
            cached_tokens=np.minimum(cached, prompts).mean(),
            output_tokens=answers.mean(),
            skew=held / held_if_equal if held_if_equal else 1,
        )

    def _summary(self, ramp: Ramp, bound: str | None) -> str:
        objectives = self._objectives
        broke = (step.missed for step in ramp.steps if step.missed and step.requests_per_s == ramp.broke_rps)
        named: list[Latency] = list(broke)[:1] or list(objectives)
        what = f"p{self.settings.percentile:g} {' and '.join(LATENCY_WORDS[latency] for latency in named)}"
        objective = " and ".join(f"{figure(objectives[latency])} ms" for latency in named)
        stopped = f" {bound} ended the ramp; raise it to learn more." if bound else ""
        if ramp.sender_is_too_slow:
            stopped = " This machine could not keep up with the schedule; run the test from a quieter one."
        if ramp.limit_rps and ramp.held_rps and ramp.broke_rps:
            return (
                f"The {what} passes {objective} at about {figure(ramp.limit_rps)} requests a second: it held at "
                f"{figure(ramp.held_rps)} and broke at {figure(ramp.broke_rps)}.{stopped}"
            )
        if ramp.held_rps:
            seen = f"stayed within {objective} at {figure(ramp.held_rps)} requests a second"
            return f"No limit found: the {what} {seen}.{stopped or ' That is --max-rps; raise it to learn more.'}"
        if ramp.broke_rps:
            seen = f"was over {objective} even at {figure(ramp.broke_rps)} requests a second"
            return f"No limit found: the {what} {seen}.{stopped}"
        return f"No limit found.{stopped}"

    def _assumptions(self, endpoint: Endpoint) -> list[str]:
        counts = (
            "as it reported"
            if any(attempt.usage for attempt in self._sent)
            else "a word to a token, since it reported none"
        )
        part = "" if self.is_a_provider else f"{counted(self.settings.replicas, 'replica')} of "
        objectives = (f"{figure(limit_ms)} ms of {LATENCY_WORDS[each]}" for each, limit_ms in self._objectives.items())
        full_length = (
            "Answers run to their full length."
            if endpoint.forces_length
            else "The target refused `ignore_eos`, so answers may end early."
        )
        return [
            f"The target is {part}{self.settings.pool}, otherwise idle.",
            f"A request is late past {' or '.join(objectives)}.",
            f"Lengths are {self.lengths.source}. Prompts are random words, and tokens are counted {counts}.",
            "Each request embeds one text." if endpoint.embeds else full_length,
            f"Each rate is held for {duration(self._step_s)} or {_LEAST_REQUESTS} requests, with random arrivals. "
            "Refusals and errors count as late. Steps shorter than a few answers overstate the limit.",
        ]
