"""All that a gateway's hook needs, in one document, so that it makes one call however many pools there are."""

from aiohttp import web

from foreshock.web.access import requires
from foreshock.web.backend import BACKEND
from foreshock.web.policy import ready_status_cache, served

routes = web.RouteTableDef()


@routes.get("/v1/gateway")
@requires("read")
async def gateway_document(request: web.Request) -> web.Response:
    config, status_cache = request.app[BACKEND].config, ready_status_cache(request)
    limited = (s for s in status_cache.all() if s.policy.enforce and (s.policy.level or not s.policy.switches.request))
    answer = {
        "policies": {status.pool: served(status_cache, status).model_dump(mode="json") for status in limited},
        "pool_map": [rule.model_dump() for rule in config.pool_map],
        "tenant_map": [rule.model_dump() for rule in config.tenant_map],
    }
    return web.json_response(answer, headers={"Cache-Control": "no-store"})
