"""Past demand from a file of totals, at whatever interval it was exported."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from foreshock.errors import UserError
from foreshock.ingest.files.spelling import Spelling
from foreshock.ingest.files.tables import TableChunk, open_table
from foreshock.planning.forecast.models import WEEK, Floats
from foreshock.planning.forecast.series import HOUR_S, WEEKS_READ, Demand, by_hour
from foreshock.planning.words import counted
from foreshock.schemas.fields import EARLIEST_S, LATEST_S
from foreshock.schemas.periods import duration
from foreshock.schemas.plans.forecast import METRICS, Metric

_COLUMNS = {
    "time": ["timestamp", "datetime", "date", "hour", "day"],
    "requests": ["request_count"],
    "input_tokens": ["prompt_tokens"],
    "output_tokens": ["completion_tokens"],
}
_TOTAL_MAX = 1e18
_STEADY_ROWS = 24
_NAMES_NO_ZONE = re.compile(r"(?![\d.,e+]+$)(?!.*:\d\d([.,]\d+)? ?([ap]m ?)?(z|utc|gmt|[+-]\d))", re.IGNORECASE)


def read_series(path: Path, spelling: Spelling, zone: str) -> tuple[Demand, list[str]]:
    """The demand, and warnings about what was not read. Times that name no zone are in `zone`."""
    warnings: list[str] = []
    with open_table(path, _COLUMNS, spelling) as table:
        metrics = [metric for metric in METRICS if metric in table.names]
        if not metrics:
            raise UserError(f"has no column named {', '.join(METRICS[:-1])} or {METRICS[-1]}; add or rename one")
        seen: set[float] = set()
        pieces = [_rows(piece, metrics, zone, seen, warnings) for piece in table.pieces()]
        rows = _once_each(np.concatenate([np.empty((0, len(metrics) + 2)), *pieces]), warnings)
        if len(rows) < 3:
            cause = f" ({warnings[0]})" if warnings else ""
            raise UserError(f"has {counted(len(rows), 'usable row')}{cause}, and a forecast needs at least 3")
        shown = warnings[:5] + ([f"and {len(warnings) - 5} more like these"] if len(warnings) > 5 else [])
        rows = rows[rows[:, 0] > rows[-1, 0] - WEEKS_READ * WEEK * HOUR_S]
        if len(rows) < 3:
            raise UserError(f"line {rows[-1, 1]:.0f}: its time is over a year after the rest; correct or remove it")
        lengths_s = _lengths_s(rows[:, 0])
        demand = by_hour(rows[:, 0], lengths_s, dict(zip(metrics, rows[:, 2:].T, strict=True)))
        return replace(demand, notes=[_interval_note(lengths_s)]), table.warnings + shown


def _rows(piece: TableChunk, metrics: list[Metric], zone: str, seen: set[float], warnings: list[str]) -> Floats:
    """Time, line and totals. A cell that cannot be read is unknown, and a row with no time or total is left out."""
    warnings += [f"line {line} is left out: {reason}" for line, reason in piece.broken]
    times_s, _ = piece.times("time")
    is_timed = (times_s >= EARLIEST_S) & (times_s < LATEST_S)
    warnings += [f"line {line} is left out: its time is missing or cannot be read" for line in piece.lines[~is_timed]]
    totals = []
    for metric in metrics:
        values, unreadable = piece.numbers(metric, whole=True)
        unusable = unreadable | (values < 0) | (values > _TOTAL_MAX)
        warnings += [f"line {line}: {metric} is not a total and counts as unknown" for line in piece.lines[unusable]]
        totals.append(np.where(unusable, np.nan, values))
    rows = np.column_stack([times_s, piece.lines, *totals])
    if zone != "UTC":
        for row, text in zip(rows, piece.texts("time").to_pylist(), strict=True):
            if EARLIEST_S <= row[0] < LATEST_S and _NAMES_NO_ZONE.match(text):
                row[0] = _local_s(row[0], zone, seen)
    usable: Floats = rows[is_timed & ~np.isnan(totals).all(axis=0)]
    return usable


def _local_s(as_utc_s: float, zone: str, seen: set[float]) -> float:
    """When clocks go back an hour comes twice, and the second row that names it means the later one."""
    clock = datetime.fromtimestamp(as_utc_s, UTC).replace(tzinfo=ZoneInfo(zone), fold=as_utc_s in seen)
    seen.add(as_utc_s)
    return clock.timestamp()


def _once_each(rows: Floats, warnings: list[str]) -> Floats:
    """Sorts the rows and drops exact repeats.

    Different totals for one time are an error, since they could be either parts or a correction.
    """
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    repeats = np.flatnonzero(np.diff(rows[:, 0]) == 0) + 1
    for place in repeats:
        lines = f"lines {rows[place - 1, 1]:.0f} and {rows[place, 1]:.0f}"
        if not np.array_equal(rows[place, 2:], rows[place - 1, 2:], equal_nan=True):
            raise UserError(
                f"{lines} have the same time and different totals; keep one row for each interval, "
                "or add --time-zone if the clocks went back there"
            )
        warnings.append(f"{lines} are the same and count once")
    return np.delete(rows, repeats, axis=0)


def _lengths_s(times_s: Floats) -> Floats:
    """The interval is the shortest usual gap, since missing rows only lengthen gaps.

    A long run of one longer gap means a coarser interval there, as in exports of downsampled data.
    """
    gaps_s = np.diff(times_s)
    interval_s = np.median(gaps_s[gaps_s < 1.5 * np.quantile(gaps_s, 0.1, method="lower")])
    runs = [len(list(run)) for _, run in groupby(gaps_s)]
    lengths_s = np.where((gaps_s < 1.5 * interval_s) | (np.repeat(runs, runs) >= _STEADY_ROWS), gaps_s, interval_s)
    return np.append(lengths_s, np.sort(lengths_s[-3:])[len(lengths_s[-3:]) // 2])


def _interval_note(lengths_s: Floats) -> str:
    usual_s = float(np.median(lengths_s))
    note = f"Each row is the total for the {duration(usual_s)} from its time"
    if usual_s > 1.5 * HOUR_S:
        return f"{note}, spread evenly: peaks within it are not seen, and the backtest flatters."
    return f"{note}."
