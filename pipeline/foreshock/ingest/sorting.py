"""Puts any number of events in order of time, in bounded memory.

Events gather until they fill the allowance, and are then sorted and written to a temporary file as one run of small
blocks. To merge, blocks are loaded in order of their first times: whatever lies before the next block's first time is
final. So at most about one block of each run is in memory, and input that was already sorted is never moved.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pyarrow as pa

from foreshock.errors import UserError
from foreshock.ingest.time_range import STRAY_GAP_MINUTES, EventTimes
from foreshock.schemas.columns import EVENT_SCHEMA

MEMORY_BYTES = 192 * 2**20
_BLOCK_EVENTS = 16_384
_BATCH_EVENTS = 65_536


@dataclass
class _Block:
    number: int
    first_s: float
    events: pa.Table | None  # None while it is on disk
    offset: int = 0
    size_bytes: int = 0


class Sorter:
    def __init__(self, memory_bytes: int = MEMORY_BYTES) -> None:
        self.count, self.timeline = 0, EventTimes()
        self._memory_bytes = memory_bytes
        self._gathered: list[pa.Table] = []
        self._gathered_bytes = 0
        self._blocks: list[_Block] = []
        self._spill: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._spill:
            self._spill.close()

    def add(self, events: pa.Table) -> None:
        if not len(events):
            return
        self.count += len(events)
        self.timeline.add(events["time"].to_numpy())
        self._gathered.append(
            events.select([name for name in events.schema.names if events[name].null_count < len(events)])
        )
        self._gathered_bytes += self._gathered[-1].nbytes
        if self._gathered_bytes > self._memory_bytes:
            for block in self._end_run():
                self._write(block)

    def batches(self) -> Iterator[pa.Table]:
        """Everything added, by time. Call it once."""
        self._end_run()
        waiting = sorted(self._blocks, key=lambda block: (block.first_s, block.number), reverse=True)
        self._blocks = []
        held: dict[int, pa.Table] = {}
        loaded = 0
        while waiting:
            block = waiting.pop()
            held[block.number] = self._read(block)
            loaded += len(held[block.number])
            if loaded >= _BATCH_EVENTS or not waiting:
                ready = _take_until(held, waiting[-1].first_s if waiting else np.inf)
                for start in range(0, len(ready), 2 * _BATCH_EVENTS):
                    yield _widened(ready.slice(start, 2 * _BATCH_EVENTS))
                loaded = 0

    def _end_run(self) -> list[_Block]:
        if not self._gathered:
            return []
        run = in_time_order(self._gathered)
        self._gathered, self._gathered_bytes = [], 0
        slices = (run.slice(start, _BLOCK_EVENTS) for start in range(0, len(run), _BLOCK_EVENTS))
        blocks = [
            _Block(number, each["time"][0].as_py(), each) for number, each in enumerate(slices, len(self._blocks))
        ]
        self._blocks += blocks
        return blocks

    def _write(self, block: _Block) -> None:
        try:
            self._spill = self._spill or tempfile.TemporaryFile(prefix="foreshock-")  # noqa: SIM115
            block.offset = self._spill.tell()
            with pa.ipc.new_stream(self._spill, block.events.schema) as writer:  # type: ignore[union-attr]
                writer.write_table(block.events)
            self._spill.flush()
        except OSError as error:
            raise UserError(f"cannot sort in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR elsewhere") from None
        block.events, block.size_bytes = None, self._spill.tell() - block.offset

    def _read(self, block: _Block) -> pa.Table:
        if block.events is not None or self._spill is None:
            return block.events
        self._spill.seek(block.offset)
        return pa.ipc.open_stream(self._spill.read(block.size_bytes)).read_all()


def _take_until(held: dict[int, pa.Table], until_s: float) -> pa.Table:
    parts = []
    for number in sorted(held):
        cut = int(np.searchsorted(held[number]["time"].to_numpy(), until_s, side="right"))
        parts.append(held[number].slice(0, cut))
        held[number] = held[number].slice(cut)
        if not len(held[number]):
            del held[number]
    return in_time_order(parts)


def in_time_order(parts: list[pa.Table]) -> pa.Table:
    """Events of the same time keep their order."""
    events = pa.concat_tables(parts, promote_options="default")
    times_s = events["time"].to_numpy()
    return events if (times_s[1:] >= times_s[:-1]).all() else events.take(np.argsort(times_s, kind="stable"))


def body_in_time_order(events: pa.Table) -> pa.Table:
    """Sorts one body's events, so that the live analysis takes none for late because of the sender's order.

    Events long before the body's first one may have a wrong clock. They go last, where they cannot set a pool's clock.
    """
    times_s = events["time"].to_numpy()
    if (times_s[1:] >= times_s[:-1]).all():
        return events
    order = np.argsort(times_s, kind="stable")
    ordered_s = times_s[order]
    after_gaps = np.flatnonzero(np.diff(ordered_s[ordered_s <= times_s[0]]) > STRAY_GAP_MINUTES * 60) + 1
    return events.take(np.roll(order, -after_gaps.max(initial=0)))


def _widened(events: pa.Table) -> pa.Table:
    """Restores the empty columns, which were left out to save memory."""
    events, present = events.combine_chunks(), set(events.schema.names)
    columns = [events[each.name] if each.name in present else pa.nulls(len(events), each.type) for each in EVENT_SCHEMA]
    return pa.table(columns, schema=EVENT_SCHEMA)
