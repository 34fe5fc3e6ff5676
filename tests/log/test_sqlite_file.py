"""What only the embedded log does: it stays small, and says so when it cannot."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from foreshock.errors import UserError
from foreshock.log.base import RETENTION_S, LogFullError, LogTopic, Record
from foreshock.log.codec import CONTROL_KEY, EVENTS_KEY, REFUSED_KEY, TICK_KEY
from foreshock.log.sqlite_file import LogFile

MAX_BYTES = 2**20


@pytest.fixture
def file(tmp_path):
    with closing(LogFile(tmp_path / "log.sqlite", MAX_BYTES)) as opened:
        yield opened


def fill(file, topic=LogTopic.EVENTS):
    file.append([Record(topic, 0, "k", bytes(MAX_BYTES // 10))] * 11, expendable=False)
    return offsets(file, topic)


def offsets(file, topic=LogTopic.EVENTS):
    return [entry.offset for entry in file.read(topic, 0)]


def test_events_are_trimmed_only_once_every_reader_has_passed(file):
    written = fill(file)
    file.save_position(LogTopic.EVENTS, "record", written[8])
    assert not file.trim()

    file.commit("watch.0", file.claim("watch.0"), [], keep_events_from=written[5])

    assert file.trim()
    assert offsets(file) == written[5:]


def test_a_full_log_refuses_events_but_not_controls_or_decisions_until_it_is_trimmed(file):
    fill(file)
    event = Record(LogTopic.EVENTS, 0, EVENTS_KEY, b"small")
    with pytest.raises(LogFullError, match="log_max_mb"):
        file.append([event], expendable=False)

    file.append([event._replace(key=key) for key in (TICK_KEY, CONTROL_KEY)], expendable=False)
    end = file.end(LogTopic.EVENTS)
    file.commit("watch.0", file.claim("watch.0"), [Record(LogTopic.ALERTS, 0, "k", b"page")], keep_events_from=end)
    file.save_position(LogTopic.EVENTS, "record", end)
    file.trim()

    assert file.end(LogTopic.EVENTS) == end
    file.append([event], expendable=False)


def test_however_long_history_is_away_the_log_stays_bounded_and_keeps_what_it_acknowledged(file, monkeypatch):
    monkeypatch.setattr("foreshock.log.room.RESERVE_MIN_BYTES", 0)
    acknowledged, epoch, size = fill(file), file.claim("watch.0"), MAX_BYTES // 50
    for _ in range(50):
        file.append([Record(LogTopic.EVENTS, 0, key, bytes(size)) for key in (REFUSED_KEY, TICK_KEY)], expendable=True)
        decided = [Record(LogTopic.RESULTS, 0, "windows", bytes(size)), Record(LogTopic.RESULTS, 0, "alerts", b"page")]
        file.commit("watch.0", epoch, decided, keep_events_from=file.end(LogTopic.EVENTS))
        while file.trim():
            pass

    assert offsets(file)[:-1] == acknowledged
    assert [entry.key for entry in file.read(LogTopic.RESULTS, 0)].count("alerts") == 50
    assert file.room().fill < 1.25


def test_refused_events_are_kept_until_analysed_and_only_within_the_reserve(file, monkeypatch):
    monkeypatch.setattr("foreshock.log.room.RESERVE_MIN_BYTES", 0)
    refused = [Record(LogTopic.EVENTS, 0, REFUSED_KEY, bytes(MAX_BYTES // 10))] * 13
    file.append(refused, expendable=True)

    assert not file.trim()
    with pytest.raises(LogFullError, match="reserve"):
        file.append(refused, expendable=True)


def test_a_disk_smaller_than_the_limit_keeps_a_reserve_too(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=MAX_BYTES // 3))
    with closing(LogFile(tmp_path / "log.sqlite", 1000 * MAX_BYTES)) as file:
        fill(file)

        with pytest.raises(LogFullError, match="its disk is nearly full"):
            file.append([Record(LogTopic.EVENTS, 0, EVENTS_KEY, b"small")], expendable=False)
        file.append([Record(LogTopic.EVENTS, 0, REFUSED_KEY, b"small")], expendable=True)


def test_alerts_are_kept_by_age_whoever_reads_them(file, monkeypatch):
    written = fill(file, LogTopic.ALERTS)
    assert not file.trim()

    later_s = file.read(LogTopic.ALERTS, 0)[0].written_s + RETENTION_S + 1
    monkeypatch.setattr("time.time", lambda: later_s)
    file.trim()

    assert offsets(file, LogTopic.ALERTS) == written[-1:]


def test_a_compacted_topic_does_not_grow(file):
    assert len(fill(file, LogTopic.CHECKPOINTS)) == 1


def test_a_damaged_or_newer_file_is_explained(tmp_path):
    (tmp_path / "damaged").write_bytes(b"not a database" * 100)
    with closing(sqlite3.connect(tmp_path / "newer")) as newer:
        newer.execute("PRAGMA user_version = 99")

    with pytest.raises(UserError, match="move it away"):
        LogFile(tmp_path / "damaged", MAX_BYTES)
    with pytest.raises(UserError, match="newer Foreshock"):
        LogFile(tmp_path / "newer", MAX_BYTES)
