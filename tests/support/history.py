"""Small events, windows and alerts to write to a history."""

from collections import Counter

import numpy as np

from foreshock.analysis.windows.histogram import bucket_of
from foreshock.schemas.alerts import Alert
from foreshock.schemas.assessment import Assessment
from foreshock.schemas.columns import Batch, table_of
from foreshock.schemas.events import parse_event
from foreshock.schemas.policy import Policy, Scale
from foreshock.schemas.status import PoolStatus
from foreshock.schemas.windows import Distribution, Window

HOUR = 1_699_999_200  # 2023-11-14T22:00:00Z


def batch(pool, *events, origin="test"):
    return Batch(table_of([parse_event({"pool": pool} | event) for event in events], origin))


def window(pool, time, ttft_ms=(), **fields):
    counts = Counter(bucket_of(np.array(ttft_ms, float)).tolist())
    found = Distribution(count=len(ttft_ms), p50=0, p95=0, p99=0, buckets=list(counts), counts=list(counts.values()))
    blank = {name: 0 if field.annotation in (int, float) else None for name, field in Window.model_fields.items()}
    given = {"pool": pool, "time": time, "counted_from": "gateway", "requests": len(ttft_ms), "tenants": []}
    return Window(**blank | given | {"distributions": {"ttft_ms": found} if counts else {}} | fields)


def status(pool, time, activity="active", **fields):
    assessment = Assessment(time=time, activity=activity, cold_start_s=240)
    parts = {"assessment": assessment, "scale": Scale(replicas=1, reason=""), "policy": Policy()}
    return PoolStatus(pool=pool, time=time, ttft_objective_ms=2000, **parts | fields)


def alert(pool, alert_id, started, **fields):
    usual = {"time": started, "kind": "overload", "tier": "degrade", "state": "firing", "page": True, "summary": "Slow"}
    return Alert(id=alert_id, pool=pool, started=started, **usual | fields)
