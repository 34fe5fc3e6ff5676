"""Turns entries of the log into rows of history. It needs no running service, so a command can use it too."""

from collections.abc import Sequence
from contextlib import closing

from foreshock.history.store import History
from foreshock.log import codec
from foreshock.log.base import Entry, LogTopic
from foreshock.log.sqlite_file import LOG_FILE, LogFile
from foreshock.schemas.columns import Batch
from foreshock.schemas.config.root import Config
from foreshock.schemas.controls import PoolControl

READER = "record"


def store(history: History, topic: LogTopic, entries: Sequence[Entry]) -> int:
    """Write entries of the events or the results, and count the events among them."""
    if topic == LogTopic.RESULTS:
        history.write_outcomes(codec.OUTCOMES.readable(entry.value for entry in entries))
        return 0

    def values(key: str) -> list[bytes | None]:
        return [entry.value for entry in entries if entry.key == key]

    events = codec.join_events([codec.decode_events(value) for value in values(codec.EVENTS_KEY)])
    rejects = [reject for each in codec.REJECTS.readable(values(codec.REJECTS_KEY)) for reject in each]
    controls = codec.CONTROLS.readable(values(codec.CONTROL_KEY))
    history.write_batch(Batch(events, rejects))
    history.write_controls([control for control in controls if isinstance(control, PoolControl)])
    return len(events)


def store_leftovers(history: History, config: Config) -> None:
    """Write what a killed service had acknowledged but not yet recorded.

    The recorder's position is not moved, since the service may be configured with another history that still needs
    these entries.
    """
    if not (path := config.data_dir / LOG_FILE).exists():
        return
    with closing(LogFile(path, config.log_max_mb * 2**20)) as log:
        for topic in (LogTopic.EVENTS, LogTopic.RESULTS):
            start = log.position(topic, READER)
            while read := log.read(topic, start):
                start = read[-1].offset + 1
                if entries := [entry for entry in read if entry.key not in codec.UNRECORDED_KEYS]:
                    store(history, topic, entries)
