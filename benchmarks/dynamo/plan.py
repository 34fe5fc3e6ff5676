"""The mock pools, and the requests that are sent to them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

CALM_LOAD, PEAK_LOAD = 0.5, 1.2
LENGTH_SPREAD = 0.6  # of the logarithm
LONGEST = 6  # times the mean, so that any request fits in a worker's cache


class Arrival(NamedTuple):
    at_s: float
    input_tokens: int
    output_tokens: int


class Plan(BaseModel):
    """Kept with a recording, so that it is scored as it was made."""

    pool: str
    router: str
    max_running: int
    kv_tokens: int
    input_tokens: int
    nominal_rps: float
    """Worked out from the mock's formulas. It only lays out the ramp: the truth is measured."""
    output_tokens: int = 200
    workers: int = 2
    ttft_p95_ms: float = 2000
    calm_s: float = 600
    ramp_s: float = 900
    peak_s: float = 150
    seed: int = 1

    @property
    def length_s(self) -> float:
        return self.calm_s + self.ramp_s + self.peak_s

    def rate_at(self, at_s: float) -> float:
        ramp = self.calm_s, self.calm_s + self.ramp_s
        return self.nominal_rps * float(np.interp(at_s, ramp, (CALM_LOAD, PEAK_LOAD)))

    def arrivals(self) -> Iterator[Arrival]:
        """Poisson, by thinning a stream at the peak rate."""
        random, peak_rps, at_s = np.random.default_rng(self.seed), self.rate_at(self.length_s), 0.0

        def length(mean: int) -> int:
            return round(np.clip(mean * random.lognormal(-(LENGTH_SPREAD**2) / 2, LENGTH_SPREAD), 2, mean * LONGEST))

        while (at_s := at_s + random.exponential(1 / peak_rps)) < self.length_s:
            if random.random() < self.rate_at(at_s) / peak_rps:
                yield Arrival(at_s, length(self.input_tokens), length(self.output_tokens))


# Each is named for the limit that binds it, and has the router that balances that. Both are small, so that the machine
# has under a thousand tokens a second to pass on.
PLANS = {
    plan.pool: plan
    for plan in (
        Plan(pool="slots", router="least-loaded", max_running=12, kv_tokens=16384, input_tokens=500, nominal_rps=4.4),
        Plan(pool="memory", router="kv", max_running=256, kv_tokens=20480, input_tokens=1500, nominal_rps=3.1),
    )
}
