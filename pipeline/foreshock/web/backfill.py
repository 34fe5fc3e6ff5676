"""Lets `foreshock backfill` reach the history that the running service holds."""

import asyncio
import time

import pyarrow.compute as pc
from aiohttp import web

from foreshock.errors import UserError
from foreshock.history.store import History
from foreshock.ingest.engines.backfill import BACKFILL, store_backfill
from foreshock.ingest.native import decode_lines
from foreshock.schemas.config.engines import BACKFILL_STEPS_S
from foreshock.web.access import requires
from foreshock.web.backend import BACKEND

MAX_BODY_BYTES = 64 * 2**20

routes = web.RouteTableDef()


@routes.post("/v1/backfill")
@requires("admin")
async def backfill(request: web.Request) -> web.Response:
    steps = [str(step_s) for step_s in BACKFILL_STEPS_S]
    if request.query.get("step_s") not in steps:
        raise UserError(f"step_s: give the seconds between a replica's samples, one of {', '.join(steps)}")
    history, step_s = request.app[BACKEND].history, int(request.query["step_s"])
    body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
    return web.json_response(await asyncio.to_thread(_store, history, body, step_s))


def _store(history: History, body: bytes, step_s: int) -> dict[str, int]:
    batch = decode_lines(body, BACKFILL, time.time())
    if batch.rejects:
        raise UserError(f"line {batch.rejects[0].position}: {batch.rejects[0].reason}")
    events = batch.events
    is_sample = pc.and_(pc.equal(events["type"], "engine"), events["replica"].is_valid())
    if len(events.filter(is_sample)) < len(events) or (events["time"].to_numpy() % step_s).any():
        raise UserError("every line must be an engine event with a `replica`, at a multiple of step_s")
    return store_backfill(history, events, step_s)
