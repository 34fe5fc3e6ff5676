"""Runs a range of seeds and prints a tally: python -m tests.simulation 0 100"""

import argparse
import os
import sys
import traceback
from collections import Counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from foreshock.service.memory import tune_gc
from tests.simulation.checks import problems
from tests.simulation.plan import HOUR, plan_for
from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--shifts", type=int, default=3, help="each is half an hour of traffic with its faults")
    parser.add_argument("--night-hours", type=float, default=1, help="of the night before every third shift")
    options, tally = parser.parse_args(), Counter()
    tune_gc()
    for seed in range(options.first, options.first + options.count):
        world = World(plan_for(seed, options.shifts, options.night_hours * HOUR))
        try:
            found = problems(world.run())
        except Exception:
            found = [traceback.format_exc()]
        print(f"seed {seed}: {f'failed, with {world.plan}' if found else 'ok'}", *found, sep="\n  ", flush=True)
        tally.update({"seeds": 1, "failed": int(bool(found)), "days": world.plan.end_s / 24 / HOUR})
        tally.update({"hours running": world.up_s / HOUR, "requests acknowledged": len(world.acknowledged)})
        tally.update({"breaches": len(world.plan.breaches), "faults": len(world.plan.faults), "crashes": world.crashes})
    print(", ".join(f"{name}: {round(count, 1):,}" for name, count in tally.items()))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main())
