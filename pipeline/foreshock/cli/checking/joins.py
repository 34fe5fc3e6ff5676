"""Finds pools that are split in two, because a gateway calls a model by an alias and its engines by its real name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from foreshock.cli.checking.survey import PoolSurvey
from foreshock.schemas.config.root import Config

_LIKENESS_MIN = 0.6


@dataclass(frozen=True)
class PoolJoin:
    requests_pool: str
    engines_pool: str
    pool: str
    """The name that the joined pool keeps."""
    models: list[str]
    """The models that `pool_map` must map to it. Empty if both pools were named explicitly, which no rule overrides."""


def unpaired_pools(pools: Mapping[str, PoolSurvey]) -> tuple[list[str], list[str]]:
    """The pools with requests and no engines, and those with engines and no requests."""
    sides = {name: observed.seen & {"records", "samples"} for name, observed in sorted(pools.items())}
    return [n for n, side in sides.items() if side == {"records"}], [n for n, s in sides.items() if s == {"samples"}]


def find_joins(pools: Mapping[str, PoolSurvey], config: Config) -> list[PoolJoin]:
    """A single unpaired pool of each kind is joined whatever the names. With several, the names must be similar."""
    with_requests, with_engines = unpaired_pools(pools)
    is_lone_pair = len(with_requests) == len(with_engines) == 1
    joins: list[PoolJoin] = []
    for alias in with_requests if with_engines else ():
        names = {alias, *pools[alias].models}
        likeness, served = max((_likeness(names, {name, *pools[name].models}), name) for name in with_engines)
        if is_lone_pair or likeness >= _LIKENESS_MIN:
            is_taken = any(join.engines_pool == served for join in joins)
            joins.append(_join(alias, served, pools, config, joins if is_taken else []))
    return joins


def _join(
    alias: str, served: str, pools: Mapping[str, PoolSurvey], config: Config, earlier: list[PoolJoin]
) -> PoolJoin:
    named_sources = {source.pool for source in (*config.scrape, *config.prometheus)}
    alias_can_move = alias in pools[alias].models  # if not, its events state their pool
    served_can_move = bool(pools[served].models) and served not in named_sources
    if kept := next((join.pool for join in earlier if join.engines_pool == served), None):
        return PoolJoin(alias, served, kept, sorted(pools[alias].models) if alias_can_move else [])
    if served_can_move and (served not in config.pools or not alias_can_move):
        return PoolJoin(alias, served, alias, sorted(pools[served].models))
    return PoolJoin(alias, served, served, sorted(pools[alias].models) if alias_can_move else [])


def _likeness(left: Iterable[str], right: Iterable[str]) -> float:
    """
    >>> _likeness(["llama-70b"], ["meta-llama/Llama-3.1-70B-Instruct"]) > _likeness(["llama-70b"], ["Llama-3.1-8B"])
    True
    """
    lefts, rights = [_bare(name) for name in left], [_bare(name) for name in right]
    return max(
        _shared_words(one, other) + SequenceMatcher(None, one, other).ratio() / 10 for one in lefts for other in rights
    )


def _bare(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2].lower()


def _shared_words(one: str, other: str) -> float:
    """The share of the shorter name's words that the longer has too."""
    ones, others = (set(re.findall(r"\d+(?:\.\d+)?b?|[a-z]+", name)) for name in (one, other))
    return len(ones & others) / (min(len(ones), len(others)) or 1)
