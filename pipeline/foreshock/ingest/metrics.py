"""Prometheus counters of live ingest, by input shape."""

from prometheus_client import Counter

from foreshock.ingest.intake import Decoded

_EVENTS = Counter("foreshock_ingest_events_total", "Events accepted, repeats included.", ["shape"])
_REJECTED = Counter("foreshock_ingest_rejected_total", "Records set aside as unusable.", ["shape"])
_SKIPPED = Counter(
    "foreshock_ingest_skipped_total", "Sound records that are no request to a pool.", ["shape", "reason"]
)
_DROPPED = Counter(
    "foreshock_ingest_dropped_values_total",
    "Impossible values dropped from requests that were kept.",
    ["shape", "field"],
)
REFUSED_BODIES = Counter(
    "foreshock_ingest_refused_bodies_total", "Bodies refused whole: too_large, unreadable or busy.", ["shape", "reason"]
)


def count(decoded: Decoded, shape: str) -> None:
    _EVENTS.labels(shape).inc(len(decoded.events))
    _REJECTED.labels(shape).inc(decoded.refused.total())
    for reason, records in decoded.skipped.items():
        _SKIPPED.labels(shape, reason).inc(records)
    for name, values in decoded.dropped_values.items():
        _DROPPED.labels(shape, name).inc(values)
