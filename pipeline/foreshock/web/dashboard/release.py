"""The 24 hours after a release, beside the release before it."""

from typing import Any

from aiohttp import web

from foreshock.history.latencies import LATENCY_SQL
from foreshock.history.named import named_query
from foreshock.history.reader import HistoryReader
from foreshock.web.dashboard import pool
from foreshock.web.dashboard.series import IN_RANGE, SLOT, ChartRange, columns

_BEFORE_S, _AFTER_S = 3600, 24 * 3600
_BY_VERSION = f"""
SELECT
    version,
    {SLOT},
    count() / {{step:UInt32}} AS requests_per_s,
    quantileTDigest(0.95)(ttft_ms) AS ttft_p95,
    quantileTDigest(0.95)({LATENCY_SQL["tpot_ms"]}) AS tpot_p95,
    quantileTDigest(0.95)({LATENCY_SQL["duration_ms"]}) AS duration_p95,
    countIf(status IN ('error', 'timeout')) / count() AS failure_share,
    avg(input_tokens + output_tokens) AS tokens
FROM requests
WHERE {IN_RANGE} AND version IN {{versions:Array(String)}}
GROUP BY version, slot
"""


def latest(history: HistoryReader) -> list[dict[str, Any]]:
    return history.rows("SELECT * FROM versions ORDER BY first_seen DESC, pool, version LIMIT 100")


def page(history: HistoryReader, name: str, version: str) -> dict[str, Any]:
    params = {"pool": name, "version": version}
    seen = history.rows("SELECT * FROM versions WHERE pool = {pool:String} AND version = {version:String}", params)
    if not seen:
        raise web.HTTPNotFound(text="no request of this pool carries this version")
    released_s, last_s = seen[0]["first_seen"], seen[0]["last_seen"]
    query = named_query("release_comparison")
    compared = history.rows(query.sql, query.values(params))
    start_s = max(released_s - _BEFORE_S, pool.first_window_s(history, name) or 0)
    whole_minutes_s = max(last_s // 60 * 60, released_s + 1)  # a minute that is not over would read low
    chart_range = ChartRange.covering(name, min(start_s, released_s), min(released_s + _AFTER_S, whole_minutes_s))
    coarse = ChartRange.covering(name, chart_range.start_s, chart_range.end_s, least_step_s=60)
    rows = history.rows(_BY_VERSION, coarse.params | {"versions": [row["version"] for row in compared]})
    for each in compared:
        each["series"] = columns([row for row in rows if row["version"] == each["version"]], coarse)
    return pool.charts(history, chart_range) | {
        "released": released_s,
        "compared": compared,
        "compared_times": list(coarse.slots),
        "query": {"sql": query.sql, "params": query.values(params)},
    }
