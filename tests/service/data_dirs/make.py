"""Freezes a data directory of this release, which every later release must open.

Run it once for each release, and never replace an archive that has been released:

    .venv/bin/python -m tests.service.data_dirs.make

The directory is left in mid-incident, with a checkpoint, a receiver's state, and entries that nobody has read yet.
"""

import asyncio
import json
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from foreshock.log.journal import Journal
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Silence
from foreshock.service.running import running
from tests.support.faults import OVERLOADED, append, incident
from tests.support.receivers import PagerDuty

UNREAD_SLICES = 3


async def fill(data_dir, pager):
    """Returns what a later release should find."""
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, PagerDuty() as stand_in:
        folder = Path(scratch)
        (folder / "expected.json").write_text(json.dumps(asyncio.run(fill(folder / "data", stand_in))))
        (folder / "data" / "service.lock").unlink()
        with tarfile.open(Path(__file__).with_name(f"{version('foreshock')}.tar.xz"), "w:xz") as archive:
            for name in ("data", "expected.json"):
                archive.add(folder / name, name)
