"""Names the origin of each body, from which its events without ids get their keys.

An equal body from a gateway is a retry, so its origin is a hash of it. Equal native bodies are distinct events, so
their origins are random. The exception is a native body that was refused: the analysis, or even history, may have its
events all the same, so the next equal body is taken for its retry and gets the same origin.
"""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from foreshock.errors import UnavailableError

REFUSED_BODIES_MAX = 100_000  # about 30 MB


class Origin(NamedTuple):
    name: str
    digest: str | None = None
    """Of a native body and its sender."""


class Origins:
    """Thread-safe."""

    def __init__(self) -> None:
        self._refused: OrderedDict[str, list[str]] = OrderedDict()
        self._count = 0
        self._lock = threading.Lock()

    def of(self, body: bytes, sender: str, *, is_native: bool) -> Origin:
        digest = f"{sender}/{xxh3_128_hexdigest(body)}"
        if not is_native:
            return Origin(digest)
        with self._lock:  # taken out, so that two equal bodies are never both accepted under one origin
            return Origin(self._take(digest) if digest in self._refused else uuid.uuid4().hex, digest)

    @contextmanager
    def kept_if_refused(self, origin: Origin) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            if origin.digest:
                self._keep(origin.digest, origin.name)
            raise

    def _keep(self, digest: str, name: str) -> None:
        with self._lock:
            self._refused.setdefault(digest, []).append(name)
            self._count += 1
            if self._count > REFUSED_BODIES_MAX:
                self._take(next(iter(self._refused)))

    def _take(self, digest: str) -> str:
        name = self._refused[digest].pop()
        self._count -= 1
        if not self._refused[digest]:
            del self._refused[digest]
        return name
