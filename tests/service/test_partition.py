"""Recovery, with crashes placed by Hypothesis and no I/O."""

import functools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foreshock.agents.partition import Partition
from foreshock.alerting.watcher import CROWD
from foreshock.log import codec
from foreshock.log.base import Entry, LogTopic
from foreshock.schemas.columns import table_of
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Configure, Tick
from foreshock.schemas.events import parse_event
from foreshock.schemas.outcome import Outcome
from foreshock.simulator.simulation import START_S
from tests.support.faults import OVERLOADED, SLICE_S, alike, by_pool, incident

FIRST = config_from({}).for_watch()
LATER = config_from({"pool_defaults": {"ttft_p95_ms": 500}}).for_watch()


@functools.cache
def log():
    """Each slice twice, the second time over a minute later, with ticks and a change of settings."""
    slices, written = incident(START_S)[20:OVERLOADED], []
    for number, events in enumerate(slices):
        now_s = events[-1]["time"] + 1
        for body in (events, *slices[max(0, number - 7) : max(0, number - 6)]):
            table = table_of(list(map(parse_event, body)), "body", now_s)
            written.append((now_s, codec.EVENTS_KEY, codec.encode_events(table)))
        written.append((now_s, codec.TICK_KEY, codec.CONTROLS.encode(Tick(time=now_s + SLICE_S / 2))))
        if number == 8:
            written.append((now_s, codec.CONTROL_KEY, codec.CONTROLS.encode(Configure(time=now_s, config=LATER))))
    return [Entry(0, 2 * place, *each) for place, each in enumerate(written)]  # offsets may have gaps


def committed(entries, steps, *, hurries=False):
    """All the records committed, and those of them that went ahead of their step.

    Each step reads some entries, and then commits, commits with a checkpoint, or crashes before it can.
    """
    partition = Partition.recover(0, {}, FIRST)
    written, ahead = partition.publish(Outcome(), checkpoint=True), []

    def send_early(records):
        written.extend(records)
        ahead.extend(records)

    for size, ending in [*steps, (len(entries), "commit")]:
        unread = [entry for entry in entries if entry.offset >= partition.offset]
        outcome = partition.analyse(unread[:size], send_early if hurries else None)
        records = partition.publish(outcome, checkpoint=ending == "checkpoint")
        if ending == "crash":
            saved = {record.key: record.value for record in written if record.topic == LogTopic.CHECKPOINTS}
            partition = Partition.recover(0, saved, LATER)
        else:
            written.extend(records)
    return written, ahead


def play(steps):
    published = Outcome()
    for record in committed(log(), steps)[0]:
        if record.topic == LogTopic.RESULTS:
            published.extend(codec.OUTCOMES.decode(record.value))
    return [
        by_pool(part) for part in (published.windows, published.statuses, published.alerts, published.ladder_changes)
    ]


@functools.cache
def uninterrupted():
    return play([])


def test_repeats_are_not_counted():
    windows, _, alerts, _ = uninterrupted()
    counted = {window.time: window.requests for window in windows["chat"]}
    sent = [e for s in incident(START_S)[20:OVERLOADED] for e in s if (e["type"], e["pool"]) == ("request", "chat")]

    assert sum(counted.values()) == sum(event["time"] < max(counted) + SLICE_S for event in sent)
    assert alerts["chat"]


@settings(max_examples=12, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 20), st.sampled_from(["commit", "checkpoint", "crash"])), min_size=6, max_size=14)
)
def test_neither_batches_nor_crashes_change_what_is_published(steps):
    assert alike(play(steps), uninterrupted())


@functools.cache
def crowded_log():
    """Calm pools, and two after them in every body that are overloaded one after the other."""
    pools, written = [f"pool-{number}" for number in range(CROWD + 2)], []
    for now_s in range(START_S, START_S + 150, 5):
        overloaded = pools[CROWD : CROWD + (now_s - START_S) // 40]
        samples = [
            {"type": "engine", "time": now_s, "pool": pool, "waiting": 300 * (pool in overloaded), "running": now_s % 9}
            for pool in pools
        ]
        table = table_of(list(map(parse_event, samples)), "body", now_s)
        written.append((now_s, codec.EVENTS_KEY, codec.encode_events(table)))
        written.append((now_s, codec.TICK_KEY, codec.CONTROLS.encode(Tick(time=now_s))))
    return [Entry(0, place, *each) for place, each in enumerate(written)]


def sent_in_a_crowd(steps, *, hurries=True):
    """The alerts topic, and how many changes went ahead. A crash falls between those and the main commit."""
    sent, ahead = (
        [codec.ALERTS.decode(record.value) for record in records if record.topic == LogTopic.ALERTS]
        for records in committed(crowded_log(), steps, hurries=hurries)
    )
    return by_pool(sent), len(ahead)


def test_in_a_crowd_every_alert_of_a_strained_pool_leaves_before_the_calm_pools_are_stepped():
    sent, ahead = sent_in_a_crowd([(1, "commit")] * len(crowded_log()))

    assert sent.keys() == {f"pool-{CROWD}", f"pool-{CROWD + 1}"}
    assert ahead == sum(map(len, sent.values()))


@pytest.mark.slow
@settings(max_examples=8, deadline=None)
@example([(45, "crash"), (25, "checkpoint"), (5, "crash"), (5, "commit")])
@given(st.lists(st.tuples(st.integers(1, 40), st.sampled_from(["commit", "checkpoint", "crash"])), max_size=6))
def test_alerts_that_left_early_are_sent_once_and_in_order_whatever_crashes(steps):
    assert alike(sent_in_a_crowd(steps)[0], sent_in_a_crowd([], hurries=False)[0])
