"""Drops events that were sent again while the analysis would still count them.

Keys are kept in generations of about a minute. They are too many to checkpoint, so a checkpoint stores only the offset
where each generation began, and recovery rereads the keys from the log. Generations begin at entry boundaries, so the
result does not depend on how entries were batched.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from foreshock.schemas.columns import hash_texts

GENERATIONS = 4  # this minute's and the three before it
KEPT_S = 140  # after a generation's minute. An event is late after at most 135 s, so none counts twice.
GENERATION_MAX_EVENTS = 8_000_000  # 64 MB. Above this many events a minute, keys are kept for less time.
_ODD = np.uint64(0xD6E8FEB86659FD93)

Keys = NDArray[np.uint64]


class GenerationStart(NamedTuple):
    """Where a generation began."""

    minute: int
    offset: int


@dataclass
class _Generation:
    mark: GenerationStart
    events: int = 0
    runs: list[Keys] = field(default_factory=list)  # each sorted, and at least twice as long as the next

    def add(self, keys: Keys) -> None:
        while self.runs and len(self.runs[-1]) < 2 * len(keys):
            keys = np.concatenate([self.runs.pop(), keys])
            keys.sort(kind="stable")  # merges the two runs in linear time
        self.runs.append(keys)


class Deduplicator:
    def __init__(self, marks: list[GenerationStart]) -> None:
        self._generations = [_Generation(mark) for mark in marks]

    @property
    def marks(self) -> list[GenerationStart]:
        return [generation.mark for generation in self._generations]

    def is_due(self, received_s: float) -> bool:
        """Whether an entry received then must begin a generation."""
        if not self._generations:
            return True
        current = self._generations[-1]
        minutes = received_s // 60 - current.mark.minute  # far below zero once the clock has been set back
        return not -GENERATIONS < minutes <= 0 or current.events >= GENERATION_MAX_EVENTS

    def begin(self, received_s: float, offset: int) -> None:
        self._generations = [*self._generations, _Generation(GenerationStart(int(received_s // 60), offset))][
            -GENERATIONS:
        ]
        self.expire(received_s)

    def count(self, events: int) -> None:
        """Count an entry's events towards the current generation's limit, before they go through `drop`."""
        self._generations[-1].events += events

    def expire(self, now_s: float) -> None:
        while self._generations and (self._generations[0].mark.minute + 1) * 60 + KEPT_S <= now_s:
            del self._generations[0]

    def drop(self, events: pa.Table) -> pa.Table:
        """The events not seen before, in order. A duplicate's key is stored again, to match what `relearn` rebuilds."""
        keys, firsts = np.unique(_keys(events), return_index=True)
        is_new = np.ones(len(keys), bool)
        for generation in self._generations:
            for run in generation.runs:
                is_new &= run.take(run.searchsorted(keys), mode="clip") != keys
        self._generations[-1].add(keys)
        return events if is_new.sum() == len(events) else events.take(np.sort(firsts[is_new]))

    def relearn(self, events: pa.Table, offset: int) -> None:
        """During recovery, restore the keys of an entry from before the checkpoint."""
        generation = next(each for each in reversed(self._generations) if each.mark.offset <= offset)
        generation.events += len(events)
        generation.add(np.sort(_keys(events)))


def _keys(events: pa.Table) -> Keys:
    keys: Keys = events["key"].to_numpy() + hash_texts(events["pool"].combine_chunks()) * _ODD
    return keys
