"""Enforces a policy, as the real gateway hook does."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from foreshock.schemas.policy import Actions, Policy
from foreshock.simulator.traffic import Request

BURST_S = 2


@dataclass
class _TokenBucket:
    """Admits whenever the balance is positive, so that a prompt larger than the burst is not starved."""

    balance: float = 1.0
    filled_s: float = 0.0

    def take(self, tokens: int, per_minute: int, now_s: float) -> bool:
        per_s = per_minute / 60
        self.balance = min(self.balance + (now_s - self.filled_s) * per_s, BURST_S * per_s)
        self.filled_s = now_s
        if self.balance <= 0:
            return False
        self.balance -= tokens
        return True


class SimulatedGateway:
    def __init__(self, random: Random, in_flight: Callable[[float], int]) -> None:
        self.policy = Policy()
        self._random, self._in_flight = random, in_flight
        self._free = _TokenBucket()
        self._tenants: dict[str, _TokenBucket] = {}

    def judge(self, request: Request) -> Literal["serve", "reject", "reroute"]:
        """Also lowers the request's sizes and deadline to the policy's caps."""
        policy, actions = self.policy, self.policy.actions
        if not policy.enforce or (not policy.level and policy.switches.request):
            return "serve"
        if self._is_shed(request, actions):
            return "reject"
        _cap(request, actions)
        reroute = actions.reroute
        if reroute and request.input_tokens <= reroute.max_input_tokens and self._random.random() < reroute.share:
            return "reroute"
        bound = actions.free_max_in_flight if request.free else actions.paid_max_in_flight
        if bound is not None and self._in_flight(request.arrived_s) >= bound:
            return "reject"
        if request.free and actions.free_tokens_per_minute is not None:
            return "serve" if self._pay(self._free, request, actions.free_tokens_per_minute) else "reject"
        return "serve"

    def _is_shed(self, request: Request, actions: Actions) -> bool:
        if request.free and not self.policy.switches.request:
            return True
        if request.stream.feature in actions.non_core_features and self._random.random() >= (
            actions.non_core_share or 0
        ):
            return True
        if request.batch and actions.shed_batch:
            return True
        limit = actions.tenant_tokens_per_minute.get(request.tenant)
        if limit is not None and not self._pay(
            self._tenants.setdefault(request.tenant, _TokenBucket()), request, limit
        ):
            return True
        return request.free and request.input_tokens > (actions.max_context_tokens or request.input_tokens)

    def _pay(self, bucket: _TokenBucket, request: Request, per_minute: int) -> bool:
        return bucket.take(request.input_tokens + self.policy.expected_output_tokens, per_minute, request.arrived_s)


def _cap(request: Request, actions: Actions) -> None:
    if actions.timeout_s:
        request.deadline_s = min(request.deadline_s, request.arrived_s + actions.timeout_s)
    if actions.max_output_tokens:
        request.output_tokens = min(request.output_tokens, actions.max_output_tokens)
    if actions.max_tool_calls is not None:
        request.tool_calls = min(request.tool_calls, actions.max_tool_calls)
    if actions.max_retrieval_tokens is not None and request.retrieval_tokens > actions.max_retrieval_tokens:
        request.input_tokens = max(request.input_tokens - request.retrieval_tokens + actions.max_retrieval_tokens, 1)
        request.cacheable_tokens = min(request.cacheable_tokens, request.input_tokens)
        request.retrieval_tokens = actions.max_retrieval_tokens
