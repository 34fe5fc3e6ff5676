"""Decisions change only on purpose. `runs.py` says how to record them again."""

import re

import pytest

from tests.golden.runs import RUNS, file_of, text_of


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.__name__)
def test_decisions_are_as_recorded(run):
    assert text_of(run()).splitlines() == file_of(run).read_text().splitlines()


def test_the_runs_both_fire_and_resolve_every_kind_of_the_first_release():
    recorded = "".join(file_of(run).read_text() for run in RUNS)
    fired, resolved = (
        set(re.findall(rf'"kind": "(\w+)", "tier": "\w+", "state": "{state}"', recorded))
        for state in ("firing", "resolved")
    )
    assert fired == resolved
    assert len(fired) >= 22
