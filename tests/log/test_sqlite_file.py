"""What only the embedded log does: it stays small, and says so when it cannot."""

import sqlite3
from contextlib import closing

import pytest

from foreshock.errors import UnavailableError, UserError
from foreshock.log.base import RETENTION_S, LogTopic, Record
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


def test_a_full_log_refuses_events_but_not_ticks_or_decisions_until_it_is_trimmed(file):
    fill(file)
    event = Record(LogTopic.EVENTS, 0, "k", b"small")
    with pytest.raises(UnavailableError, match="log_max_mb"):
        file.append([event], expendable=False)

    file.append([event], expendable=True)
    end = file.end(LogTopic.EVENTS)
    file.commit("watch.0", file.claim("watch.0"), [Record(LogTopic.ALERTS, 0, "k", b"page")], keep_events_from=end)
    file.save_position(LogTopic.EVENTS, "record", end)
    file.trim()

    assert file.end(LogTopic.EVENTS) == end
    file.append([event], expendable=False)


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
