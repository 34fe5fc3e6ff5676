"""Liveness and readiness probes. Neither needs a token."""

from collections.abc import Callable

from aiohttp import web

PROBLEMS: web.AppKey[Callable[[], list[str]]] = web.AppKey("problems")

routes = web.RouteTableDef()


@routes.get("/healthz")
async def health(request: web.Request) -> web.Response:
    """Always succeeds: a failed agent ends the process, so any answer shows that it is healthy."""
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def readiness(request: web.Request) -> web.Response:
    if problems := request.app[PROBLEMS]():
        raise web.HTTPServiceUnavailable(text="; ".join(problems))
    return web.json_response({"status": "ready"})
