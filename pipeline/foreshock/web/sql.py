"""Read-only SQL over HTTP."""

from dataclasses import asdict

from aiohttp import web
from pydantic import Field

from foreshock.errors import UserError
from foreshock.history.limits import USER_QUERIES_AT_ONCE
from foreshock.history.named import named_queries
from foreshock.history.reader import Format
from foreshock.schemas.config.section import Section
from foreshock.web.access import requires
from foreshock.web.backend import BACKEND, body_as
from foreshock.web.executor import BoundedExecutor

routes = web.RouteTableDef()

_EXECUTOR = BoundedExecutor("sql", threads=USER_QUERIES_AT_ONCE, max_waiting=16)
_FORMATS: dict[str, tuple[Format, str]] = {
    "json": ("json", "application/json"),
    "arrow": ("arrow", "application/vnd.apache.arrow.stream"),
}


class _QueryBody(Section):
    query: str
    params: dict[str, str | int | float | list[str] | list[int]] = Field(default={}, max_length=100)


@routes.post("/v1/sql")
@requires("sql")
async def query(request: web.Request) -> web.Response:
    """The answer is passed on as ClickHouse wrote it: parsing a large one here would hold up the event loop."""
    if (chosen := _FORMATS.get(request.query.get("format", "json"))) is None:
        raise UserError(f"format: must be {' or '.join(_FORMATS)}")
    form, content_type = chosen
    parsed, history = await _query_body(request), request.app[BACKEND].history
    answer = await _EXECUTOR.run(lambda: history.ask(parsed.query, parsed.params, form))
    return web.Response(body=answer, content_type=content_type, headers={"Cache-Control": "no-store"})


@routes.get("/v1/sql/queries")
@requires("sql")
async def queries(_: web.Request) -> web.Response:
    return web.json_response({"queries": [asdict(each) for each in named_queries().values()]})


async def _query_body(request: web.Request) -> _QueryBody:
    body = await request.read()
    if body.lstrip().startswith(b"{"):  # SQL never starts with a brace, so this is JSON
        return await body_as(request, _QueryBody)
    try:
        return _QueryBody(query=body.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError("the body must be a query in UTF-8, and not compressed") from None
