"""The sizes of the requests to send. Only lengths come from history, which holds no prompts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreshock.history.reader import HistoryReader
from foreshock.planning.words import counted

_SAMPLE = 5000
_LAST_DAY = (
    "pool = {{pool:String}} AND time > (SELECT max(time) FROM {0} WHERE pool = {{pool:String}}) - INTERVAL 1 DAY"
)


@dataclass(frozen=True)
class Lengths:
    rows: NDArray[np.int64]
    """Input, cached and output tokens, a row for each request."""
    source: str

    @classmethod
    def fixed(cls, input_tokens: int, output_tokens: int) -> "Lengths":
        return cls(np.array([[input_tokens, 0, output_tokens]]), "as typed")

    def draw(self, count: int, random: np.random.Generator) -> NDArray[np.int64]:
        """One from each slice of the sizes, in random order, so that no step is light or heavy by luck."""
        by_size = self.rows[np.argsort(self.rows[:, 0] + self.rows[:, 2], kind="stable")]
        places = (np.arange(count) + random.random(count)) / count * len(by_size)
        return random.permutation(by_size[places.astype(int)])


def lengths_in_history(reader: HistoryReader, pool: str, embeds: bool = False) -> Lengths | None:
    """From the pool's last day of requests or, where engines only count, of their histograms."""
    answer, has_answer = ("0", "1") if embeds else ("output_tokens", "output_tokens > 0")
    requests = reader.rows(
        f"SELECT input_tokens, least(ifNull(cached_tokens, 0), input_tokens), {answer} FROM requests "
        f"WHERE {_LAST_DAY.format('requests')} AND status = 'ok' AND input_tokens > 0 AND {has_answer} "
        f"ORDER BY cityHash64(toUnixTimestamp64Milli(time), id) LIMIT {_SAMPLE}",
        {"pool": pool},
    )
    if requests:
        source = f"drawn from {counted(len(requests), 'request')} of the last day in history"
        return Lengths(np.array([list(row.values()) for row in requests]), source)
    buckets = reader.rows(
        "SELECT measure, value, sum(count) AS requests FROM hourly_distributions "
        f"WHERE {_LAST_DAY.format('rollups')} AND measure IN ('input_tokens', 'output_tokens') AND value >= 1 "
        "GROUP BY measure, value ORDER BY value",
        {"pool": pool},
    )
    random, drawn = np.random.default_rng(0), []
    for measure in ("input_tokens",) if embeds else ("input_tokens", "output_tokens"):
        table = np.array([[row["value"], row["requests"]] for row in buckets if row["measure"] == measure])
        if not len(table):
            return None
        drawn.append(np.rint(random.choice(table[:, 0], _SAMPLE, p=table[:, 1] / table[:, 1].sum())).astype(np.int64))
    none = np.zeros(_SAMPLE, np.int64)
    rows = np.column_stack([drawn[0], none, none if embeds else drawn[1]])
    return Lengths(rows, "drawn from the histograms of the last day in history, prompts and answers apart")
