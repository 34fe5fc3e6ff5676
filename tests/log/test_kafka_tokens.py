"""Getting tokens. `test_kafka.py` shows them to a real broker."""

import itertools
import ssl
from types import SimpleNamespace

import pytest

from foreshock.errors import UserError
from foreshock.log import kafka_tokens
from foreshock.log.kafka_tokens import TokenError, TokenProvider, TokenRefusedError
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.config.service import OAuth
from tests.support.oauth import token_endpoint


@pytest.fixture
async def endpoint():
    numbers = itertools.count(1)
    async with token_endpoint(SimpleNamespace(token=lambda _: f"token{next(numbers)}"), life_s=100) as served:
        yield served


def provider(settings):
    return TokenProvider(OAuth(**settings), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


async def test_a_token_is_shared_renewed_early_and_used_up_while_the_endpoint_fails(endpoint, monkeypatch):
    async def token_at(time_s):
        monkeypatch.setattr(kafka_tokens, "time", SimpleNamespace(monotonic=lambda: time_s))
        return {await tokens.token(), await tokens.token()}

    tokens = provider(endpoint.settings | {"scope": "kafka"})
    assert [await token_at(time_s) for time_s in (0, 74, 76)] == [{"token1"}, {"token1"}, {"token2"}]
    assert endpoint.forms == [{"grant_type": "client_credentials", "scope": "kafka"}] * 2

    endpoint.failure = {"status": 503}
    assert await token_at(175) == {"token2"}
    with pytest.raises(TokenError, match="answered 503"):
        await token_at(177)

    endpoint.failure = None
    assert await token_at(178) == {"token3"}


@pytest.mark.parametrize(
    "failure",
    [{"text": "<html>"}, {"text": '{"access_token": "a\\u0001b"}'}, {"status": 307, "headers": {"Location": "/token"}}],
)
async def test_an_answer_without_a_token_is_refused(endpoint, failure):
    endpoint.failure = failure

    with pytest.raises(TokenRefusedError):
        await provider(endpoint.settings).token()


async def test_a_token_file_is_read_each_time(tmp_path):
    tokens = provider({"token_file": (path := tmp_path / "token")})
    with pytest.raises(TokenError, match="cannot be read"):
        await tokens.token()

    for token in ("one", "two"):
        path.write_text(f"{token}\n")
        assert await tokens.token() == token


@pytest.mark.parametrize(
    ("sasl", "words"),
    [
        ({"mechanism": "OAUTHBEARER", "username": "a", "password": "b"}, "OAUTHBEARER needs oauth"),
        ({"username": "a"}, "PLAIN needs username and password"),
        ({"oauth": {"token_file": "a"}}, "oauth needs the mechanism OAUTHBEARER"),
        ({"oauth": {"token_url": "https://example.com"}}, "needs either token_url, client_id and client_secret"),
        ({"oauth": {"token_file": "a", "extensions": {"a": "b\x01"}}}, "printable ASCII"),
    ],
)
def test_a_login_that_lacks_a_part_is_explained(sasl, words):
    with pytest.raises(UserError, match=words):
        config_from({"kafka": {"brokers": "127.0.0.1:1", "sasl": sasl}})
