"""What every kind of alert must have and do. A kind is tested as soon as it is in the registry."""

import functools
import importlib
import math
import pkgutil
import re
from dataclasses import replace

import pytest

from foreshock.alerting import kinds, snapshot
from foreshock.alerting.kinds.base import AlertKind
from foreshock.alerting.kinds.registry import KINDS
from foreshock.alerting.tracker import AlertTracker
from foreshock.schemas.config.loading import config_from
from tests.golden.runs import enforced_ladder, notices, sick_replicas
from tests.support.machine import ROOT
from tests.support.pools import scripted, watch

RULES = config_from({}).rules
ROWS = dict(
    re.findall(r"^\| `(\w+)` \| (scale|degrade|marketing|notice) \|", (ROOT / "docs/alerts.md").read_text(), re.M)
)
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@functools.cache
def contexts():
    """Of steps in calm, in trouble and with next to no data."""
    seen, step = [], AlertTracker.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            AlertTracker, "step", lambda self, context, *rest: seen.append(context) or step(self, context, *rest)
        )
        for run in (enforced_ladder, notices, sick_replicas):
            run()
        for kind in ("request", "engine", "business"):
            watch(scripted([{"time": 0, "type": kind}]), until_s=200)
    return seen[::4]


def test_the_registry_holds_every_kind_and_nothing_is_left_of_a_removed_one():
    modules = [
        importlib.import_module(f"{kinds.__name__}.{each.name}") for each in pkgutil.iter_modules(kinds.__path__)
    ]
    defined = [each for module in modules for each in vars(module).values() if isinstance(each, AlertKind)]
    assert sorted(kind.name for kind in defined) == sorted(KINDS)
    assert RULES.keys() <= KINDS.keys() >= ROWS.keys()


@every_kind
def test_it_has_a_rule_a_runbook_and_a_row_in_the_manual(kind):
    assert kind.name in RULES, "add it to alerts/rules.yaml"
    assert (ROOT / "alerts/runbooks" / f"{kind.name}.md").exists()
    assert ROWS.get(kind.name) == RULES[kind.name].tier, "add it to the table in docs/alerts.md"


@every_kind
def test_it_answers_at_any_step_from_the_context_alone_and_leaves_that_unchanged(kind):
    for context in contexts():
        before = snapshot._encode(context.found)
        signal, described = kind.signal(context), kind.describe(context)
        assert (signal, described) == (kind.signal(context), kind.describe(context))
        assert snapshot._encode(context.found) == before
        assert signal is None or math.isfinite(signal.value)
        assert described.summary.endswith(".")
        assert all(math.isfinite(each.observed) for each in described.evidence)
    assert kind.resolved.endswith(".")


@every_kind
def test_no_other_rule_steers_it(kind):
    for context in contexts():
        assert kind.signal(replace(context, rules={kind.name: RULES[kind.name]})) == kind.signal(context)
