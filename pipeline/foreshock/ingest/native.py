"""Decodes native events from JSON Lines, about a microsecond each.

Arrow's parser reads a run of lines straight into columns, outside the interpreter lock, and `validation` checks them.
It is quick only with few columns and fails whole on one odd line, so the columns are learned from a sample, and a run
that fails is halved until the odd line is among a few, which are read one by one.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from foreshock.ingest.intake import Decoded, Intake
from foreshock.ingest.records import Record, Translate, parse, read_lines
from foreshock.ingest.validation import field_limits, take_valid_rows

FEW_LINES = 48  # below this, Arrow's fixed cost outweighs its speed
_SAMPLED_LINES = 8
_LINES_A_THREAD = 8000
_MAX_COLUMNS = 100
_ARROW_TYPES = {str: pa.string(), float: pa.float64(), int: pa.float64(), bool: pa.bool_()}


def decode_lines(data: bytes, origin: str, received: float | None = None) -> Decoded:
    """Native events, one a line. `origin` and `received` are as for `Intake`."""
    intake = Intake(origin, received)
    LineReader().read(data, intake)
    return intake.finish()


def translate_native(record: Record, position: int, intake: Intake) -> None:
    intake.add_native(record, position)


class LineReader:
    """Remembers the columns that it has met, so use one for all the pieces of a file.

    `is_native` says whether `translate` would pass a record on as it is. `seconds` does to a column of numeric times
    whatever `translate` does to one.
    """

    def __init__(
        self,
        translate: Translate = translate_native,
        is_native: Callable[[Record], bool] = lambda _: True,
        seconds: Callable[[NDArray[np.float64]], NDArray[np.float64]] = lambda times: times,
    ) -> None:
        self._translate, self._is_native, self._seconds = translate, is_native, seconds
        self._columns: dict[str, pa.DataType] = {}
        self._has_unlisted_fields = False  # foreign fields that are nested, or too many to list

    def read(self, data: bytes, intake: Intake, positions: int | NDArray[np.int64] = 1) -> int:
        """`positions` is that of the first line, or of each. Returns the number of lines read."""
        lines = _LineIndex(data, positions)
        self._read_run(lines, lines.filled, intake)
        return lines.count

    def _read_run(self, lines: "_LineIndex", run: NDArray[np.intp], intake: Intake) -> None:
        is_few = len(run) < FEW_LINES
        sample = run if is_few else run[:: len(run) // _SAMPLED_LINES]
        # `_learn` runs even on a few lines: they may hold the unknown column that made the larger run fail.
        if len(lines.filled) < FEW_LINES or not self._learn(lines.numbered(sample)) or is_few:
            left = run
        elif (columns := self._parse(lines, run)) is not None:
            left = run[take_valid_rows(columns, lines.positions[run], intake)]
        else:
            for half in np.array_split(run, 2):
                self._read_run(lines, half, intake)
            return
        read_lines(lines.numbered(left), self._translate, intake)

    def _learn(self, sample: Iterable[tuple[int, bytes]]) -> bool:
        """Note the sample's columns. False if it holds records of another shape, or none at all."""
        found = False
        for _, line in sample:
            try:
                record = parse(line)
            except ValueError:
                continue
            if isinstance(record, dict):
                if not self._is_native(record):
                    return False
                found = True
                for name, value in record.items():
                    self._learn_column(name, value)
        return found

    def _learn_column(self, name: str, value: object) -> None:
        limits = field_limits().get(name)
        kind = _ARROW_TYPES.get(type(value))
        if limits and limits.kind == "string" and type(value) is int:
            kind = pa.int64()
        if not limits and name not in ("time", "type"):
            is_listable = name.isascii() and len(self._columns) < _MAX_COLUMNS and not isinstance(value, dict | list)
            if not is_listable:
                self._has_unlisted_fields = True
                return
        self._columns[name] = kind or self._columns.get(name, pa.null())

    def _parse(self, lines: "_LineIndex", run: NDArray[np.intp]) -> dict[str, pa.Array] | None:
        if not lines.is_braced[run].all():
            return None
        known = ["time", "type", *field_limits()]
        schema = (
            {name: self._columns.get(name, pa.null()) for name in known} if self._has_unlisted_fields else self._columns
        )
        options = pyarrow.json.ParseOptions(
            pa.schema(schema), False, "ignore" if self._has_unlisted_fields else "error"
        )
        try:
            table = _parse_on_all_cores(lines, run, options)
        except pa.ArrowException:
            return None
        if table.num_rows != len(run):  # two objects on one line
            return None
        columns = {name: table[name].combine_chunks() for name in known if name in schema}
        if schema.get("time") == pa.float64():
            columns["time"] = pa.array(self._seconds(columns["time"].to_numpy(zero_copy_only=False)))
        return columns


def _parse_on_all_cores(lines: "_LineIndex", run: NDArray[np.intp], options: pyarrow.json.ParseOptions) -> pa.Table:
    """Uses our own threads, since Arrow's split the text by size and then refuse a line longer than a block."""

    def parse_part(part: NDArray[np.intp]) -> pa.Table:
        text = lines.span(part)
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, options)
        table.validate(full=True)  # the parser lets broken UTF-8 through
        return table

    threads = min(pa.cpu_count(), len(run) // _LINES_A_THREAD)
    if threads < 2:
        return parse_part(run)
    with ThreadPoolExecutor(threads) as pool:
        return pa.concat_tables(pool.map(parse_part, np.array_split(run, threads)))


class _LineIndex:
    """Where each line of a text begins and ends, found without copying any."""

    def __init__(self, data: bytes, positions: int | NDArray[np.int64]) -> None:
        self._data = data
        octets = np.frombuffer(data or b"\n", np.uint8)
        breaks = np.flatnonzero(octets == ord("\n"))
        self._ends = breaks if octets[-1] == ord("\n") else np.append(breaks, len(data))
        self._starts = np.append(0, self._ends[:-1] + 1)
        lasts = self._ends - 1 - (octets[self._ends - 1] == ord("\r"))
        self.count = len(self._ends)
        self.positions = np.arange(self.count) + positions if isinstance(positions, int) else positions
        self.filled = np.flatnonzero(lasts >= self._starts)
        # No JSON value has a line break between } and {, so braced lines cannot run into each other.
        self.is_braced = (octets[self._starts] == ord("{")) & (octets[np.maximum(lasts, 0)] == ord("}"))

    def span(self, run: NDArray[np.intp]) -> memoryview:
        return memoryview(self._data)[self._starts[run[0]] : self._ends[run[-1]]]

    def numbered(self, run: NDArray[np.intp]) -> Iterable[tuple[int, bytes]]:
        for position, start, end in zip(self.positions[run], self._starts[run], self._ends[run], strict=True):
            yield int(position), self._data[start:end]
