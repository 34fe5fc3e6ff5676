"""The embedded log's tables and statements. Blocking, and used from one thread."""

import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client import Counter

from foreshock.errors import UserError
from foreshock.log import codec
from foreshock.log.base import READ_MAX_BYTES, RETENTION_S, Entry, FencedError, LogFullError, LogTopic, Record
from foreshock.log.room import Room

LOG_FILE = "log.sqlite"  # in the data directory
VERSION = 1
TRIM_ABOVE_BYTES = 16 * 2**20  # a small log is left whole, so that a quiet service writes less
_TRIM_STEP_ENTRIES = 200  # so that trimming a long backlog holds up no append
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    offset INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL, key TEXT NOT NULL, written_s REAL NOT NULL, value BLOB
);
CREATE INDEX IF NOT EXISTS in_order ON entries (topic, offset);
CREATE TABLE IF NOT EXISTS newest (topic TEXT, key TEXT, offset INTEGER, PRIMARY KEY (topic, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS positions (topic TEXT, name TEXT, offset INTEGER, PRIMARY KEY (topic, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, epoch INTEGER) WITHOUT ROWID;
-- These readers hold entries back from the start, even if they are slow to arrive.
INSERT OR IGNORE INTO positions VALUES ('events', 'watch.0', 0), ('events', 'record', 0), ('results', 'record', 0);
PRAGMA user_version = {VERSION};
COMMIT;
"""

_DROPPED = Counter("foreshock_log_dropped_results_total", "Batches of windows or statuses that a full log left out.")


class LogFile:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self._max_bytes, self._folder = max_bytes, path.parent
        self._swept_to = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None)
            if (version := self._one("PRAGMA user_version")) > VERSION:
                raise UserError(f"{path}: was written by a newer Foreshock; upgrade this one")
            if version < VERSION:
                self._db.executescript(_SCHEMA)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216; PRAGMA fullfsync = ON;"
            )
        except (sqlite3.Error, OSError) as error:
            raise UserError(
                f"{path}: the log cannot be opened: {error}. Check the disk and the permissions; "
                "if the file is damaged, move it away, which keeps history"
            ) from None

    def close(self) -> None:
        self._db.close()

    def append(self, records: Sequence[Record], expendable: bool) -> None:
        keys = {record.key for record in records}
        if codec.REFUSED_KEY in keys and not self.room().takes_refused_events:
            raise LogFullError("the log and its reserve are full, because the analysis is behind")
        if keys & {codec.EVENTS_KEY, codec.REJECTS_KEY} and not (room := self.room()).takes_events:
            limit = "log_max_mb" if room.limit_bytes == self._max_bytes else "its disk is nearly full"
            raise LogFullError(f"the log is full ({limit}), because history or the analysis is behind")
        with self._transaction(synced=not expendable):
            self._insert(records)

    def claim(self, name: str) -> int:
        with self._transaction(synced=False):
            self._db.execute(
                "INSERT INTO claims VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET epoch = epoch + 1", [name]
            )
            return self._one("SELECT epoch FROM claims WHERE name = ?", name)

    def commit(self, name: str, epoch: int, records: Sequence[Record], keep_events_from: int | None) -> None:
        if any(map(_is_bulk, records)) and not self.room().takes_windows:
            _DROPPED.inc(sum(map(_is_bulk, records)))
            records = [record for record in records if not _is_bulk(record)]
        with self._transaction(synced=True):
            if self._one("SELECT epoch FROM claims WHERE name = ?", name) != epoch:
                raise FencedError("another worker has taken over")
            self._insert(records)
            if keep_events_from is not None:
                self._set_position(LogTopic.EVENTS, name, keep_events_from)

    def read(self, topic: LogTopic, start: int) -> list[Entry]:
        entries, size = [], 0
        query = "SELECT 0, offset, written_s, key, value FROM entries WHERE topic = ? AND offset >= ? ORDER BY offset"
        with closing(self._db.execute(query, (topic, start))) as rows:
            for entry in map(Entry._make, rows):
                entries.append(entry)
                if (size := size + len(entry.value or b"")) >= READ_MAX_BYTES:
                    break
        return entries

    def end(self, topic: LogTopic) -> int:
        return self._one("SELECT max(offset) + 1 FROM entries WHERE topic = ?", topic)

    def position(self, topic: LogTopic, name: str) -> int:
        return self._one("SELECT offset FROM positions WHERE topic = ? AND name = ?", topic, name)

    def save_position(self, topic: LogTopic, name: str, offset: int) -> None:
        with self._transaction(synced=False):
            self._set_position(topic, name, offset)

    def room(self) -> Room:
        page_bytes, pages = self._one("PRAGMA page_size"), self._one("PRAGMA page_count")
        used_bytes = (pages - self._one("PRAGMA freelist_count")) * page_bytes
        return Room.of(used_bytes, self._max_bytes, pages * page_bytes + shutil.disk_usage(self._folder).free)

    def trim(self) -> bool:
        """Delete one batch of entries that are no longer needed, and return whether there may be more.

        A topic's last entry stays, so that its end never moves back.
        """
        if (room := self.room()).used_bytes < min(TRIM_ABOVE_BYTES, room.limit_bytes / 4):
            return False
        oldest = "SELECT offset FROM entries WHERE topic = ? AND offset < ? ORDER BY offset LIMIT ?"
        delete = f"DELETE FROM entries WHERE offset IN ({oldest}) AND written_s < ?"
        deleted = 0
        with self._transaction(synced=False):
            for topic in (LogTopic.EVENTS, LogTopic.RESULTS):
                passed = self._one("SELECT min(offset) FROM positions WHERE topic = ?", topic)
                bounds = topic, min(passed, self.end(topic) - 1), _TRIM_STEP_ENTRIES, float("inf")
                deleted += self._db.execute(delete, bounds).rowcount
            bounds = LogTopic.ALERTS, self.end(LogTopic.ALERTS) - 1, _TRIM_STEP_ENTRIES, time.time() - RETENTION_S
            deleted += self._db.execute(delete, bounds).rowcount
            swept_to = self._sweep()
        has_swept, self._swept_to = swept_to > self._swept_to, swept_to
        if self._one("PRAGMA freelist_count") > self._one("PRAGMA page_count") * 0.75:
            self._db.executescript("PRAGMA incremental_vacuum(4096)")  # shrink the file once a backlog has gone
        return deleted > 0 or has_swept

    def _sweep(self) -> int:
        """Delete one batch of the entries that only the analysis reads, even from amid history's backlog."""
        analysed = min(self.position(LogTopic.EVENTS, "watch.0"), self.end(LogTopic.EVENTS) - 1)
        query = "SELECT offset, key FROM entries WHERE topic = ? AND offset >= ? AND offset < ? ORDER BY offset LIMIT ?"
        rows = self._db.execute(query, (LogTopic.EVENTS, self._swept_to, analysed, _TRIM_STEP_ENTRIES)).fetchall()
        unneeded = [(offset,) for offset, key in rows if key in codec.UNRECORDED_KEYS]
        self._db.executemany("DELETE FROM entries WHERE offset = ?", unneeded)
        return int(rows[-1][0]) + 1 if rows else self._swept_to

    def _insert(self, records: Sequence[Record]) -> None:
        now_s = time.time()
        for topic, _, key, value in records:
            added = self._db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?)", (topic, key, now_s, value))
            if topic.is_compacted:
                replaced = "SELECT offset FROM newest WHERE topic = ? AND key = ?"
                self._db.execute(f"DELETE FROM entries WHERE offset = ({replaced})", (topic, key))
                self._db.execute("REPLACE INTO newest VALUES (?, ?, ?)", (topic, key, added.lastrowid))

    def _set_position(self, topic: LogTopic, name: str, offset: int) -> None:
        self._db.execute("REPLACE INTO positions VALUES (?, ?, ?)", (topic, name, offset))

    def _one(self, query: str, *values: object) -> int:
        row = self._db.execute(query, values).fetchone()
        return int(row[0] or 0) if row else 0

    @contextmanager
    def _transaction(self, *, synced: bool) -> Iterator[None]:
        """An unsynced transaction survives a crash, but survives a power cut only once a synced one has followed it."""
        self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield


def _is_bulk(record: Record) -> bool:
    return record.topic == LogTopic.RESULTS and record.key in codec.BULK_RESULT_KEYS
