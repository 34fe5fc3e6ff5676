"""kill -9 at seeded random moments: while starting, recovering, analysing, recording and paging."""

import random
import time
from contextlib import ExitStack

import pytest

from foreshock.ingest.native import decode_lines
from foreshock.log.journal import Journal
from foreshock.schemas.config.loading import config_from
from tests.support.faults import SLICES, Sender, audit
from tests.support.forked import ForkedService
from tests.support.machine import wait_for
from tests.support.service import Service

pytestmark = pytest.mark.slow

KILLS = 20
OFTEN = {"checkpoint_s": 0.5}  # so that most recoveries start from a checkpoint with part of the incident in it


def test_twenty_kills_of_the_embedded_service_lose_and_double_nothing(tmp_path, pager):
    chance = random.Random(1)
    with ForkedService(tmp_path, OFTEN | {"receivers": [pager.settings]}) as service, Sender([service]) as sender:
        for kill in range(1, KILLS + 1):
            sender.allow(kill * SLICES // KILLS)
            time.sleep(chance.uniform(0, 0.9))
            service.kill()
            service.start(wait=kill % 5 != 1)  # otherwise the next kill finds it starting
        sender.send()

        audit(service, sender, pager)

    assert "Traceback" not in service.output


async def test_sql_after_a_kill_shows_what_was_acknowledged_and_leaves_retention_alone(tmp_path):
    service = Service(tmp_path, {"retention": {"raw_days": 1}})
    lines = f'{{"time": {time.time() - 10 * 86_400}}}\n'.encode() * 50
    async with Journal.open(config_from({"data_dir": service.data_dir})) as journal:  # in the log, and nowhere else
        await journal.append(decode_lines(lines, "body"))
    query = "SELECT count(), (SELECT countIf(engine_full LIKE '% TTL %') FROM system.tables) FROM requests"

    answers = [service.command("sql", query, "--format", "csv") for _ in range(2)]

    assert [answer.stdout.splitlines()[1:] for answer in answers] == [["50,0"]] * 2, answers


def test_twenty_kills_of_workers_on_kafka_lose_and_double_nothing(tmp_path, kafka, clickhouse, pager):
    chance = random.Random(2)
    cluster = {"kafka": kafka.settings(session_timeout_s=2), "clickhouse": clickhouse.settings}
    workers = [ForkedService(tmp_path / name, OFTEN | cluster | {"receivers": [pager.settings]}) for name in "ab"]
    with ExitStack() as stack, Sender(workers) as sender:
        for worker in workers:  # together, so that both create the topics and migrate history
            stack.callback(worker.kill)
            worker.start(wait=False)
        for kills in range(2, KILLS + 1, 2):
            wait_for(lambda: all(each.is_ready() for each in workers), "both workers")
            sender.allow(kills * SLICES // KILLS)
            for worker in chance.sample(workers, 2):
                time.sleep(chance.uniform(0, 0.7))
                worker.kill()
                worker.start(wait=False)
        sender.send()
        wait_for(workers[0].is_ready, "a worker")

        audit(workers[0], sender, pager)

    assert all("Traceback" not in worker.output and not worker.data_dir.exists() for worker in workers)
