"""Who is told about alerts."""

import base64
import re
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, field_validator

from foreshock.schemas.alerts import Tier
from foreshock.schemas.bounds import DURATION_MAX_S
from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import is_http_url

_PRINTABLE_ASCII = re.compile(r"[ -~]*")


def _check_url(secret: SecretStr) -> SecretStr:
    """The error never quotes the address: Slack's is a credential."""
    url = secret.get_secret_value().strip()  # a mounted secret often ends in a newline
    if not is_http_url(url) or not url.isprintable() or " " in url:
        raise ValueError("must be an address that starts with http:// or https:// and has no spaces")
    return SecretStr(url)


SecretUrl = Annotated[SecretStr, AfterValidator(_check_url)]


class _ReceiverSection(Section):
    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    """Names its place in the log, its metrics and its log lines. Defaults to the type and a digest of the address."""
    url: SecretUrl
    headers: dict[str, SecretStr] = {}
    """Added to each request, such as `Authorization`."""
    tiers: tuple[Tier, ...] | None = Field(default=None, min_length=1)
    """Only alerts of these tiers. Defaults to all."""
    pools: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Only alerts of these pools; `*` matches any text. Defaults to all."""
    page: bool | Literal["any"] = "any"
    """Only alerts that wake a person (`true`), or only those that do not (`false`)."""

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not _PRINTABLE_ASCII.fullmatch(value.get_secret_value()):
                raise ValueError("a header needs a name of letters, digits and dashes, and one line of ASCII as value")
        return headers

    def destination(self) -> str:
        """Identifies this receiver among those of its type. Holds secrets."""
        return self.url.get_secret_value()


class AlertmanagerReceiver(_ReceiverSection):
    """One Alertmanager instance. List each instance of a cluster."""

    type: Literal["alertmanager"]
    heartbeat: bool = False
    """Keep the alert `ForeshockHeartbeat` firing for as long as the analysis runs."""


class PagerDutyReceiver(_ReceiverSection):
    type: Literal["pagerduty"]
    routing_key: SecretStr
    """The integration key of an Events API v2 integration."""
    url: SecretUrl = SecretStr("https://events.pagerduty.com/v2/enqueue")
    page: bool | Literal["any"] = True
    """Only alerts that wake a person, unless set to `any` or `false`."""

    @field_validator("routing_key")
    @classmethod
    def _is_a_key(cls, key: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[!-~]{32}", bare := key.get_secret_value().strip()):
            raise ValueError("must be the 32-character integration key of an Events API v2 integration")
        return SecretStr(bare)

    def destination(self) -> str:
        return self.routing_key.get_secret_value()


class SlackReceiver(_ReceiverSection):
    """An incoming webhook, which is one channel."""

    type: Literal["slack"]
    update_every_s: float = Field(default=900, ge=0, le=DURATION_MAX_S)
    """The least time between messages about one firing alert, unless it escalates."""


class WebhookReceiver(_ReceiverSection):
    """Any endpoint that takes Standard Webhooks."""

    type: Literal["webhook"]
    secret: SecretStr | None = None
    """`whsec_` and base64. While rotating, give the new and the old one with a space between. Unsigned without it."""

    @field_validator("secret")
    @classmethod
    def _decodes(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        try:
            keys = [each.removeprefix("whsec_").rstrip("=") for each in secret.get_secret_value().split()]
            decoded = [base64.b64decode(key + "=" * (-len(key) % 4), validate=True) for key in keys]
        except ValueError:
            decoded = []
        if not decoded or not all(decoded):
            raise ValueError("must be whsec_ and base64; make one with: echo whsec_$(openssl rand -base64 32)")
        return secret


ReceiverConfig = AlertmanagerReceiver | PagerDutyReceiver | SlackReceiver | WebhookReceiver


class Heartbeat(Section):
    url: SecretUrl
    """A dead man's switch, which gets a GET for as long as the analysis runs."""
    interval_s: float = Field(default=60, ge=1, le=DURATION_MAX_S)


class DeliveryConfig(Section):
    receivers: tuple[Annotated[ReceiverConfig, Field(discriminator="type")], ...] = ()
    heartbeat: Heartbeat | None = None
    templates_dir: Path | None = None
    """Templates here take the place of those with the same name in `alerts/templates`."""

    @field_validator("receivers")
    @classmethod
    def _names_differ(cls, receivers: tuple[ReceiverConfig, ...]) -> tuple[ReceiverConfig, ...]:
        names = [receiver.name for receiver in receivers if receiver.name]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two are named {repeated[0]}; give each its own name")
        return receivers

    def named_receivers(self) -> dict[str, ReceiverConfig]:
        """A default name survives reordering the list and changing a route, so open alerts still resolve."""
        named: dict[str, ReceiverConfig] = {}
        for receiver in self.receivers:
            name = receiver.name or f"{receiver.type}-{sha256(receiver.destination().encode()).hexdigest()[:8]}"
            while name in named:
                name += "_"
            named[name] = receiver
        return named
