"""What SQLite and Kafka must both do, bare and through the journal."""

import asyncio
import os

import pytest

from foreshock.errors import UnavailableError
from foreshock.log import codec
from foreshock.log.base import READ_MAX_BYTES, VALUE_MAX_BYTES, FencedError, LogTopic, Record
from foreshock.log.journal import Journal
from foreshock.schemas.alerts import Alert
from foreshock.schemas.columns import Batch, table_from_columns
from foreshock.schemas.controls import Silence, Tick
from foreshock.schemas.events import Reject
from tests.support.logs import entries_of, read_to_end


def records(topic, *values, key="k"):
    return [Record(topic, 0, key, value) for value in values]


def values(entries):
    return [entry.value for entry in entries]


async def test_entries_come_back_in_order_after_reopening(config):
    async with Journal.open(config) as first:
        await first.log.append(records(LogTopic.EVENTS, b"a", b"b"))
        await first.log.append(records(LogTopic.RESULTS, b"elsewhere"))
        await first.log.append(records(LogTopic.EVENTS, b"c"), expendable=True)
    async with Journal.open(config) as second:
        entries = await entries_of(second.log, LogTopic.EVENTS)
        async with second.log.tail(LogTopic.EVENTS, {0: entries[0].offset + 1}) as reader:
            rest = await read_to_end(second.log, LogTopic.EVENTS, reader)

    assert values(entries) == [b"a", b"b", b"c"]
    assert rest == entries[1:]


async def test_a_waiting_reader_gets_what_is_written(log):
    async with log.tail(LogTopic.EVENTS, {0: 0}) as reader:
        assert await reader.read(0.05) == []
        reading = asyncio.create_task(reader.read(600))
        await log.append(records(LogTopic.EVENTS, b"news"))

        assert values(await reading) == [b"news"]


async def test_the_largest_values_fit_and_a_read_stays_bounded(log):
    large = [os.urandom(VALUE_MAX_BYTES) for _ in range(8)]
    await log.append(records(LogTopic.EVENTS, *large))

    async with log.tail(LogTopic.EVENTS, {0: 0}) as reader:
        first = await reader.read(60)
        rest = await read_to_end(log, LogTopic.EVENTS, reader)

    assert sum(map(len, values(first))) <= READ_MAX_BYTES + VALUE_MAX_BYTES
    assert values(first + rest) == large


async def test_each_named_reader_resumes_where_it_committed(log):
    await log.append(records(LogTopic.EVENTS, b"done", b"only read"))
    async with log.follow(LogTopic.EVENTS, "one") as reader:
        done, _ = await read_to_end(log, LogTopic.EVENTS, reader)
        await reader.commit({0: done.offset + 1})

    async with log.follow(LogTopic.EVENTS, "one") as again, log.follow(LogTopic.EVENTS, "other") as other:
        assert values(await read_to_end(log, LogTopic.EVENTS, again)) == [b"only read"]
        assert values(await read_to_end(log, LogTopic.EVENTS, other)) == [b"done", b"only read"]


async def test_a_compacted_topic_gives_the_latest_of_each_key(log):
    async with log.claim("writer") as claim:
        await claim.commit(
            records(LogTopic.CHECKPOINTS, b"1", key="kept") + records(LogTopic.CHECKPOINTS, b"1", key="gone")
        )
        await claim.commit(
            records(LogTopic.CHECKPOINTS, b"2", key="kept") + records(LogTopic.CHECKPOINTS, None, key="gone")
        )

    assert await log.latest(LogTopic.CHECKPOINTS, 0) == {"kept": b"2"}


async def test_a_new_claim_fences_the_old_one_and_no_other(log):
    async with log.claim("contested") as old, log.claim("bystander") as bystander:
        await old.commit(records(LogTopic.ALERTS, b"before"))
        async with log.claim("contested") as new:
            with pytest.raises(FencedError):
                await old.commit(records(LogTopic.ALERTS, b"stale") + records(LogTopic.CHECKPOINTS, b"stale"))
            with pytest.raises(UnavailableError):
                await old.commit(records(LogTopic.ALERTS, b"still stale"))
            await new.commit(records(LogTopic.ALERTS, b"after"))
            await bystander.commit(records(LogTopic.ALERTS, b"unharmed"))

    assert values(await entries_of(log, LogTopic.ALERTS)) == [b"before", b"after", b"unharmed"]
    assert await log.latest(LogTopic.CHECKPOINTS, 0) == {}


async def test_being_fenced_in_the_middle_of_a_long_commit_is_told_the_same_way(log):
    async with log.claim("contested") as old, log.claim("contested"):
        with pytest.raises(FencedError):
            await old.commit([Record(topic, 0, "k", bytes(VALUE_MAX_BYTES)) for topic in [*LogTopic, *LogTopic]])

    assert await entries_of(log, LogTopic.ALERTS) == []


async def test_a_commit_that_fails_half_way_leaves_nothing(log):
    async with log.claim("writer") as claim:
        with pytest.raises(Exception, match=r"dict|bytes"):
            await claim.commit(records(LogTopic.ALERTS, b"first half") + records(LogTopic.RESULTS, {"not": "bytes"}))
    async with log.claim("writer") as claim:
        await claim.commit(records(LogTopic.ALERTS, b"whole"))

    assert values(await entries_of(log, LogTopic.ALERTS)) == [b"whole"]


async def test_a_sole_member_gets_every_partition_and_again_when_it_asks(log):
    async with log.join("workers") as membership:
        assert await membership.next_assignment() == set(range(log.partitions))
        membership.rejoin()
        assert await membership.next_assignment() == set(range(log.partitions))


async def test_batches_sent_at_once_share_entries_and_keep_each_pool_in_its_partition(journal):
    pools = [f"pool-{number}" for number in range(10)]
    tables = [table_from_columns({"time": [float(n)] * 10, "pool": pools}, f"body {n}") for n in range(50)]
    reject = Reject(id="r", time=1, source="native", position=1, reason="no time")

    await asyncio.gather(*(journal.append(Batch(table)) for table in tables), journal.append(Batch(rejects=[reject])))

    entries = await entries_of(journal.log, LogTopic.EVENTS)
    pieces = [(e.partition, codec.decode_events(e.value)) for e in entries if e.key == codec.EVENTS_KEY]
    assert len(pieces) == journal.log.partitions
    for partition, piece in pieces:
        here = [row for table in tables for row in table.to_pylist() if journal.partition_of(row["pool"]) == partition]
        assert codec.join_events([piece]).to_pylist() == here
    assert [codec.REJECTS.decode(e.value) for e in entries if e.key == codec.REJECTS_KEY] == [[reject]]


async def test_a_control_goes_to_its_pool_and_a_tick_to_all(journal):
    silence, tick = Silence(time=1.5, id="s", pool="main", author="ada", expires=9), Tick(time=2.000123)

    await journal.control(silence)
    await journal.control(tick)

    read = [(e.partition, codec.CONTROLS.decode(e.value)) for e in await entries_of(journal.log, LogTopic.EVENTS)]
    assert [partition for partition, control in read if control == silence] == [journal.partition_of("main")]
    assert {partition for partition, control in read if control == tick} == set(range(journal.log.partitions))


async def test_a_feed_saves_its_state_with_its_place_and_has_one_owner(journal):
    async def publish(name):
        fields = {"time": 1, "started": 1, "pool": "p", "kind": "test", "tier": "notice", "summary": ""}
        alert = Alert(id=name, state="firing", page=False, **fields)
        await journal.log.append(records(LogTopic.ALERTS, codec.ALERTS.encode(alert)))

    await publish("first")
    async with journal.alert_reader("pager") as feed:
        assert (feed.state, [alert.id for alert in await feed.read(0)]) == (None, ["first"])
        await feed.save(b"sent first")
        await publish("second")
        assert [alert.id for alert in await feed.read(60)] == ["second"]

        async with journal.alert_reader("pager") as successor:
            assert (successor.state, [alert.id for alert in await successor.read(0)]) == (b"sent first", ["second"])
            with pytest.raises(UnavailableError):
                await feed.save(b"too late")
    assert await journal.alert_reader_state("pager") == b"sent first"
