"""One HTTP request to a receiver. Addresses and keys are secrets, so nothing here quotes a request or an exception."""

import math
import os
import re
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from foreshock.schemas.config.service import Address

TIMEOUT_S = 15
CONNECT_TIMEOUT_S = 5
RETRY_AFTER_MAX_S = 3600
_ERROR_CODE = re.compile(rb"[a-z_]{3,40}")  # how Slack answers; any other body might echo the request


@dataclass(frozen=True)
class SendResult:
    status: int | None
    """None if there was no response."""
    description: str
    may_have_arrived: bool = False
    retry_after: str = ""

    def retry_after_s(self, now_s: float) -> float:
        """What `Retry-After` asks for, in seconds or as a date. 0 if it is absent or makes no sense."""
        try:
            seconds = float(self.retry_after)
        except ValueError:
            try:
                seconds = parsedate_to_datetime(self.retry_after).timestamp() - now_s
            except (ValueError, OverflowError):
                return 0.0
        return 0.0 if math.isnan(seconds) else min(max(seconds, 0.0), RETRY_AFTER_MAX_S)


def open_session() -> aiohttp.ClientSession:
    """Each request has a new connection, so that a failure to connect proves that nothing was sent."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S, connect=CONNECT_TIMEOUT_S),
        headers={"User-Agent": "Foreshock"},
    )


async def send(
    session: aiohttp.ClientSession, method: str, url: str, body: str = "", headers: dict[str, str] | None = None
) -> SendResult:
    try:
        async with session.request(
            method, url, data=body.encode() or None, headers=headers, allow_redirects=False, proxy=_proxy_for(url)
        ) as response:
            return await _result_of(response)
    except aiohttp.ClientSSLError:
        return SendResult(None, "TLS failed; name a private authority in SSL_CERT_FILE")
    except aiohttp.ClientConnectorDNSError:
        return SendResult(None, "its host name does not resolve")
    except aiohttp.ClientConnectorError as error:
        return SendResult(None, f"cannot connect: {os.strerror(error.errno) if error.errno else 'no route'}")
    except aiohttp.ConnectionTimeoutError:
        return SendResult(None, f"cannot connect within {CONNECT_TIMEOUT_S} s")
    except ValueError:
        return SendResult(None, "its `url` and `headers` do not make a request; give credentials in only one of them")
    except (aiohttp.ClientError, OSError) as error:
        return SendResult(None, f"no answer ({type(error).__name__})", may_have_arrived=True)


async def _result_of(response: aiohttp.ClientResponse) -> SendResult:
    description = f"status {response.status}"
    if 400 <= response.status < 500 and _ERROR_CODE.fullmatch(code := await response.content.read(64)):
        description += f" {code.decode()}"
    # a proxy gave up, but the receiver behind it may have got the request
    gave_up_waiting = response.status in (502, 504)
    return SendResult(response.status, description, gave_up_waiting, response.headers.get("Retry-After", ""))


def _proxy_for(url: str) -> str | None:
    """Honour HTTPS_PROXY and NO_PROXY, but never proxy a loopback address, which would mean the proxy's own host."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return None if Address(host, 0).is_loopback or proxy_bypass(host) else getproxies().get(parts.scheme)
