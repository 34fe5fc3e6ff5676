"""Freezes today's layout of saved state: a description of it, and a snapshot that every later release must restore.

Run it once after adding a step to `alerting/saved/migrations.py`:

    .venv/bin/python -m tests.saved.freeze
"""

import dataclasses
import re
import sys
from pathlib import Path

import msgspec
import numpy as np

from foreshock.alerting.pool_watch import PoolWatch
from foreshock.alerting.saved.essentials import Essentials
from foreshock.alerting.saved.layout import fields_under
from foreshock.alerting.saved.migrations import LAYOUT
from foreshock.alerting.snapshot import PartitionState
from tests.saved.incident import watcher_in_mid_incident

FOLDER = Path(__file__).parent / "layouts"


def layout_text():
    """Each saved field with its type and columns. Modules are left out, since moving a class changes nothing saved."""
    classes = fields_under(PoolWatch | Essentials | PartitionState)
    lines = (f"{kind.__name__}.{name}: {hint}" for kind, fields in classes.items() for name, hint in fields.items())
    shapes = (
        f"{kind.__name__}.{field.name} has the shape {array.shape}"
        for kind in filter(dataclasses.is_dataclass, classes)
        for field in dataclasses.fields(kind)
        if callable(field.default_factory) and isinstance(array := field.default_factory(), np.ndarray)
    )
    return "".join(sorted(f"{line}\n" for line in (*map(_plain, lines), *shapes)))


def _plain(line):
    """The same on every version of Python and NumPy."""
    line = re.sub(r"<class '([\w.]+)'>", r"\1", line)
    field, hint = line.split(": ", 1)
    hint = re.sub(
        r"numpy\.ndarray\[tuple\[[^\]]*\], numpy\.dtype\[numpy\.(\w+)\]\]|NDArray\[numpy\.(\w+)\]", r"\1\2", hint
    )
    words = re.findall(r"'[^']*'|\w+(?![\w.])", hint)
    return f"{field}: {' '.join(word for word in words if word not in ('Optional', 'Union', 'None', 'NoneType'))}"


if __name__ == "__main__":
    if (FOLDER / f"{LAYOUT}.txt").exists():
        sys.exit(f"Layout {LAYOUT} is frozen already. Add a step to alerting/saved/migrations.py first.")
    (FOLDER / f"{LAYOUT}.txt").write_text(layout_text())
    (FOLDER / f"{LAYOUT}.snapshot").write_bytes(msgspec.msgpack.encode(watcher_in_mid_incident().snapshot()))
