"""Bearer tokens for SASL/OAUTHBEARER: from an OAuth 2 endpoint, or from a file that something else keeps fresh."""

import asyncio
import re
import ssl
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus

import aiohttp
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError
from pydantic import BaseModel, Field, ValidationError

from foreshock.schemas.config.service import OAuth

_FETCH_TIMEOUT_S = 5
_RENEW_AT_SHARE = 0.75  # of a token's life, which leaves time to outlast a failing endpoint
_BEARER_TOKEN = r"[A-Za-z0-9._~+/-]+=*"  # RFC 6750


class TokenError(KafkaError):  # type: ignore[misc]
    """No token can be had just now. Any other type of error would end aiokafka's background tasks for good."""


class TokenRefusedError(TokenError):
    """No token can be had with these settings."""


class _Grant(BaseModel):
    access_token: str = Field(pattern=f"^{_BEARER_TOKEN}$")
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks at each new connection. A broker closes a connection whose token has expired, if it cares."""

    def __init__(self, settings: OAuth, tls: ssl.SSLContext) -> None:
        self._settings, self._tls = settings, tls
        self._token, self._renew_s, self._expires_s = "", 0.0, 0.0
        self._lock = asyncio.Lock()

    def extensions(self) -> dict[str, str]:
        return self._settings.extensions

    async def token(self) -> str:
        if self._settings.token_file:
            return self._read(self._settings.token_file)
        async with self._lock:
            if (now_s := time.monotonic()) >= self._renew_s:
                try:
                    grant = await self._fetch()
                    self._token, self._expires_s = grant.access_token, now_s + grant.expires_in
                    self._renew_s = now_s + _RENEW_AT_SHARE * grant.expires_in
                except TokenError:
                    if time.monotonic() >= self._expires_s:
                        raise
                    self._renew_s = min(self._expires_s, time.monotonic() + _FETCH_TIMEOUT_S)
        return self._token

    @staticmethod
    def _read(path: Path) -> str:
        try:
            token = path.read_text(errors="replace").strip()
        except OSError as error:  # whatever writes it may still be starting
            raise TokenError(f"sasl.oauth.token_file {path} cannot be read: {error.strerror}") from None
        if not re.fullmatch(_BEARER_TOKEN, token):
            raise TokenError(f"sasl.oauth.token_file {path} must hold a token and nothing else")
        return token

    async def _fetch(self) -> _Grant:
        """The client credentials grant of RFC 6749. No error quotes the answer, which may hold a secret."""
        settings = self._settings
        assert settings.token_url and settings.client_id and settings.client_secret  # noqa: PT018
        login = f"{quote_plus(settings.client_id)}:{quote_plus(settings.client_secret.get_secret_value())}"
        form = {"grant_type": "client_credentials", "scope": settings.scope, "audience": settings.audience}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_FETCH_TIMEOUT_S)) as session,
                session.post(
                    settings.token_url,
                    data={name: value for name, value in form.items() if value},
                    headers={"Authorization": f"Basic {b64encode(login.encode()).decode()}"},
                    ssl=self._tls,
                    allow_redirects=False,
                ) as answer,
            ):
                if answer.status == 200:
                    return _Grant.model_validate_json(await answer.read())
        except ValidationError:
            raise TokenRefusedError("sasl.oauth.token_url answered without a usable access_token") from None
        except aiohttp.ClientConnectorCertificateError:
            raise TokenRefusedError("sasl.oauth.token_url is not trusted; check sasl.oauth.ca_file") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TokenError(f"sasl.oauth.token_url cannot be reached ({type(error).__name__})") from None
        if answer.status >= 500 or answer.status in (408, 429):
            raise TokenError(f"sasl.oauth.token_url answered {answer.status}")
        raise TokenRefusedError(
            f"sasl.oauth.token_url answered {answer.status}; check it, client_id, client_secret and scope"
        )
