"""Sorts a table of events into what each pool receives between one step and the next.

Which step an event precedes depends only on the pool's clock, so it can be worked out for a whole table at once, and
the requests of all pools and steps are then added up in one pass.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

import numpy as np
import pyarrow as pa

from foreshock.analysis.arrays import Ints
from foreshock.analysis.windows.clock import Clock
from foreshock.analysis.windows.request_columns import EventColumns, RequestBatch, add_up_batches
from foreshock.analysis.windows.samples import BusinessSample, EngineSample, samples_of
from foreshock.analysis.windows.store import SOURCES, Source
from foreshock.schemas.config.pools import PoolConfig
from foreshock.schemas.events import Layer
from foreshock.schemas.windows import WINDOW_S

_REQUEST, _ENGINE, _BUSINESS = range(3)


@dataclass(frozen=True)
class ArrivedRequests:
    source: Source
    window: int
    batch: RequestBatch


Arrival = tuple[int, ArrivedRequests | EngineSample | BusinessSample]  # with the window whose step was due when it came


def sort_arrivals(
    events: pa.Table, admit: Callable[[str], tuple[Clock, PoolConfig] | None], left_out: Counter[str]
) -> dict[str, list[Arrival]]:
    """Moves each pool's clock. `admit` gives a pool's clock and settings, or None for one that is not watched."""
    columns = EventColumns(events, np.arange(events.num_rows))
    pool_of_row, names = columns.coded("pool")
    times_s, received_s = columns.numbers("time"), columns.numbers("received")
    kinds = columns.among("type", ("request", "engine", "business"))
    due, settings = np.zeros(len(times_s), np.int64), [PoolConfig()] * len(names)
    by_pool = pool_of_row.argsort(kind="stable")
    arrivals: dict[str, list[Arrival]] = {}
    for pool, (start, end) in enumerate(
        pairwise(pool_of_row[by_pool].searchsorted(np.arange(len(names) + 1)).tolist())
    ):
        rows = by_pool[start:end]
        if (admitted := admit(names[pool])) is None:
            kinds[rows] = -1
            left_out["unwatched_pool"] += len(rows)
            continue
        clock, settings[pool] = admitted
        due[rows], late, ahead = clock.admit(times_s[rows], received_s[rows])
        for reason, dropped in (("late", late), ("ahead", ahead)):
            if count := int(np.count_nonzero(dropped)):
                kinds[rows[dropped]] = -1
                left_out[reason] += count
        arrivals[names[pool]] = []
    windows = np.floor(times_s / WINDOW_S).astype(np.int64)
    layers = columns.among("layer", get_args(Layer))
    rows, starts = _batches(np.flatnonzero(kinds == _REQUEST), pool_of_row, due, windows, layers)
    if len(rows):
        batches = add_up_batches(EventColumns(events, rows), starts, settings, pool_of_row[rows])
        for row, batch in zip(rows[starts].tolist(), batches, strict=True):
            arrivals[names[pool_of_row[row]]].append(
                (int(due[row]), ArrivedRequests(SOURCES[layers[row]], int(windows[row]), batch))
            )
    engine_rows, business_rows = np.flatnonzero(kinds == _ENGINE), np.flatnonzero(kinds == _BUSINESS)
    rows = np.concatenate([engine_rows, business_rows])
    samples: list[EngineSample | BusinessSample] = [*samples_of(EngineSample, events, engine_rows)]
    samples += samples_of(BusinessSample, events, business_rows)
    for pool, step, sample in zip(pool_of_row[rows].tolist(), due[rows].tolist(), samples, strict=True):
        arrivals[names[pool]].append((step, sample))
    for each in arrivals.values():
        each.sort(key=lambda arrival: arrival[0])
    return arrivals


def _batches(rows: Ints, pools: Ints, due: Ints, windows: Ints, layers: Ints) -> tuple[Ints, Ints]:
    """The rows ordered by pool, step, window and layer, and the places at which those change."""
    if not len(rows):
        return rows, rows
    # An admitted event lies within 32 windows of the step that is due, and times end before 2**29 windows.
    keys = ((pools[rows] << 29 | due[rows] + 2) << 6 | windows[rows] - due[rows] + 32) << 2 | layers[rows]
    order = keys.argsort(kind="stable")
    return rows[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
