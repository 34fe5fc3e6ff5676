"""Asks the one endpoint that the user named for completions or embeddings. It follows no redirect and uses no proxy."""

import asyncio
import json
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from foreshock.errors import UserError
from foreshock.schemas.fields import is_http_url
from foreshock.schemas.objectives import Latency

# Short and common, so that each is one token in any vocabulary.
_SHARED_PREFIX = (
    "time year day way man world life hand part place case week work point home water room night city name team line "
    "game book word side kind head house story power hour end law car door face art war news road map sea tree "
)
_WORDS = _SHARED_PREFIX.split()
_ASK = "Go on with this list for as long as you can."
_FIRST_CONTACT_S = 120
_PROMPT_TOKENS = re.compile(rb'"prompt_tokens":\s*(\d{1,9})')
_ADVICE = {
    401: "give the key's environment variable with --api-key-env",
    403: "give the key's environment variable with --api-key-env",
    404: "check the URL and --model",
}


@dataclass
class LoadRequest:
    """Filled in as the answer comes. Times are the event loop's."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    sent_s: float | None = None
    first_token_s: float | None = None
    ended_s: float | None = None
    chunks: int = 0
    status: int | None = None
    failure: str | None = None
    usage: tuple[int, int] | None = None
    """Input and output tokens as the endpoint counted them."""

    def took_ms(self, latency: Latency) -> float | None:
        """Infinite if it was refused, broken off or never got that far. None if the latency does not apply to it."""
        until_s = self.first_token_s if latency == "ttft_ms" else self.ended_s
        if latency != "duration_ms" and not self.output_tokens:
            return None
        if self.failure or until_s is None or self.sent_s is None:
            return math.inf
        if latency != "tpot_ms":
            return 1000 * (until_s - self.sent_s)
        return 1000 * (until_s - (self.first_token_s or until_s)) / self.later_tokens if self.later_tokens else None

    @property
    def later_tokens(self) -> int:
        """Those after the first. Without usage a chunk counts as one, which errs towards a lower limit."""
        return max(0, (self.usage[1] if self.usage else min(self.chunks, self.output_tokens)) - 1)


def endpoint_url(target: str) -> URL:
    """That of chat completions, unless the target is that of embeddings.

    >>> str(endpoint_url("http://gpu-7:8000")), str(endpoint_url("http://gpu-7:8000/openai/v1/"))
    ('http://gpu-7:8000/v1/chat/completions', 'http://gpu-7:8000/openai/v1/chat/completions')
    """
    try:
        url = URL(target)
    except ValueError:
        url = URL()
    if not is_http_url(str(url)):
        raise UserError("--target: must be a URL such as http://127.0.0.1:8000/v1")
    if url.user or url.password:
        raise UserError("--target: must not hold credentials; give the key's environment variable with --api-key-env")
    if is_embeddings(url):
        return url
    path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return url.with_path(f"{path}/chat/completions").with_query(url.query)


def is_embeddings(url: URL) -> bool:
    return url.path.rstrip("/").endswith("/embeddings")


class Endpoint:
    def __init__(self, session: aiohttp.ClientSession, url: URL, model: str, api_key: str | None) -> None:
        self._session, self._url, self._model = session, url, model
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._random = random.Random()  # unseeded, or a second run would hit the prefix cache
        self.embeds = is_embeddings(url)
        self.forces_length = True

    async def probe(self) -> None:
        """One small request, so that a wrong URL, key or model is explained and not counted as overload."""
        attempt = await self._try_once()
        if attempt.status in (400, 422) and not self.embeds:  # a strict API refuses `ignore_eos`
            self.forces_length = False
            attempt = await self._try_once()
        if attempt.failure:
            speaks = "give OpenAI embeddings" if self.embeds else "stream OpenAI chat completions"
            advice = _ADVICE.get(attempt.status or 0, f"it must {speaks} for --model")
            raise UserError(f"{self._url.with_query(None)}: {attempt.failure}; {advice}")

    async def stream(self, attempt: LoadRequest, on_first_token: Callable[[], None] = lambda: None) -> None:
        """Reads the whole answer, as a user would."""
        body, clock = self._body(attempt), asyncio.get_running_loop().time
        attempt.sent_s = clock()
        try:
            async with self._session.post(self._url, json=body, headers=self._headers, allow_redirects=False) as answer:
                attempt.status = answer.status
                if answer.status != 200:
                    attempt.failure = f"answered with status {answer.status}"
                    return
                if self.embeds:
                    _take_embeddings(await answer.read(), attempt)
                    attempt.ended_s = clock()
                    return
                async for line in answer.content:
                    if _take_chunk(line, attempt) and attempt.first_token_s is None:
                        attempt.first_token_s = clock()
                        on_first_token()
                    attempt.chunks += attempt.first_token_s is not None and line.startswith(b"data:")
                attempt.ended_s = clock()
                if attempt.first_token_s is None:
                    attempt.failure = attempt.failure or "answered without streaming a token"
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            attempt.failure = f"did not answer ({type(error).__name__})"

    async def _try_once(self) -> LoadRequest:
        attempt = LoadRequest(input_tokens=16, cached_tokens=0, output_tokens=0 if self.embeds else 4)
        try:
            await asyncio.wait_for(self.stream(attempt), _FIRST_CONTACT_S)
        except TimeoutError:
            attempt.failure = f"did not finish one small request in {_FIRST_CONTACT_S} s"
        return attempt

    def _body(self, attempt: LoadRequest) -> dict[str, object]:
        shared = _SHARED_PREFIX * (attempt.cached_tokens // len(_WORDS))
        added = shared.count(" ") + (0 if self.embeds else len(_ASK.split()))
        own = self._random.choices(_WORDS, k=max(1, attempt.input_tokens - added))
        if self.embeds:
            return {"model": self._model, "input": shared + " ".join(own)}
        return {
            "model": self._model,
            "messages": [{"role": "user", "content": f"{shared}{' '.join(own)}\n{_ASK}"}],
            "max_tokens": attempt.output_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | ({"ignore_eos": True} if self.forces_length else {})


def _take_embeddings(body: bytes, attempt: LoadRequest) -> None:
    """Searches the body, since parsing thousands of numbers for each answer would make the sender the bottleneck."""
    if b'"embedding"' not in body:
        attempt.failure = "answered without an embedding"
    elif counted := _PROMPT_TOKENS.search(body):
        attempt.usage = int(counted[1]), 0


def _take_chunk(line: bytes, attempt: LoadRequest) -> bool:
    """Whether the line holds a token.

    The first chunk, which only names the role, is sent before prefill and does not count.
    """
    if not line.startswith(b"data:"):
        return False
    if attempt.first_token_s is not None and b'"prompt_tokens"' not in line and b'"error"' not in line:
        return False  # parsing every token would make the sender the bottleneck
    try:
        chunk: Any = json.loads(line[5:])
        if chunk.get("error"):
            attempt.failure = "reported an error in the stream"
        if usage := chunk.get("usage"):
            attempt.usage = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
        deltas = [choice.get("delta") or {} for choice in chunk.get("choices") or []]
        return any(
            delta.get(key) for delta in deltas for key in ("content", "reasoning_content", "reasoning", "tool_calls")
        )
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):  # [DONE], or not JSON
        return False
