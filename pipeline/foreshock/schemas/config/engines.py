"""Where engine metrics are pulled from."""

import re
from pathlib import Path

from pydantic import Field, SecretStr, field_validator

from foreshock.schemas.config.section import Section
from foreshock.schemas.events import Role
from foreshock.schemas.fields import Name, is_http_url

BACKFILL_STEPS_S = (10, 20, 30, 60, 120, 300)  # each a whole number of windows

_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(?:=~|!~|!=|=)\s*(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')\s*"""


class MetricsSource(Section):
    url: str = Field(repr=False)
    """An http or https address. A user and password in it are sent as basic authentication."""
    pool: Name | None = None
    """The pool of everything found here. If left out, it follows from each engine's model and labels."""
    role: Role | None = None
    """For engines that serve only prefill or only decode and do not say so in a label."""
    headers: dict[str, SecretStr] = {}
    """Sent with every call, such as `Authorization`."""
    ca_file: Path | None = None
    """The certificates to trust for https, in place of the system's."""

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not is_http_url(url.strip()):
            raise ValueError("must be an http or https address, such as http://127.0.0.1:8000/metrics")
        return url.strip()

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        trimmed = {name: value.get_secret_value().strip() for name, value in headers.items()}
        if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isprintable() for name, value in trimmed.items()):
            raise ValueError("a name may hold only letters, digits and hyphens, and a value must be one line")
        return {name: SecretStr(value) for name, value in trimmed.items()}


class ScrapeTarget(MetricsSource):
    dns: bool = False
    """The host name stands for many pods, as a headless Service does: scrape each of its addresses."""
    interval_s: float = Field(default=5, ge=0.1, le=60)
    timeout_s: float = Field(default=4, gt=0, le=60)


class PrometheusServer(MetricsSource):
    selector: str = ""
    """Label matchers that narrow what is read, such as `{namespace="llm"}`."""
    interval_s: float = Field(default=10, ge=0.1, le=60)
    timeout_s: float = Field(default=30, gt=0, le=600)

    @field_validator("selector")
    @classmethod
    def _is_matchers(cls, selector: str) -> str:
        matchers = selector.strip().removeprefix("{").removesuffix("}").strip().removesuffix(",")
        if matchers and not re.fullmatch(f"{_MATCHER}(?:,{_MATCHER})*", matchers):
            raise ValueError("""must be label matchers in quotes, such as '{namespace="llm", job=~"vllm.*"}'""")
        return matchers


class EnginesConfig(Section):
    scrape: tuple[ScrapeTarget, ...] = ()
    """Metrics endpoints of engines and GPU exporters to read directly."""
    prometheus: tuple[PrometheusServer, ...] = ()
    """Servers with the Prometheus query API that already collect those metrics."""
