"""Ownership of the embedded history's directory, which one process holds at a time."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from foreshock.errors import UserError


class InUseError(UserError):
    """Another process holds the directory."""


@contextmanager
def own_directory(data_dir: Path) -> Iterator[Path]:
    """Lock the history in `data_dir` and give its path. The lock goes with the process, however that ends."""
    with ExitStack() as held:
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            lock = os.open(data_dir / "history.lock", os.O_RDWR | os.O_CREAT, 0o644)
            held.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(lock, b"%-10d" % os.getpid(), 0)  # overwritten in place, which works on a full disk
            held.enter_context(_scratch(data_dir / "history.tmp"))
        except BlockingIOError:
            holder = os.pread(lock, 10, 0).decode(errors="replace").strip() or "unknown"
            raise InUseError(
                f"{data_dir} is in use by another Foreshock process (pid {holder}); "
                "wait for it, stop it, or choose another --data-dir"
            ) from None
        except OSError as error:
            raise UserError(
                f"{data_dir}: cannot be the data directory: {error.strerror}; choose another with --data-dir"
            ) from None
        yield data_dir / "history"


@contextmanager
def _scratch(path: Path) -> Iterator[None]:
    """The driver passes each insert through a temporary file. Put those in `path`, and delete a killed run's."""
    path.mkdir(exist_ok=True)
    for left in path.glob("tmp*.*"):
        left.unlink()
    before, tempfile.tempdir = tempfile.tempdir, str(path.resolve())
    try:
        yield
    finally:
        tempfile.tempdir = before
