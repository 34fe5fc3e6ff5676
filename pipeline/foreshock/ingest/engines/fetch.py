"""HTTP calls to a metrics source. Their error messages never hold credentials."""

import os
import socket
import ssl
from collections.abc import Mapping

import aiohttp
from yarl import URL

from foreshock.errors import UserError
from foreshock.schemas.config.engines import PrometheusServer, ScrapeTarget

_REDIRECTS = (301, 302, 307, 308)
_ADVICE = {
    401: "; set `headers` to what it expects",
    403: "; set `headers` to what it expects",
    404: "; check the path, and that metrics are switched on",
    501: "; start it with metrics switched on",
}


class SourceError(Exception):
    """A source gave no usable answer."""


def open_session() -> aiohttp.ClientSession:
    """Connections are unlimited, or healthy pods would time out while queued behind pods that hang."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())


def shown(url: URL) -> str:
    """The URL without user, password, query and fragment, which may be secret."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


class MetricsEndpoint:
    def __init__(self, config: ScrapeTarget | PrometheusServer, session: aiohttp.ClientSession, max_bytes: int):
        self._session, self._max_bytes, self._timeout_s = session, max_bytes, config.timeout_s
        self._headers = {name: value.get_secret_value() for name, value in config.headers.items()}
        try:
            self.url = URL(config.url)
        except ValueError:
            raise UserError("a scrape or prometheus url has characters that a host name cannot have") from None
        try:
            self._tls = ssl.create_default_context(cafile=config.ca_file) if config.ca_file else True
        except OSError:
            raise UserError(f"ca_file: {config.ca_file} is not a readable file of PEM certificates") from None

    async def call(self, url: URL, form: Mapping[str, str] | None = None) -> tuple[int, bytes]:
        """GET, or POST a form. Follows one redirect within the server, as vLLM's to `/metrics/`."""
        try:
            async with self._request(url, form) as response:
                moved = url.join(URL(response.headers.get("Location", "")))
                if response.status not in _REDIRECTS or moved.origin() != url.origin():
                    return response.status, await self._body(response)
            async with self._request(moved, form) as response:
                return response.status, await self._body(response)
        except TimeoutError:
            raise SourceError(f"no answer within {self._timeout_s:g} s (`timeout_s`)") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SourceError(_explain(error)) from None

    def _request(self, url: URL, form: Mapping[str, str] | None) -> "aiohttp.client._RequestContextManager":
        return self._session.request(
            "POST" if form else "GET",
            url,
            data=form,
            headers=self._headers,
            ssl=self._tls,
            server_hostname=self.url.host if url.scheme == "https" else None,  # a pod's certificate names its Service
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=self._timeout_s),
        )

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > self._max_bytes:
                raise SourceError(f"the answer is over {self._max_bytes >> 20} MB")
        return bytes(body)


def refusal(status: int) -> SourceError:
    return SourceError(f"answered HTTP {status}{_ADVICE.get(status, '')}")


def _explain(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted or names another host; set `ca_file`"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed; is it plain http?"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            return "the host name does not resolve"
        return f"cannot connect: {os.strerror(error.errno) if error.errno else 'no address answers'}"
    return f"the call failed ({type(error).__name__})"  # aiohttp's own text may quote the address
