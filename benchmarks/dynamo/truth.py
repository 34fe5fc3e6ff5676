"""What really happened in a recording, from the client's timings alone. Nothing of Foreshock's is used."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

SLOW_SHARE = 0.05  # the objective is on the 95th percentile
SUSTAINED_MINUTES = 3
SHORTEST_BACKLOG_S = 60


class Timings:
    def __init__(self, requests: Iterable[Mapping[str, Any]], objective_ms: float) -> None:
        rows = sorted(
            (
                each["time"] - each["duration_ms"] / 1000,
                each["time"],
                math.inf if each.get("status", "ok") != "ok" else each["ttft_ms"],
                each.get("input_tokens", 0),
                each.get("output_tokens", 0),
            )
            for each in requests
        )
        self.sent_s, self.ended_s, ttft_ms, self.prompts, self.tokens = np.array(rows).T
        self.first_token_s = self.sent_s + ttft_ms / 1000
        self.slow, self.served = ttft_ms > objective_ms, np.isfinite(ttft_ms)

    def break_s(self, minutes: int = SUSTAINED_MINUTES) -> float | None:
        """When the first slow request was sent after which the objective was missed for so many minutes running."""
        for start_s in self.sent_s[self.slow]:
            edges = np.searchsorted(self.sent_s, start_s + 60 * np.arange(minutes + 1))
            stretches = np.split(self.slow, edges)[1:-1]
            if all(each.sum() > SLOW_SHARE * len(each) for each in stretches):
                return float(start_s)
        return None

    def backlog(self) -> tuple[float, float] | None:
        """From the last request that was served in time to the last that was sent. Every worker then has a queue."""
        start_s, end_s = self.first_token_s[~self.slow].max(initial=self.sent_s[0]), self.sent_s[-1]
        return (float(start_s), float(end_s)) if end_s - start_s >= SHORTEST_BACKLOG_S else None

    def served_rps(self, start_s: float, end_s: float) -> float:
        """Tokens are counted, not requests, so that a chance run of long answers does not read as a lower limit."""
        return float(self.streamed(start_s, end_s) / self.tokens[self.served].mean() / (end_s - start_s))

    def streamed(self, start_s: float, end_s: float) -> float:
        """The tokens that came in that time, taking each answer's as evenly spaced."""
        first_s, ended_s, tokens = (each[self.served] for each in (self.first_token_s, self.ended_s, self.tokens))
        within_s = np.clip(ended_s, start_s, end_s) - np.clip(first_s, start_s, end_s)
        return float(np.sum(tokens * within_s / np.maximum(ended_s - first_s, 0.001)))
