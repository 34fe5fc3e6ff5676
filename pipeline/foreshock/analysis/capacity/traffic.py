"""The requests of a stretch of time, as the capacity model sees them: their work, and the pace that they got."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from foreshock.analysis.arrays import Floats, ratio
from foreshock.analysis.windows.histogram import PACE, VALUES
from foreshock.analysis.windows.totals import SUMS, Sum, WindowTotals
from foreshock.schemas.windows import WINDOW_S

WORK = [Sum.SIZED, Sum.PREFILLED, Sum.DECODED, Sum.HELD]
_PACED_TOKENS_MIN = 10
_DONE_WHILE_RUNNING = 2 / 3  # of a request's work: its prefill, and half of the rest
_OUTLIER = 10  # times the pool's time per token; a slower request was held up by its client or by a fault


@dataclass(frozen=True)
class Traffic:
    sums: Annotated[Floats, SUMS] = field(default_factory=lambda: np.zeros(len(Sum)))
    seconds: float = 0.0
    replica_s: float = 0.0  # of the replicas that decode
    started: float = 0.0  # by how many the running requests grew; their work is being done, but has no record yet

    @classmethod
    def of(
        cls, totals: WindowTotals, replicas: int, started: float, usual_pace: float | None, prefill_ms: float
    ) -> "Traffic":
        """One window. An answer that was not streamed has its prefill, at `prefill_ms` a token, taken off its time."""
        sums = totals.sums.copy()
        buckets, tokens = totals.histogram.of(PACE)
        if usual_pace and len(buckets):
            sums[Sum.PACED_MS] = tokens @ np.minimum(VALUES[buckets], _OUTLIER * 1000 / usual_pace)
        sums[Sum.PACED_MS] -= min(prefill_ms * sums[Sum.PACED_PREFILLED], sums[Sum.PACED_MS] / 2)
        return cls(sums, WINDOW_S, replicas * WINDOW_S, started)

    def plus(self, later: "Traffic", kept: float = 1.0) -> "Traffic":
        return Traffic(*(old * kept + new for old, new in zip(vars(self).values(), vars(later).values(), strict=True)))

    @property
    def pace(self) -> float | None:
        """The tokens a second that a request got."""
        tokens = self.sums[Sum.PACED_TOKENS]
        return ratio(1000 * tokens, self.sums[Sum.PACED_MS]) if tokens >= _PACED_TOKENS_MIN else None

    @property
    def lifetime_s(self) -> float:
        return ratio(self.sums[Sum.SIZED_MS] / 1000, self.sums[Sum.SIZED]) or 0.0

    @property
    def unsized_share(self) -> float:
        """How much of a mean request one of unknown length was, going by how long they last."""
        lasted = ratio(self.sums[Sum.UNSIZED_MS] / 1000, self.sums[Sum.UNSIZED] * self.lifetime_s)
        return 1.0 if lasted is None else min(1.0, lasted)

    def unrecorded(self, unsized_share: float) -> float:
        """The work done beyond that of the requests whose lengths are known, in mean requests."""
        return float(self.sums[Sum.UNSIZED]) * unsized_share + self.started * _DONE_WHILE_RUNNING

    @property
    def work_factor(self) -> float:
        """All the work that was done, over that of the requests whose lengths are known."""
        return max(0.5, 1 + (ratio(self.unrecorded(self.unsized_share), self.sums[Sum.SIZED]) or 0.0))

    @property
    def served_rps(self) -> float:
        return float(self.sums[Sum.SIZED]) * self.work_factor / self.seconds

    def work_on_decoders(self, split: bool) -> Floats:
        """What a replica did in a second. With `split`, others did the prefill."""
        work: Floats = self.sums[WORK] * self.work_factor / self.replica_s
        work[:2] *= not split
        return work
