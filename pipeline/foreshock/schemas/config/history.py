"""Where history is kept, for how long, and the limits on queries."""

from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from foreshock.schemas.bounds import COUNT_MAX
from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import is_http_url


class ClickHouseConfig(Section):
    url: str
    """The server's HTTP interface, such as `https://clickhouse.internal:8443`."""
    user: str = "default"
    password: SecretStr = SecretStr("")
    database: str = Field(default="foreshock", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """Created if it does not exist."""
    ca_file: FilePath | None = None
    """The authority that signed the server's certificate, if the system does not trust it."""
    cert_file: FilePath | None = None
    """A client certificate, for mutual TLS."""
    key_file: FilePath | None = None
    """Its key, if `cert_file` does not hold it."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query:
            raise ValueError("must hold no credentials or options; use the keys user, password and database")
        if not is_http_url(url) or parts.path.strip("/"):
            raise ValueError("must look like http://host:8123 or https://host:8443; name a database with `database`")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _certificates_are_used(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.url.startswith("https"):
            raise ValueError("certificates need an https:// url; change the url or remove them")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file; add it")
        return self


class RetentionConfig(Section):
    """Ages are in event time. Whatever is left out is kept for ever."""

    raw_days: int | None = Field(default=None, ge=1, le=10_000)
    """Requests, engine samples, business events and rejected input."""
    window_days: int | None = Field(default=None, ge=1, le=10_000)
    """Ten-second windows and statuses."""
    rollup_days: int | None = Field(default=None, ge=1, le=10_000)
    """Hourly rollups, alerts and ladder changes."""


class SqlConfig(Section):
    timeout_s: int = Field(default=30, ge=1, le=3600)
    """The longest that a query may run."""
    max_memory_mb: int = Field(default=1024, ge=64, le=COUNT_MAX)
    """The most memory that a query may use."""
    max_rows: int = Field(default=500_000, ge=1, le=10**12)
    """The most rows in an answer. A larger one is refused, not cut short."""
    max_result_mb: int = Field(default=128, ge=1, le=COUNT_MAX)
    """The most data in an answer."""


class HistoryConfig(Section):
    clickhouse: ClickHouseConfig | None = None
    """A ClickHouse server. Without it, history is embedded in the data directory."""
    retention: RetentionConfig = RetentionConfig()
    sql: SqlConfig = SqlConfig()
