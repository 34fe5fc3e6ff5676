"""Takes events, gateways' logs and traces over HTTP. A 2xx means that the log has them."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from aiohttp import web

from foreshock.errors import UnavailableError, UserError
from foreshock.ingest import metrics
from foreshock.ingest.decoder import GATEWAYS, Decoder
from foreshock.ingest.inflating import GZIP_MAGIC, inflate, too_large
from foreshock.ingest.intake import Decoded, Intake, TooLargeError
from foreshock.ingest.origins import Origin, Origins
from foreshock.ingest.otlp import responses
from foreshock.ingest.records import NOT_JSON
from foreshock.ingest.sorting import body_in_time_order
from foreshock.schemas.config.root import Config
from foreshock.schemas.fields import NAME_MAX_CHARS
from foreshock.web.access import requires
from foreshock.web.backend import BACKEND
from foreshock.web.executor import BoundedExecutor

BODIES_HELD = 4  # memory for this many bodies of the largest size; beyond it, senders get a 503
BODY_TIMEOUT_S = 60
_REASONS_ANSWERED = 20
_PROTOBUF = "application/x-protobuf"

routes = web.RouteTableDef()


@routes.post("/v1/events")
@requires("ingest")
async def post_events(request: web.Request) -> web.Response:
    decoded = await _take_json(request, "native")
    return _answer(decoded, is_usable=len(decoded.events) > 0 or not decoded.refused)


@routes.post("/v1/ingest/{shape}")
@requires("ingest")
async def post_records(request: web.Request) -> web.Response:
    shape, known = request.match_info["shape"], [*GATEWAYS, *request.app[BACKEND].config.shapes]
    if shape not in known:
        raise web.HTTPNotFound(text=f"no such shape; use one of: {', '.join(known)}")
    decoded = await _take_json(request, shape)
    # Gateways resend a body that is refused, so a 400 is returned only if it is not JSON at all.
    return _answer(decoded, is_usable=bool(len(decoded.events) or decoded.skipped or NOT_JSON not in decoded.refused))


@routes.post("/v1/traces")
@requires("ingest")
async def post_traces(request: web.Request) -> web.Response:
    if request.content_type not in (_PROTOBUF, "application/protobuf", "application/json"):
        raise web.HTTPUnsupportedMediaType(text=f"send traces as {_PROTOBUF} or application/json")
    is_json, limiter, source = request.content_type == "application/json", _limiter(request), _source(request)
    try:
        decoded = await limiter.take(
            request, "otlp", lambda body, intake: limiter.decoder.read_export(body, is_json, intake, source)
        )
    except UserError as error:
        status, body = _status_of(error), responses.refusal(f"the body {error}", is_json)
    else:
        status, body = 200, responses.receipt(decoded, is_json)
    return web.Response(status=status, body=body, content_type="application/json" if is_json else _PROTOBUF)


class IngestLimiter:
    """Bounds the memory and the threads that bodies may take."""

    def __init__(self, config: Config) -> None:
        self.decoder = Decoder(config)
        self._free_bytes = BODIES_HELD * self.decoder.max_bytes
        self._origins = Origins()
        self._executor = BoundedExecutor("ingest", threads=2, max_waiting=2000)

    async def take(self, request: web.Request, shape: str, read: Callable[[bytes, Intake], None]) -> Decoded:
        encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding not in ("identity", "", "gzip", "x-gzip", "deflate"):
            raise web.HTTPUnsupportedMediaType(text="compress the body with gzip, or not at all")
        chunks: list[bytes] = []
        try:
            await self._receive(request, chunks)
            is_packed, name = encoding not in ("identity", ""), _source(request) or request.path
            decoded, origin = await self._executor.run(
                lambda: self._decode(b"".join(chunks), is_packed, shape, name, read)
            )
            if source := _source(request):
                place = decoded.events.schema.get_field_index("source")
                decoded.events = decoded.events.set_column(place, "source", decoded.events[place].fill_null(source))
            with self._origins.kept_if_refused(origin):
                await request.app[BACKEND].journal.append(decoded)
        except (UserError, UnavailableError) as error:
            reasons: dict[type, str] = {TooLargeError: "too_large", UserError: "unreadable"}
            metrics.REFUSED_BODIES.labels(shape, reasons.get(type(error), "busy")).inc()
            raise
        finally:
            self._free_bytes += sum(map(len, chunks))
        metrics.count(decoded, shape)
        return decoded

    async def _receive(self, request: web.Request, chunks: list[bytes]) -> None:
        size_bytes, max_bytes = 0, self.decoder.max_bytes
        if (request.content_length or 0) > max_bytes:
            raise too_large(max_bytes)
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                async for chunk in request.content.iter_any():
                    chunks.append(chunk)
                    size_bytes += len(chunk)
                    self._free_bytes -= len(chunk)
                    if size_bytes > max_bytes:
                        raise too_large(max_bytes)
                    if self._free_bytes < 0:
                        raise UnavailableError("bodies are arriving faster than they can be read; try again shortly")
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"the body did not arrive within {BODY_TIMEOUT_S} s") from None

    def _decode(
        self, body: bytes, is_packed: bool, shape: str, name: str, read: Callable[[bytes, Intake], None]
    ) -> tuple[Decoded, Origin]:
        if is_packed or body.startswith(GZIP_MAGIC):
            body = inflate(body, self.decoder.max_bytes)
        origin = self._origins.of(body, name, is_native=shape == "native")
        intake = Intake(origin.name, time.time(), name, self.decoder.names)
        read(body, intake)
        decoded = intake.finish()
        decoded.events = body_in_time_order(decoded.events)
        return decoded, origin


_LIMITERS: WeakKeyDictionary[web.Application, IngestLimiter] = WeakKeyDictionary()


def _limiter(request: web.Request) -> IngestLimiter:
    if request.app not in _LIMITERS:
        _LIMITERS[request.app] = IngestLimiter(request.app[BACKEND].config)
    return _LIMITERS[request.app]


async def _take_json(request: web.Request, shape: str) -> Decoded:
    limiter, source = _limiter(request), _source(request)
    try:
        return await limiter.take(
            request, shape, lambda body, intake: limiter.decoder.read_body(body, shape, intake, source)
        )
    except TooLargeError as error:
        raise web.HTTPRequestEntityTooLarge(limiter.decoder.max_bytes, text=f"the body {error}") from None
    except UserError as error:
        raise UserError(f"the body {error}") from None


def _source(request: web.Request) -> str | None:
    """The sender's name, from the query or from a header, since Kong drops a URL's query."""
    name = request.query.get("source") or request.headers.get("Foreshock-Source") or ""
    return name[:NAME_MAX_CHARS].encode(errors="replace").decode() or None


def _status_of(error: UserError) -> int:
    return 413 if isinstance(error, TooLargeError) else 400


def _answer(decoded: Decoded, is_usable: bool) -> web.Response:
    reasons = [{"position": each.position, "reason": each.reason} for each in decoded.rejects[:_REASONS_ANSWERED]]
    content = {
        "accepted": len(decoded.events),
        "skipped": decoded.skipped.total(),
        "rejected": decoded.refused.total(),
        "reasons": reasons,
    }
    if is_usable:
        return web.json_response(content)
    return web.json_response({"error": f"no record is usable; the first: {reasons[0]['reason']}"} | content, status=400)
