import gzip
import json
import random
import subprocess

import pytest

from foreshock.cli.main import main
from foreshock.cli.replaying.report import Episode
from foreshock.cli.replaying.stored import changes
from foreshock.schemas.fields import epoch_s
from tests.support.machine import FORESHOCK, public_data
from tests.support.payloads import T0

YEAR_S = 365 * 86_400


def queue_building():
    """Ten calm minutes, five with a long queue, and fifteen calm ones."""
    for second in range(0, 1800, 2):
        waiting = 30 if 600 <= second < 900 else 0
        yield {"type": "engine", "time": T0 + second, "pool": "main", "replica": "0", "waiting": waiting, "running": 4}
        yield {"time": T0 + second, "pool": "main", "id": f"r{second}", "input_tokens": 100, "output_tokens": 10}


def write(path, events):
    path.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    return path


def alerts_of(tmp_path, *files):
    output = tmp_path / "alerts.jsonl"
    assert main(["replay", *map(str, files), "--no-store", "--alerts", str(output)]) == 0
    return [json.loads(line) for line in output.read_text().splitlines()]


def foreshock(tmp_path, *words, stdin=None):
    """In a process of its own, since one process can open only one history."""
    command = [FORESHOCK, *map(str, words), "--data-dir", tmp_path / "data"]
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    return alerts_of(folder, write(folder / "events.jsonl", queue_building()))


def test_it_prints_what_would_have_fired_and_what_was_set_aside(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write(tmp_path / "events.jsonl", [*queue_building(), {"time": T0, "kv_usage": 7, "type": "engine"}])

    alerts = alerts_of(tmp_path, file)

    printed = capsys.readouterr()
    assert [each["state"] for each in alerts if each["kind"] == "queue_warning"][-1] == "resolved"
    assert "queue_warning" in printed.out
    assert "Replayed 900 requests, 900 engine samples" in printed.out
    assert "set aside 1 record at line 1801: kv_usage: should be less than or equal to 1" in printed.err
    assert not (tmp_path / ".foreshock").exists()


def test_order_repeats_and_the_split_into_files_change_no_alert(tmp_path, usual, capsys):
    events = [*queue_building()] * 2
    random.Random(1).shuffle(events)

    assert alerts_of(tmp_path, write(tmp_path / "a", events[:999]), write(tmp_path / "b", events[999:])) == usual
    assert "1,800 events came more than once" in capsys.readouterr().err


def test_a_lone_event_far_from_the_rest_changes_no_alert(tmp_path, usual, capsys):
    strays = [{"time": 0, "pool": "main"}, {"time": T0 + 60 * YEAR_S, "pool": "main"}]

    assert alerts_of(tmp_path, write(tmp_path / "events.jsonl", [*strays, *queue_building()])) == usual
    assert "not analysed: 2 events over an hour from all the rest" in capsys.readouterr().err


def test_events_decades_ahead_of_the_wall_clock_are_analysed(tmp_path, usual):
    shift_s = 2000 * 7 * 86_400
    later = write(tmp_path / "events.jsonl", (each | {"time": each["time"] + shift_s} for each in queue_building()))

    assert [each["kind"] for each in alerts_of(tmp_path, later)] == [each["kind"] for each in usual]


def test_the_alerts_file_exists_even_if_nothing_fired_and_an_empty_file_stops_nothing(tmp_path):
    assert alerts_of(tmp_path, write(tmp_path / "empty", []), write(tmp_path / "one", [{"time": T0}])) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the files to replay"),
        (["missing.jsonl"], "missing.jsonl: cannot be read: No such file"),
        (["."], "cannot be read: Is a directory"),
        (["bad.jsonl"], "bad.jsonl: found no usable event"),
        (["good.jsonl", "--shape", "nginx"], "no shape is named nginx"),
        (["good.jsonl", "--alerts", "good.jsonl"], "would overwrite this input"),
        (["good.jsonl", "--alerts", "no/alerts"], "no/alerts: cannot be written"),
        (["good.jsonl", "--from", "7d"], "not both"),
        (["--from", "2026-02-01", "--to", "2026-01-01"], "--from must be before --to"),
    ],
)
def test_a_wrong_call_exits_2_with_its_cause(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "good.jsonl", [{"time": T0}])
    write(tmp_path / "bad.jsonl", [{"when": T0}])

    assert main(["replay", *words, "--no-store"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_replaying_twice_doubles_nothing_and_stored_history_can_be_replayed_under_other_rules(tmp_path, usual):
    file = write(tmp_path / "events.jsonl", [*queue_building(), {"time": T0 + YEAR_S}, {"time": "soon"}])
    tables = ("requests", "engine_samples", "rejected", "alerts", "windows")
    counts = "SELECT " + ", ".join(f"(SELECT count() FROM {table})" for table in tables)
    (tmp_path / "quiet.yaml").write_text("rules: {queue_warning: {enabled: false}}")

    first = foreshock(tmp_path, "replay", file)
    second = foreshock(tmp_path, "replay", "-", stdin=gzip.compress(file.read_bytes()))
    stored = foreshock(tmp_path, "sql", counts, "--format", "csv").splitlines()[1]
    compared = foreshock(tmp_path, "replay", "--from", "2025-06-15", "--config", tmp_path / "quiet.yaml")

    assert first == second
    assert stored == f"901,900,1,{len(usual)},180"
    assert [line.split()[4] for line in compared.splitlines() if "gone" in line] == ["queue_warning"]


def test_alerts_are_matched_by_pool_kind_and_overlap():
    def episode(kind, start_s, end_s, pages=False):
        return Episode("main", kind, "scale", "", start_s, end_s, pages)

    before = [episode("a", 0, 600), episode("b", 0, 600, True), episode("c", 300, 900), episode("a", 9000, None)]
    after = [episode("a", 10, 610), episode("c", 0, 900, True), episode("a", 5000, 5100)]

    assert [(each.kind, change) for each, change in changes(before, after)] == [
        ("a", ""),
        ("c", "fires 5 min earlier, now pages"),
        ("a", "new"),
        ("b", "gone, with its page"),
        ("a", "gone"),
    ]


@pytest.mark.slow
def test_azures_conversation_trace_is_stored_whole_and_its_code_trace_pages_nobody(tmp_path):
    conversation, code = (public_data(f"azure-llm-2023/AzureLLMInferenceTrace_{name}.csv") for name in ("conv", "code"))

    foreshock(tmp_path, "replay", conversation)

    totals = "SELECT count(), sum(input_tokens), sum(output_tokens) FROM requests"
    assert foreshock(tmp_path, "sql", totals, "--format", "csv").splitlines()[1] == "19366,22361870,4088665"
    assert not any(alert["page"] for alert in alerts_of(tmp_path, code))


def test_a_real_vllm_overload_is_seen_within_30_seconds(tmp_path):
    file = public_data("vllm-overload/events.jsonl")
    first_s = min(json.loads(line)["time"] for line in file.read_text().splitlines())

    alerts = [each for each in alerts_of(tmp_path, file) if each["tier"] in ("scale", "degrade")]

    assert epoch_s(alerts[0]["time"]) - first_s <= 30
