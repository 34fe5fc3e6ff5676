"""Every release's data directory still opens. `data_dirs/make.py` adds one."""

import json
import tarfile
from pathlib import Path

import pytest

from foreshock.schemas.config.loading import config_from
from foreshock.service.running import running

ARCHIVES = sorted((Path(__file__).parent / "data_dirs").glob("*.tar.xz"))


def test_there_is_an_archive():
    assert ARCHIVES


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
async def test_history_and_the_open_incident_carry_over(tmp_path, archive, pager):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    receiver = pager.settings | {"name": "pager"}
    config = config_from({"data_dir": tmp_path / "data", "listen": "127.0.0.1:0", "receivers": [receiver]})

    async with running(config, ticking=False) as service:
        await service.settle()

        statuses, rows = service.backend.status_cache.all(), service.backend.history.rows
        assert [alert.id for status in statuses for alert in status.alerts if alert.page] == expected["pages"]
        assert all(status.time > expected["last_s"] - 15 and status.policy.level > 0 for status in statuses)
        assert rows("SELECT count() AS n FROM requests") == [{"n": expected["requests"]}]
        assert rows("SELECT author FROM audit") == [{"author": "ada"}]
        (counted,) = rows("SELECT sum(requests) AS n, toUnixTimestamp(max(time)) + 10 AS until FROM windows")
        assert rows(f"SELECT count() AS n FROM requests WHERE time < {counted['until']}") == [{"n": counted["n"]}]

    assert {page["dedup_key"] for page in pager.pages} <= set(expected["pages"])
