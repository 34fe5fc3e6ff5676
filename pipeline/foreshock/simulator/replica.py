"""One continuous-batching engine, first come first served.

Every step gives each decoding request one token and reads a chunk of waiting prompts. When the KV cache is full the
youngest request is preempted and later recomputed. Between one arrival or ending and the next, step times form an
arithmetic series, so the engine jumps over them in one go.
"""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from math import ceil

from foreshock.simulator.hardware import Hardware
from foreshock.simulator.traffic import Request

KV_WATERMARK = 0.99  # admit no prompt past this, so that running requests have room to grow
CACHE_WARM_AFTER = 50  # requests until a new replica's prefix cache is warm


class SimulatedReplica:
    def __init__(
        self, name: str, hardware: Hardware, ready_s: float, on_end: Callable[["SimulatedReplica", Request], None]
    ) -> None:
        self.name, self.hardware, self.ready_s, self._on_end = name, hardware, ready_s, on_end
        self.slowdown, self.stalled = 1.0, False
        self.clock_s = ready_s  # when the last step ended, which may be just past the simulation's clock
        self.waiting: deque[Request] = deque()
        self.in_flight = self.kv_used = self.steps = self.preemptions = 0
        self.busy_s = 0.0
        self.admitted = CACHE_WARM_AFTER if ready_s <= 0 else 0
        self._reading: Request | None = None
        self._unread = 0
        self._decoding: dict[int, Request] = {}  # by order of admission
        self._endings: list[tuple[int, int]] = []  # a heap of (step, key of _decoding)

    @property
    def running(self) -> int:
        return self.in_flight - len(self.waiting)

    def offer(self, request: Request) -> None:
        """The replica must have been advanced to the request's arrival."""
        self.waiting.append(request)
        self.in_flight += 1

    def advance(self, until_s: float) -> None:
        """Run every step that begins before a time."""
        while self.clock_s < until_s:
            if self.stalled or not self.in_flight:
                self.clock_s = until_s
                return
            while self._decoding and self.kv_used + len(self._decoding) > self.hardware.kv_tokens:
                self._preempt()
            if self._reading or (self.waiting and self._admit()):
                self._prefill()
            elif self._decoding:
                self._decode(until_s)

    def expire(self, now_s: float) -> None:
        """Drop the waiting requests whose clients have given up."""
        if any(each.deadline_s <= now_s and each.first_token_s is None for each in self.waiting):
            queue, self.waiting = self.waiting, deque()
            for request in queue:
                if request.deadline_s <= now_s and request.first_token_s is None:
                    self._end(request, request.deadline_s, "timeout")
                else:
                    self.waiting.append(request)

    def crash(self, now_s: float) -> None:
        for request in (*self._decoding.values(), *filter(None, [self._reading]), *self.waiting):
            self._end(request, max(now_s, self.clock_s), "error")

    def _admit(self) -> bool:
        request = self.waiting[0]
        context = request.input_tokens + request.generated
        hardware, running = self.hardware, len(self._decoding)
        if running >= hardware.max_running or self.kv_used + running + context > hardware.kv_tokens * KV_WATERMARK:
            return False
        self._reading = self.waiting.popleft()
        if request.admitted_s is None:
            request.admitted_s = self.clock_s
            request.cached_tokens = int(request.cacheable_tokens * min(self.admitted / CACHE_WARM_AFTER, 1))
        self.kv_used += context
        self._unread = max(context - request.cached_tokens, 1)
        return True

    def _prefill(self) -> None:
        """One step that reads prompts beside the decoding."""
        hardware, batch = self.hardware, len(self._decoding)
        budget, read = hardware.chunk_tokens, []
        while self._reading:
            chunk = min(budget, self._unread)
            budget -= chunk
            self._unread -= chunk
            if self._unread:
                break
            request, self._reading = self._reading, None
            read.append(request)
            self.admitted += 1
            request.last_step = self.steps + request.output_tokens - request.generated
            self._decoding[self.admitted] = request
            heappush(self._endings, (request.last_step, self.admitted))
            if budget and self.waiting:
                self._admit()
        step_ms = hardware.step_ms + hardware.sequence_ms * batch + hardware.context_ms * self.kv_used
        self._tick(1, step_ms + hardware.prefill_ms * (hardware.chunk_tokens - budget), read)

    def _decode(self, until_s: float) -> None:
        """As many steps as pass before a request ends, the cache fills or the time is up."""
        hardware, batch = self.hardware, len(self._decoding)
        first_ms = hardware.step_ms + hardware.sequence_ms * batch + hardware.context_ms * self.kv_used
        steps = min(
            self._endings[0][0] - self.steps,
            (hardware.kv_tokens - self.kv_used) // batch,
            ceil((until_s - self.clock_s) * 1000 / (first_ms * self.slowdown)),
        )
        self._tick(steps, steps * (first_ms + hardware.context_ms * batch * (steps - 1) / 2), [])

    def _tick(self, steps: int, took_ms: float, read: list[Request]) -> None:
        took_s = took_ms * self.slowdown / 1000
        self.clock_s += took_s
        self.busy_s += took_s
        self.steps += steps
        self.kv_used += steps * len(self._decoding)
        for request in read:
            if request.first_token_s is None:
                request.first_token_s = self.clock_s
        while self._endings and self._endings[0][0] <= self.steps:
            if ended := self._decoding.pop(heappop(self._endings)[1], None):  # else it was preempted
                self.kv_used -= ended.input_tokens + ended.output_tokens
                self._end(ended, self.clock_s, "ok")

    def _preempt(self) -> None:
        if self._reading:
            request, self._reading = self._reading, None
        else:
            _, request = self._decoding.popitem()
            request.generated = request.output_tokens - (request.last_step - self.steps)
        self.kv_used -= request.input_tokens + request.generated
        self.waiting.appendleft(request)
        self.preemptions += 1

    def _end(self, request: Request, at_s: float, status: str) -> None:
        request.ended_s, request.status = at_s, status
        self.in_flight -= 1
        self._on_end(self, request)
