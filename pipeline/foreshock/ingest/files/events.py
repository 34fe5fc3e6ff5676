"""Reads the events in a file of any form and shape, a piece at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foreshock.errors import UserError
from foreshock.ingest.decoder import Decoder, is_native
from foreshock.ingest.files.columns import EVENT_COLUMNS, KEYWORD_FIELDS, meaning_of
from foreshock.ingest.files.json_text import MAX_RECORD_BYTES, pieces_of
from foreshock.ingest.files.opening import PlainFile, name_of, open_plain
from foreshock.ingest.files.rows import read_sheet
from foreshock.ingest.files.spelling import Spelling
from foreshock.ingest.files.times import TimeReader, epoch_seconds
from foreshock.ingest.intake import Decoded, Intake
from foreshock.ingest.native import LineReader
from foreshock.ingest.records import Record, parse


@dataclass
class FileReader:
    decoder: Decoder
    shape: str = "auto"
    spelling: Spelling = field(default_factory=Spelling)
    warn: Callable[[str], None] = lambda _: None
    digests: list[str] = field(default_factory=list)  # of the files read so far

    def read(self, path: Path) -> Iterator[tuple[Decoded, float]]:
        """Each piece, with the share of the file read so far."""
        # Checked first, so that an unknown shape is not reported as an error in the file.
        self.decoder.translator(self.shape)
        with open_plain(path) as file:
            self.digests.append(file.digest())
            new_intake = partial(
                Intake, self.digests[-1], None, Path(name_of(path)).name, self.decoder.names, gives_up=False
            )
            if file.kind == "protobuf":
                pieces = self._read_protobuf(file, new_intake())
            elif file.kind == "json":
                pieces = self._read_json(file, new_intake)
            else:
                warn = lambda warning: self.warn(f"{name_of(path)}: {warning}")  # noqa: E731
                pieces = read_sheet(file, self.decoder, self.shape, self.spelling, new_intake, warn)
            for intake, share_read in pieces:
                yield intake.finish(), share_read

    def _read_protobuf(self, file: PlainFile, intake: Intake) -> Iterator[tuple[Intake, float]]:
        if file.size_bytes > MAX_RECORD_BYTES:
            raise UserError(f"is over {MAX_RECORD_BYTES // 2**20} MiB of protobuf; export it as JSON Lines")
        self.decoder.read_protobuf(file.path.read_bytes(), intake)
        yield intake, 1.0

    def _read_json(self, file: PlainFile, new_intake: Callable[[], Intake]) -> Iterator[tuple[Intake, float]]:
        times = TimeReader(self.spelling.date_order, partial(_all_times, file))
        translate = self.decoder.translator(self.shape, native=partial(_translate_loosely, times))
        reader = LineReader(translate, partial(_is_plainly_native, self.shape), epoch_seconds)
        position = 1
        for lines in pieces_of(file):
            intake = new_intake()
            if lines.is_overlong:
                intake.reject(f"is over {MAX_RECORD_BYTES // 2**20} MiB long", position)
            position += reader.read(lines.text, intake, position)
            yield intake, lines.share_read


def _is_plainly_native(shape: str, record: Record) -> bool:
    return is_native(shape, record) and _respelt(record).keys() <= record.keys()


def _translate_loosely(times: TimeReader, record: Record, position: int, intake: Intake) -> None:
    """A native event whose keys, keywords or time may be spelt another way."""
    fields = _respelt(record)
    fields |= {name: word.strip().lower() for name in KEYWORD_FIELDS if isinstance(word := fields.get(name), str)}
    time = fields.get("time")
    if isinstance(time, str):
        fields["time"] = times.seconds(time, position) or time
    elif type(time) in (int, float) and 0 < time < 1e19:  # type: ignore[operator]
        fields["time"] = float(epoch_seconds(np.array(float(time))))  # type: ignore[arg-type]
    intake.add_native(fields, position)


def _respelt(record: Record) -> dict[str, Any]:
    meanings = [(meaning, key) for key in record if (meaning := meaning_of(key[:64]))]
    ranked = sorted(meanings, key=lambda each: (record[each[1]] is None, each[0][1], each[1] not in EVENT_COLUMNS))
    return {name: record[key] for (name, _), key in reversed(ranked)}


def _all_times(file: PlainFile) -> Iterator[str]:
    for lines in pieces_of(file):
        for line in lines.text.split(b"\n"):
            try:
                record = parse(line)
            except ValueError:
                continue
            if isinstance(record, dict) and isinstance(time := _respelt(record).get("time"), str):
                yield time
