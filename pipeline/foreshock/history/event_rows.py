"""Turns the one table of events into the rows of the stored tables, and back."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from foreshock.schemas.columns import EVENT_SCHEMA
from foreshock.schemas.events import EVENT_MODELS

TABLES = {"request": "stored_requests", "engine": "stored_engine_samples", "business": "stored_business_events"}
COLUMNS = {
    kind: [name for name in EVENT_SCHEMA.names if name in {*model.model_fields, "received", "key"} - {"type"}]
    for kind, model in EVENT_MODELS.items()
}
TIMES = ("time", "received")
TIMESTAMP = pa.timestamp("ms", "UTC")

_HOUR_MS = 3_600_000
_SAME_CALL_WITHIN_MS = 120_000


def rows_by_kind(events: pa.Table) -> dict[str, pa.Table]:
    """The rows for each kind of event that occurs. Columns that nobody filled are left to their defaults."""
    kinds = pc.unique(events["type"]).to_pylist()
    found = {}
    for kind in kinds:
        rows = events.select(COLUMNS[kind])
        rows = rows if len(kinds) == 1 else rows.filter(pc.equal(events["type"], kind))
        rows = rows.select([name for name in rows.column_names if rows[name].null_count < len(rows)])
        for name in TIMES:
            milliseconds = np.rint(rows[name].to_numpy() * 1000).astype(np.int64)
            rows = rows.set_column(rows.column_names.index(name), name, pa.array(milliseconds, TIMESTAMP))
        found[kind] = _filed(rows) if kind == "request" else rows
    return found


def layer_minutes(requests: pa.Table) -> set[tuple[str, str, int]]:
    """Each layer, pool and minute (its start in Unix milliseconds) that has a request."""
    minutes = requests.select(["layer", "pool"]).append_column("time", pa.array(_ms(requests) // 60_000 * 60_000))
    distinct = minutes.group_by(minutes.column_names, use_threads=False).aggregate([])
    return set(zip(*(column.to_pylist() for column in distinct.columns), strict=True))


def layer_rows(minutes: Iterable[tuple[str, str, int]]) -> pa.Table:
    layers, pools, times_ms = zip(*minutes, strict=True)
    return pa.table({"layer": layers, "pool": pools, "time": pa.array(times_ms, TIMESTAMP)})


def select_events(kind: str) -> str:
    """A SELECT whose columns are those of EVENT_SCHEMA, from the stored events of one kind."""

    def expression(column: pa.Field) -> str:
        if column.name == "type":
            return f"'{kind}'"
        if column.name in TIMES:
            return "toUnixTimestamp64Milli(e.time) / 1000"
        if column.name not in COLUMNS[kind]:
            return {"layer": "'gateway'", "status": "'ok'", "state": "'serving'"}.get(column.name, "NULL")
        return f"nullIf(toString(e.{column.name}), '')" if column.type == pa.string() else f"e.{column.name}"

    columns = ", ".join(f"{expression(column)} AS {column.name}" for column in EVENT_SCHEMA)
    return f"SELECT {columns} FROM {TABLES[kind]} AS e FINAL"


def _filed(requests: pa.Table) -> pa.Table:
    """Add the columns `filed`, `rank` and `echo`, which deduplicate requests. `0001_events.sql` explains them."""
    time_ms = _ms(requests)
    known = {name: requests[name].is_valid().to_numpy() for name in requests.column_names}
    is_call = known.get("call_id", np.zeros(len(requests), bool))
    hour = time_ms // _HOUR_MS
    # Of two records of one call, the one with more fields wins, then the one with a cost (a gateway's log has it). The
    # hour's parity breaks the tie between two records on either side of an hour boundary.
    richness = np.sum(list(known.values()), axis=0, dtype=np.uint8)
    rank = richness * 4 + known.get("cost_usd", False) * 2 + hour % 2 * is_call
    requests = requests.append_column("rank", pa.array(rank.astype(np.uint8)))

    def under(rows: pa.Table, filed_ms: NDArray[np.int64], echo: int) -> pa.Table:
        rows = rows.append_column("filed", pa.array(filed_ms, TIMESTAMP))
        return rows.append_column("echo", pa.array(np.full(len(rows), echo, np.uint8)))

    into_hour_ms = time_ms % _HOUR_MS
    step = (into_hour_ms >= _HOUR_MS - _SAME_CALL_WITHIN_MS).astype(np.int64) - (into_hour_ms < _SAME_CALL_WITHIN_MS)
    echoes = np.flatnonzero(is_call & (step != 0) & (hour + step >= 0))
    own = under(requests, np.where(is_call, hour * _HOUR_MS, time_ms), echo=0)
    if not len(echoes):
        return own
    return pa.concat_tables([own, under(requests.take(echoes), (hour + step)[echoes] * _HOUR_MS, echo=1)])


def _ms(rows: pa.Table) -> NDArray[np.int64]:
    time_ms: NDArray[np.int64] = rows["time"].cast(pa.int64()).to_numpy()
    return time_ms
