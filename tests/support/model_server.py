"""An OpenAI-compatible server on loopback whose limit is known."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web


class ModelServer:
    """Starts `limit_rps` requests a second, in order. It queues by the clock, so a busy machine cannot slow it."""

    def __init__(self, limit_rps, key=None, strict=False, longest_wait_s=None, token_s=0):
        self.token_s = token_s
        self.limit_rps, self.key, self.strict, self.longest_wait_s = limit_rps, key, strict, longest_wait_s
        self.bodies = []
        self._free_s = 0.0

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/embeddings", self._embed)
        app.router.add_post("/moved/chat/completions", self._redirect)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _redirect(self, request):
        raise web.HTTPTemporaryRedirect("/v1/chat/completions")

    async def _embed(self, request):
        body, now_s = await request.json(), asyncio.get_running_loop().time()
        self.bodies.append(body)
        self._free_s = max(self._free_s, now_s) + 1 / self.limit_rps
        await asyncio.sleep(self._free_s - now_s)
        return web.json_response(
            {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": len(body["input"].split())}}
        )

    async def _complete(self, request):
        body, now_s = await request.json(), asyncio.get_running_loop().time()
        self.bodies.append(body)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            raise web.HTTPUnauthorized
        if self.strict and "ignore_eos" in body:
            raise web.HTTPBadRequest
        if self.longest_wait_s is not None and self._free_s - now_s > self.longest_wait_s:
            raise web.HTTPTooManyRequests
        self._free_s = ready_s = max(self._free_s, now_s) + 1 / self.limit_rps
        usage = {"prompt_tokens": len(body["messages"][0]["content"].split()), "completion_tokens": body["max_tokens"]}
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(_event({"choices": [{"delta": {"role": "assistant", "content": ""}}]}))
        await asyncio.sleep(ready_s - asyncio.get_running_loop().time())
        token = _event({"choices": [{"delta": {"content": "word"}}]})
        await response.write(token)
        await asyncio.sleep(self.token_s * (body["max_tokens"] - 1))
        await response.write(
            token * (body["max_tokens"] - 1) + _event({"choices": [], "usage": usage}) + b"data: [DONE]\n\n"
        )
        return response


def _event(chunk):
    return f"data: {json.dumps(chunk)}\n\n".encode()
