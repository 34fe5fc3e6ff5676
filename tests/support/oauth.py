"""An issuer of signed tokens, and an OAuth 2 token endpoint for it."""

import json
import time
from base64 import b64decode, urlsafe_b64encode
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import unquote_plus

from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

AUDIENCE, ISSUER = "kafka", "test-issuer"
CLIENT_ID, CLIENT_SECRET = "foreshock", "test-only+secret:%"


def _text(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)

    def public_keys(self):
        modulus = self._key.public_key().public_numbers().n.to_bytes(256)
        return json.dumps({"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "n": _text(modulus), "e": "AQAB"}]})

    def token(self, life_s=3600):
        now_s = int(time.time())
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": CLIENT_ID, "iat": now_s, "exp": now_s + 1 + life_s}
        signed = ".".join(_text(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        return f"{signed}.{_text(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


@asynccontextmanager
async def token_endpoint(issuer, life_s=3600):
    """Gives the `settings` for it and the `forms` that it has granted. Set `failure` to have that answered."""
    endpoint = SimpleNamespace(forms=[], failure=None)

    async def grant(request):
        login = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode().split(":")
        if list(map(unquote_plus, login)) != [CLIENT_ID, CLIENT_SECRET]:
            return web.json_response({"error": "invalid_client"}, status=401)
        if endpoint.failure:
            return web.Response(**endpoint.failure)
        endpoint.forms.append(dict(await request.post()))
        return web.json_response({"access_token": issuer.token(life_s), "token_type": "Bearer", "expires_in": life_s})

    app = web.Application()
    app.router.add_post("/token", grant)
    async with TestServer(app, host="127.0.0.1") as server:
        url = str(server.make_url("/token"))
        endpoint.settings = {"token_url": url, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        yield endpoint
