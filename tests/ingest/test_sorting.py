import numpy as np
import pyarrow as pa
import pytest

from foreshock.ingest import sorting
from foreshock.ingest.sorting import Sorter
from foreshock.ingest.time_range import EventTimes
from foreshock.schemas.columns import EVENT_SCHEMA, table_from_columns
from tests.support.payloads import T0

YEAR_S = 365 * 86_400


@pytest.mark.parametrize("memory_bytes", [1, 100_000, 2**30])
@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled", "all at once"])
def test_every_event_comes_out_once_and_in_order_in_small_batches(order, memory_bytes, monkeypatch):
    monkeypatch.setattr(sorting, "_BLOCK_EVENTS", 50)
    monkeypatch.setattr(sorting, "_BATCH_EVENTS", 200)
    times_s = T0 + np.arange(6000) // 3
    shuffled = np.random.default_rng(1).permutation(times_s)
    times_s = {"sorted": times_s, "reversed": times_s[::-1], "shuffled": shuffled}.get(order, np.full(6000, T0))
    pieces = [
        table_from_columns({"time": pa.array(each), ("waiting", "input_tokens")[index % 2]: range(500)}, str(index))
        for index, each in enumerate(np.split(times_s, 12))
    ]

    with Sorter(memory_bytes) as sorter:
        for piece in pieces:
            sorter.add(piece)
        batches = list(sorter.batches())

    merged = pa.concat_tables(batches)
    assert merged.schema == EVENT_SCHEMA
    assert merged["time"].to_pylist() == sorted(times_s)
    assert merged.sort_by("key").equals(pa.concat_tables(pieces).sort_by("key"))
    assert max(map(len, batches)) <= 400


@pytest.mark.parametrize(
    ("offsets_s", "kept_s"),
    [
        ([-50 * YEAR_S, *range(0, 600, 10), 7200, 9 * YEAR_S], (0, 590)),
        ([0, 5, YEAR_S], (0, 5)),
        ([*range(0, 600, 10), 2400], (0, 2400)),  # a pause, not a wrong clock
        ([*range(0, 600, 10), *range(YEAR_S, YEAR_S + 600, 10)], (0, YEAR_S + 590)),  # two real stretches
        ([*range(0, 20 * 86_400, 86_400), 9 * YEAR_S], (0, 19 * 86_400)),  # daily figures
        ([0], (0, 0)),
    ],
)
def test_only_lone_events_far_from_the_rest_fall_outside_the_stretch(offsets_s, kept_s):
    timeline = EventTimes()
    timeline.add(T0 + np.array(offsets_s, float))

    first_s, end_s = timeline.main_range()

    inside = [offset_s for offset_s in offsets_s if first_s <= T0 + offset_s < end_s]
    assert (inside[0], inside[-1]) == kept_s
