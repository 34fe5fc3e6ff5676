"""`foreshock sql` with no service running."""

import io
import subprocess
import sys
from contextlib import ExitStack

import pytest

from foreshock.cli import reading
from foreshock.cli.main import main
from foreshock.cli.output import print_csv
from foreshock.history.directory import own_directory


def test_it_waits_for_another_command_to_leave_the_directory(tmp_path, monkeypatch, capsys):
    query = b"SELECT count() AS alerts, true AS yes, NULL AS unknown, [1] AS list FROM alerts;\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(query)))
    with ExitStack() as other:
        other.enter_context(own_directory(tmp_path))
        monkeypatch.setattr(reading.time, "sleep", lambda _: other.close())

        assert main(["sql", "-", "--format", "csv", "--data-dir", str(tmp_path)]) == 0

    assert capsys.readouterr().out == "alerts,yes,unknown,list\n0,true,,[1]\n"


def test_csv_and_errors_show_control_characters_and_do_not_obey_them(tmp_path, capsys):
    print_csv(["\x1b[2J"], [["a\x1b]0;title\x07\x9b\u202e"], ["\rover"], ["two\nlines\tand a tab"], ["=1"], [-1]])
    assert main(["sql", "SELECT 1", "-p", "\x1b[2J", "--data-dir", str(tmp_path)]) == 2

    out, error = capsys.readouterr()
    assert out == """\\x1b[2J\na\\x1b]0;title\\x07\\x9b\\u202e\n'\\rover\n"two\nlines\tand a tab"\n'=1\n-1\n"""
    assert "--param \\x1b[2J" in error


@pytest.mark.slow
def test_the_command_ends_although_its_query_cannot_be_stopped(tmp_path):
    """All of the work is in one row, and would take many minutes."""
    (config := tmp_path / "foreshock.yaml").write_text("sql: {timeout_s: 1}")
    sql = "SELECT arraySum(n -> editDistance(toString(range(n % 7 + 9000)), toString(range(9001))), range(2000))"
    words = ["sql", sql, "--config", config, "--data-dir", tmp_path]

    done = subprocess.run([sys.executable, "-m", "foreshock", *words], capture_output=True, text=True, timeout=120)

    assert (done.returncode, "raise sql.timeout_s" in done.stderr) == (2, True)


def test_it_lists_the_named_queries_without_opening_history(tmp_path, capsys):
    assert main(["sql", "--list", "--data-dir", str(tmp_path / "new")]) == 0

    assert "pool [version] [hours]" in capsys.readouterr().out
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a query"),
        (["surge"], "there is no named query surge"),
        (["tenant_cost"], "did you mean tenant_costs?"),
        (["tenant_costs", "-p", "from=now"], "has no parameter from; it takes pool, since, until"),
        (["SELECT 1", "-p", "pool=main"], "the query has no parameter pool"),
        (["SELECT 1", "-p", "pool"], "must be NAME=VALUE"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, capsys, words, message):
    assert main(["sql", *words, "--data-dir", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
