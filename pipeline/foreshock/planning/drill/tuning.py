"""Finds target tracking's best settings for a given number of GPU-hours.

A good target depends on the pool, so each surge is searched by itself. The hours are then shared out among the surges
in whichever way misses least. Both steps use hindsight, which favours target tracking.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import inf
from statistics import fmean
from typing import NamedTuple, get_args

from foreshock.planning.drill.strategies import SCRAPE_S, reading
from foreshock.schemas.plans.drill import StrategyRun, TrackedMetric, TrackingSetting
from foreshock.simulator.capacity import SILENT
from foreshock.simulator.scenario import Scenario
from foreshock.simulator.simulation import Simulation

# Seconds to average over, and to wait before scaling down. The first is close to Knative's defaults, and the third is
# Kubernetes' own. Each costs a little more than the one before, so it can start from that one's target.
BEHAVIOURS = ((60, 60), (60, 300), (0, 300), (60, 900))
# Shares of the budget that a behaviour's tries aim at. The first lands only roughly, and the second corrects it. The
# last leaves hours for another surge.
AIMS = (1.05, 0.98, 0.85)
_STEP_POWER = 1.3  # hours fall more slowly than the target rises, since the starting fleet is always paid for
_CALM_S = 300  # no surge begins sooner
_LEAST_TARGET = 1e-6  # for a pool so quiet that every reading was 0


class Trial(NamedTuple):
    setting: TrackingSetting
    run: StrategyRun


class Choice(NamedTuple):
    """A trial for each surge, and their totals."""

    gpu_hours: float
    missed: int
    trials: tuple[Trial, ...]


def search(scenario: Scenario, gpu_hours: float, play: Callable[[TrackingSetting], StrategyRun]) -> Iterator[Trial]:
    """Plays every metric with every behaviour, steering the target so that the cost comes near `gpu_hours`."""

    def trial(metric: TrackedMetric, target: float, average_s: int, down_s: int) -> Trial:
        setting = TrackingSetting(
            metric=metric, target=float(f"{target:.3g}"), average_over_s=average_s, scale_down_after_s=down_s
        )
        return Trial(setting, play(setting))

    for metric, calm in _calm_readings(scenario).items():
        yield (last := trial(metric, calm, *BEHAVIOURS[0]))
        for behaviour, aim in product(BEHAVIOURS, AIMS):
            target = last.setting.target * (last.run.gpu_hours / (aim * gpu_hours)) ** _STEP_POWER
            yield (last := trial(metric, target, *behaviour))


def frontier(surges: Sequence[Sequence[Trial]]) -> list[Choice]:
    """The choices that no other beats on both cost and misses, the cheapest first."""
    choices = [Choice(0, 0, ())]
    for trials in surges:
        extended = [
            Choice(round(hours + trial.run.gpu_hours, 2), missed + trial.run.missed, (*chosen, trial))
            for hours, missed, chosen in choices
            for trial in trials
        ]
        choices, fewest = [], inf
        for choice in sorted(extended, key=lambda each: (each.gpu_hours, each.missed)):
            if choice.missed < fewest:
                choices.append(choice)
                fewest = choice.missed
    return choices


def best_within(choices: Sequence[Choice], gpu_hours: float) -> Choice:
    """Of a frontier. If none is that cheap, the cheapest."""
    return next((choice for choice in reversed(choices) if choice.gpu_hours <= gpu_hours), choices[0])


def _calm_readings(scenario: Scenario) -> dict[TrackedMetric, float]:
    """What a replica shows before the surge. As a target, that would about keep the starting fleet."""
    simulation = Simulation(replace(scenario, telemetry=SILENT))
    readings: dict[TrackedMetric, list[float]] = {metric: [] for metric in get_args(TrackedMetric)}
    for _ in range(_CALM_S // SCRAPE_S):
        simulation.advance(SCRAPE_S)
        for metric, seen in readings.items():
            seen.extend(reading(metric, replica) for replica in simulation.fleet.serving)
    return {metric: max(fmean(seen), _LEAST_TARGET) for metric, seen in readings.items()}
