"""How a command reaches the running service."""

import argparse
import json
import os
import socket
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from foreshock.errors import UnavailableError, UserError
from foreshock.log.directory import owner_of
from foreshock.schemas.config.root import Config
from foreshock.schemas.config.service import Address


def add_url_argument(parser: argparse.ArgumentParser) -> None:
    """Pass `args.url` on to `call`, `send` and `is_running`."""
    parser.add_argument(
        "--url",
        help="the running service (default: $FORESHOCK_URL, else the one that holds the data directory); "
        "a token is read from $FORESHOCK_TOKEN",
    )


def is_running(config: Config, url: str | None = None) -> bool:
    """Whether there is a service to call. A URL that the user gave is assumed to work."""
    return _find(config, url) is not None


def call(
    config: Config,
    method: str,
    path: str,
    body: object = None,
    *,
    params: Mapping[str, object] | None = None,
    url: str | None = None,
    timeout_s: float = 120,
) -> Any:
    """Send bytes as they are and anything else as JSON, and return the JSON answer. `path` is already quoted.

    A 4xx raises UserError, and a 5xx or no answer UnavailableError, with the service's own words.
    """
    content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    answer = send(config, method, path, content, params=params, url=url, timeout_s=timeout_s)
    try:
        return json.loads(answer) if answer else None
    except ValueError:
        raise UserError("the answer is not JSON; check that the URL is Foreshock's") from None


def send(
    config: Config,
    method: str,
    path: str,
    content: bytes | None = None,
    *,
    content_type: str = "application/json",
    params: Mapping[str, object] | None = None,
    url: str | None = None,
    timeout_s: float = 120,
) -> bytes:
    """As `call`, for bodies and answers that are not JSON."""
    found = _find(config, url)
    if found is None:
        raise UserError(f"no service is running on {config.data_dir}; start `foreshock run`, or name one with --url")
    base, token = found
    headers = {"Content-Type": content_type} | ({"Authorization": f"Bearer {token}"} if token else {})
    query = urlencode({name: value for name, value in (params or {}).items() if value is not None}, doseq=True)
    with closing(_connection(base, timeout_s)) as connection:
        try:
            connection.request(
                method, urlsplit(base).path.rstrip("/") + path + (query and f"?{query}"), content, headers
            )
            response = connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            raise UnavailableError(
                f"the service at {connection.host}:{connection.port} did not answer: {error}"
            ) from None
    if response.status >= 300:
        raise _failure(response.status, answer)
    return answer


def _find(config: Config, url: str | None) -> tuple[str, str] | None:
    """The service's URL, and the token to authenticate with."""
    token = os.environ.get("FORESHOCK_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError("FORESHOCK_TOKEN holds characters that no token has")
    if named := url or os.environ.get("FORESHOCK_URL"):
        return named, token
    if owner := owner_of(config.data_dir):
        return owner.url, token or owner.token
    if config.kafka and _answers(local := Address.parse(config.listen).url):  # a cluster keeps no data directory
        return local, token
    return None


def _answers(url: str) -> bool:
    parts = urlsplit(url)
    try:
        socket.create_connection((parts.hostname, parts.port or 0), timeout=1).close()
    except OSError:
        return False
    return True


def _connection(url: str, timeout_s: float) -> HTTPConnection:
    """http.client follows no redirect and uses no proxy, so the token is sent nowhere else."""
    try:
        parts = urlsplit(url)
        kind: type[HTTPConnection] = {"http": HTTPConnection, "https": HTTPSConnection}[parts.scheme]
        return kind(parts.netloc, timeout=timeout_s)
    except (KeyError, ValueError, HTTPException):
        raise UserError("the service's URL must look like http://127.0.0.1:8411") from None


def _failure(status: int, answer: bytes) -> Exception:
    try:
        message = str(json.loads(answer)["error"])
    except (ValueError, KeyError, TypeError):
        message = f"the service answered with status {status}"
    if status == 401:
        return UserError("the service needs a token that it knows; put one in FORESHOCK_TOKEN")
    return UnavailableError(message) if status >= 500 else UserError(message)
