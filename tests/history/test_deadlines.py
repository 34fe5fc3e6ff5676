import threading

import pytest

from foreshock.errors import UnavailableError
from foreshock.history import deadlines
from foreshock.history.deadlines import QueryRunner, is_a_query_running
from tests.support.machine import wait_for


def test_a_query_that_will_not_stop_is_left_behind_and_keeps_its_slot_until_it_ends(monkeypatch):
    monkeypatch.setattr(deadlines, "GRACE_S", 0)
    monkeypatch.setattr(deadlines, "OVERDUE_TIMEOUT_S", 0)
    runner, ended = QueryRunner(2), threading.Event()

    assert runner.run(ended.wait, 0.01) is None
    assert runner.run(lambda: b"answer", 60) == b"answer"
    assert runner.run(ended.wait, 0.01) is None
    with pytest.raises(UnavailableError, match="cannot interrupt"):
        runner.run(lambda: b"answer", 60)

    ended.set()
    wait_for(lambda: not is_a_query_running(), "the queries to end")
    assert runner.run(lambda: b"answer", 60) == b"answer"
