"""Tokens, foreign web pages and the shape of failures, on the real application."""

from base64 import b64encode
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from foreshock.log.journal import Journal
from foreshock.log.status_cache import StatusCache
from foreshock.schemas.config.loading import config_from
from foreshock.web.access import caller, requires
from foreshock.web.app import make_app
from foreshock.web.backend import Backend

PERMISSIONS = ("ingest", "read", "sql", "marketing", "admin")
TOKENS = [{"name": f"{each}-holder", "secret": f"{each}-0123456789abcdef", "can": [each]} for each in PERMISSIONS]


async def whoami(request):
    return web.json_response(caller(request))


async def broken(request):
    raise RuntimeError("a private detail")


@pytest.fixture
async def serve(tmp_path):
    async with AsyncExitStack() as stack:

        async def start(**settings):
            config = config_from({"data_dir": tmp_path} | settings)
            journal = await stack.enter_async_context(Journal.open(config))
            app = make_app(Backend(config, journal, StatusCache(journal.log)), list)
            app.router.add_get("/broken", broken)
            for permission in PERMISSIONS:
                app.router.add_route("*", f"/needs/{permission}", requires(permission)(whoami))
            return await stack.enter_async_context(TestClient(TestServer(app)))

        yield start


def bearer(permission):
    return {"Authorization": f"Bearer {permission}-0123456789abcdef"}


@pytest.mark.parametrize(
    ("held", "allowed"),
    [
        ("ingest", {"ingest"}),
        ("read", {"read"}),
        ("sql", {"read", "sql"}),
        ("marketing", {"read", "marketing"}),
        ("admin", set(PERMISSIONS)),
    ],
)
async def test_a_token_opens_what_it_should_under_its_name(serve, held, allowed):
    client = await serve(tokens=TOKENS)

    for needed in PERMISSIONS:
        answer = await client.get(f"/needs/{needed}", headers=bearer(held))
        if needed in allowed:
            assert await answer.json() == f"{held}-holder"
        else:
            assert answer.status == 403
            assert f"lacks the permission `{needed}`" in (await answer.json())["error"]


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", "Bearer é", "Basic ???", "admin-0123456789abcdef"])
async def test_anything_but_a_known_token_is_unauthorised(serve, header):
    client = await serve(tokens=TOKENS)

    answer = await client.get("/needs/read", headers={"Authorization": header} if header else {})

    assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


async def test_a_token_may_be_the_password_of_basic_authentication(serve):
    client = await serve(tokens=TOKENS)
    header = "Basic " + b64encode(b"anyone:ingest-0123456789abcdef").decode()

    assert await (await client.post("/needs/ingest", headers={"Authorization": header})).json() == "ingest-holder"


async def test_only_probes_and_the_empty_dashboard_need_no_token(serve):
    client = await serve(tokens=TOKENS)

    open_paths = set()
    for route in client.app.router.routes():
        path = route.resource.canonical
        url = path.replace("{plans}", "gates").replace("{part}", "events").replace("{run}", "0" * 16)
        answer = await client.request(route.method.replace("*", "GET"), url.replace("{", "").replace("}", ""))
        if answer.status != 401 and not path.startswith("/static"):
            open_paths.add(path)

    assert open_paths <= {"/", "/healthz", "/readyz", "/broken", "/v1/dashboard/session"}
    assert await (await client.get("/v1/dashboard/session")).json() == {"name": None, "can": [], "uses_tokens": True}


async def test_marketing_and_readers_can_change_nothing_else(serve):
    client = await serve(tokens=TOKENS)
    changes = [route for route in client.app.router.routes() if route.method in ("POST", "PUT", "DELETE")]

    for route in changes:
        path = route.resource.canonical.replace("{", "").replace("}", "")
        if any(word in path for word in ("override", "approv", "silence", "sql", "events", "backfill")):
            for held in ("marketing", "read"):
                assert (await client.request(route.method, path, headers=bearer(held))).status == 403, path
    assert "/v1/sql" in {route.resource.canonical for route in changes}


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {}, 200),
        ("POST", {"Host": "localhost:8411", "Origin": "http://localhost:8411"}, 200),
        ("POST", {"Host": "[::1]:8411", "Sec-Fetch-Site": "same-origin"}, 200),
        ("POST", {"Host": "foreshock.example"}, 200),
        ("POST", {"Origin": "https://foreshock.example"}, 200),  # through a proxy that rewrites Host
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),  # the link in a page
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("POST", {"Sec-Fetch-Site": "same-site"}, 403),
        ("POST", {"Origin": "https://other.example"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("GET", {"Host": "other.example:8411"}, 403),
    ],
)
async def test_without_tokens_all_is_allowed_but_to_foreign_pages(serve, method, headers, status):
    client = await serve(public_url="https://foreshock.example")

    assert (await client.request(method, "/needs/admin", headers=headers)).status == status


@pytest.mark.parametrize("settings", [{"tokens": TOKENS}, {"allow_anonymous": True}])
async def test_a_service_meant_for_a_network_answers_to_any_name(serve, settings):
    client = await serve(**settings)

    assert (await client.get("/needs/read", headers=bearer("read") | {"Host": "foreshock.svc"})).status == 200


async def test_every_failure_is_json_that_gives_nothing_away(serve):
    client = await serve()
    answers = [
        await client.get("/nowhere"),
        await client.delete("/healthz"),
        await client.post("/v1/sql", data=b" " * (2**20 + 1)),
        await client.post("/v1/sql", data=b'{"query": ' + b"[" * 10_000),
        await client.post("/v1/sql", data="SELECT 1"),  # this process has no history
        await client.get("/broken"),
    ]

    assert [answer.status for answer in answers] == [404, 405, 413, 400, 503, 500]
    assert answers[4].headers["Retry-After"] == "5"
    assert all(["private" not in (await answer.json())["error"] for answer in answers])
