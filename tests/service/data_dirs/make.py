"""Freezes data directories of a release, which every later release must open.

Run it once for each release. An archive that exists is left alone, and one that has been released is never replaced.

    .venv/bin/python -m tests.service.data_dirs.make                     # this checkout: stopped, and killed
    .venv/bin/python -m tests.service.data_dirs.make VENV/bin/foreshock  # any installed release: killed

Each archive holds `data`, and in `expected.json` what a later release should find there.
"""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from foreshock.log.journal import Journal
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Silence
from foreshock.service.running import running
from tests.service.data_dirs.killed import fill_and_kill
from tests.support.faults import OVERLOADED, append, incident
from tests.support.machine import FORESHOCK
from tests.support.receivers import PagerDuty

UNREAD_SLICES = 3


async def fill_and_stop(data_dir, pager):
    """In mid-incident, with a checkpoint, a receiver's state, and entries that nobody has read yet."""
    receiver = pager.settings | {"name": "pager"}
    config = config_from({"data_dir": data_dir, "listen": "127.0.0.1:0", "receivers": [receiver]})
    slices = incident()[: OVERLOADED + UNREAD_SLICES]
    async with running(config, ticking=False) as service:
        await append(service.backend.journal, slices[:OVERLOADED])
        await service.settle()
        pages = [alert.id for status in service.backend.status_cache.all() for alert in status.alerts if alert.page]
        while len(pager.open) < len(pages):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    async with Journal.open(config) as journal:
        await append(journal, slices[OVERLOADED - 1 :])  # the first is a repeat
        await journal.control(Silence(time=time.time(), id="s", pool="chat", author="ada", expires=time.time()))
    requests = [event for events in slices for event in events if event["type"] == "request"]
    return {"requests": len(requests), "last_s": requests[-1]["time"], "pages": pages}


def freeze(name, fill):
    target = Path(__file__).with_name(f"{name}.tar.xz")
    if target.exists():
        return
    with tempfile.TemporaryDirectory() as scratch, PagerDuty() as pager:
        folder = Path(scratch)
        (folder / "expected.json").write_text(json.dumps(fill(folder, pager)))
        (folder / "data" / "service.lock").unlink()  # it holds a token
        _drop_merged_parts(folder / "data" / "history")
        with tarfile.open(folder / target.name, "w:xz") as archive:
            for member in ("data", "expected.json"):
                archive.add(folder / member, member, filter=_without_owner)
        shutil.move(folder / target.name, target)  # only once it is whole, since it is never replaced


def _drop_merged_parts(history):
    """ClickHouse deletes the parts that a merge has replaced, but only minutes later, and they are most of the size."""
    names = ((path, re.fullmatch(r"(\w+?)_(\d+)_(\d+)_(\d+)", path.name)) for path in history.glob("store/*/*/*"))
    parts = {path: ((path.parent, name[1]), *map(int, name.groups()[1:])) for path, name in names if name}
    for path, (partition, first, last, level) in parts.items():
        if any(p == partition and a <= first and last <= b and level < n for p, a, b, n in parts.values()):
            shutil.rmtree(path)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(program=FORESHOCK):
    release = subprocess.check_output([program, "--version"], text=True).split()[-1]
    if program == FORESHOCK:
        freeze(release, lambda folder, pager: asyncio.run(fill_and_stop(folder / "data", pager)))
    freeze(f"{release}-killed", lambda folder, pager: fill_and_kill(folder, pager, program))


if __name__ == "__main__":
    main(*sys.argv[1:])
