"""Simulated drills over HTTP."""

import asyncio

from aiohttp import web

from foreshock.planning.drill.chart import svg
from foreshock.planning.drill.job import RESULT_KIND, DrillJob, latest_estimate, run_in_subprocess
from foreshock.schemas.plans.drill import Drill, DrillRequest
from foreshock.web.access import caller, requires
from foreshock.web.backend import BACKEND, body_as

routes = web.RouteTableDef()
_one_at_a_time = asyncio.Lock()


@routes.post("/v1/drills")
@requires("admin")
async def play(request: web.Request) -> web.Response:
    backend = request.app[BACKEND]
    history, asked = backend.history, await body_as(request, DrillRequest) if request.can_read_body else DrillRequest()
    if _one_at_a_time.locked():
        raise web.HTTPConflict(text="another drill is being played; try again when it has ended")
    async with _one_at_a_time:
        status = await asyncio.to_thread(latest_estimate, history, asked.pool) if asked.pool else None
        drill = await run_in_subprocess(DrillJob(request=asked, config=backend.config.for_watch(), status=status))
    body = drill.model_dump(mode="json")
    await asyncio.to_thread(history.save_result, RESULT_KIND, drill.id, asked.pool or "", caller(request), body)
    return web.json_response(body)


@routes.get("/v1/drills")
@requires("read")
async def listing(request: web.Request) -> web.Response:
    results = await asyncio.to_thread(request.app[BACKEND].history.results, RESULT_KIND)
    brief = ("id", "made", "request", "summary", "totals")
    return web.json_response({"drills": [{key: result.body[key] for key in brief} for result in results]})


@routes.get("/v1/drills/{id}")
@requires("read")
async def stored(request: web.Request) -> web.Response:
    return web.json_response(text=(await _stored(request)).model_dump_json())


@routes.get("/v1/drills/{id}/chart.svg")
@requires("read")
async def chart(request: web.Request) -> web.Response:
    return web.Response(text=svg(await _stored(request)), content_type="image/svg+xml")


async def _stored(request: web.Request) -> Drill:
    results = await asyncio.to_thread(request.app[BACKEND].history.results, RESULT_KIND, request.match_info["id"])
    if not results:
        raise web.HTTPNotFound(text="no drill has this id; GET /v1/drills lists them")
    return Drill.model_validate(results[0].body)
