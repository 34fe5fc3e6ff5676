from contextlib import suppress

from foreshock.errors import UnavailableError
from foreshock.ingest.origins import Origins


def refuse(origins, *taken):
    for origin in taken:
        with suppress(UnavailableError), origins.kept_if_refused(origin):
            raise UnavailableError


def test_equal_native_bodies_differ_unless_one_is_the_retry_of_a_refused_one():
    origins = Origins()
    first, second, accepted = (origins.of(b"body", "sender", is_native=True) for _ in range(3))
    refuse(origins, first, second)

    assert origins.of(b"body", "another sender", is_native=True) not in (first, second)
    assert {origins.of(b"body", "sender", is_native=True) for _ in range(2)} == {first, second}
    assert origins.of(b"body", "sender", is_native=True) not in (first, second, accepted)


def test_the_oldest_refusals_are_forgotten(monkeypatch):
    monkeypatch.setattr("foreshock.ingest.origins.REFUSED_BODIES_MAX", 2)
    origins, bodies = Origins(), (b"a", b"b", b"c")
    refuse(origins, *(taken := [origins.of(body, "sender", is_native=True) for body in bodies]))

    assert [origins.of(body, "sender", is_native=True) in taken for body in bodies] == [False, True, True]
