"""Liveness and readiness probes. Neither needs a token."""

from collections.abc import Callable

from aiohttp import web

PROBLEMS: web.AppKey[Callable[[], list[str]]] = web.AppKey("problems")
FATAL_PROBLEM: web.AppKey[Callable[[], str | None]] = web.AppKey("fatal_problem")

routes = web.RouteTableDef()


@routes.get("/healthz")
async def health(request: web.Request) -> web.Response:
    """Fails only where a restart would help."""
    if problem := request.app[FATAL_PROBLEM]():
        raise web.HTTPServiceUnavailable(text=problem)
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def readiness(request: web.Request) -> web.Response:
    if problems := request.app[PROBLEMS]():
        raise web.HTTPServiceUnavailable(text="; ".join(problems))
    return web.json_response({"status": "ready"})
