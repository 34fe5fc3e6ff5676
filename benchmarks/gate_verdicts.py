"""How often the rollout gate's latency check is right, on simulated stages of six windows.

    python -m benchmarks.gate_verdicts

The new version has a fifth of the traffic. Latency is log-normal with sigma 1, so its p99 is ten times its median.
"""

from collections import Counter

import numpy as np

from foreshock.cli.output import print_table
from foreshock.planning.rollout.significance import Proportion, State, weigh
from foreshock.schemas.config.planning import RolloutConfig

STAGES, WINDOWS = 1000, 6
SETTINGS = RolloutConfig()


def stage(random: np.random.Generator, requests: int, slowdown: float) -> State:
    new = slowdown * random.lognormal(0, 1, (WINDOWS, requests // WINDOWS))
    old = random.lognormal(0, 1, (WINDOWS, 4 * requests // WINDOWS))
    p99 = np.quantile(old, 0.99)
    news = [Proportion(int(np.sum(window > SETTINGS.latency_factor * p99)), len(window)) for window in new]
    olds = [Proportion(int(np.sum(window > p99)), len(window)) for window in old]
    state, _ = weigh(list(zip(news, olds, strict=True)), sum(news, Proportion()), sum(olds, Proportion()), margin=0)
    return "unclear" if state == "ok" and requests < SETTINGS.min_requests else state


def main() -> None:
    random, rows = np.random.default_rng(1), []
    for slowdown in (1, 1.5, 2, 4):
        for requests in (60, 300, 3000, 12_000):
            states = Counter(stage(random, requests, slowdown) for _ in range(STAGES))
            rows.append((slowdown, requests, *(100 * states[state] / STAGES for state in ("ok", "unclear", "worse"))))
    print_table(("times slower", "requests", "promote %", "hold %", "roll back %"), rows)


if __name__ == "__main__":
    main()
