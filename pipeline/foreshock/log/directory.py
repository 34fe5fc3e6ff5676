"""One service owns a data directory. Its lock file tells other commands how to reach that service."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from foreshock.errors import UserError

_LOCK_FILE = "service.lock"
_LOCK_TIMEOUT_S = 1.0


class Owner(NamedTuple):
    pid: int
    url: str
    token: str
    """An admin token. Anyone who can read the lock file could edit the log anyway."""


@contextmanager
def lock_data_dir(data_dir: Path, owner: Owner) -> Iterator[None]:
    """Lock the directory. The kernel releases the lock if the process dies."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        lock_file = os.fdopen(os.open(data_dir / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600), "r+")
    except OSError as error:
        raise UserError(f"{data_dir}: cannot be the data directory: {error.strerror}; set --data-dir") from None
    with lock_file:
        deadline = time.monotonic() + _LOCK_TIMEOUT_S  # `owner_of` in another process holds the lock for an instant
        while not _try_lock(lock_file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise in_use_error(data_dir, _read(lock_file))
            time.sleep(0.05)
        try:
            content = json.dumps(owner._asdict()).encode()
            os.truncate(
                lock_file.fileno(), os.pwrite(lock_file.fileno(), content, 0)
            )  # in place, which needs no free space
        except OSError as error:
            raise UserError(f"{data_dir}: cannot be written: {error.strerror}") from None
        yield


def in_use_error(data_dir: Path, owner: Owner) -> UserError:
    return UserError(
        f"{data_dir} is in use by another Foreshock (process {owner.pid}, {owner.url}); "
        "stop that one, or give this one its own --data-dir"
    )


def owner_of(data_dir: Path) -> Owner | None:
    try:
        with (data_dir / _LOCK_FILE).open() as lock_file:
            return None if _try_lock(lock_file, fcntl.LOCK_SH) else _read(lock_file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        raise UserError(f"{data_dir} belongs to another user; set FORESHOCK_URL to reach the service") from None


def _try_lock(lock_file: TextIO, mode: int) -> bool:
    try:
        fcntl.flock(lock_file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(lock_file: TextIO) -> Owner:
    try:
        return Owner(**json.load(lock_file))
    except ValueError:
        raise UserError("another Foreshock is just starting in this data directory; try again") from None
