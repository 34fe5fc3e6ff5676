from hypothesis import given
from hypothesis import strategies as st

from foreshock.analysis.windows.clock import AMENDABLE_WINDOWS, GRACE_S
from foreshock.log import deduplicator as module
from foreshock.log.deduplicator import Deduplicator
from foreshock.schemas.columns import table_from_columns
from foreshock.schemas.windows import WINDOW_S


def table(*names):
    """Each name is `pool/id`."""
    pools, ids = zip(*(name.split("/") for name in names), strict=True)
    return table_from_columns({"time": [1.0] * len(names), "pool": list(pools), "id": list(ids)}, "body")


def kept(deduplicator, received_s, *names, offset=0):
    if deduplicator.is_due(received_s):
        deduplicator.begin(received_s, offset)
    deduplicator.count(len(names))
    return [f"{row['pool']}/{row['id']}" for row in deduplicator.drop(table(*names)).to_pylist()]


def test_the_first_of_each_pool_and_key_is_kept_in_its_place():
    deduplicator = Deduplicator([])

    assert kept(deduplicator, 0, "a/2", "b/2", "a/1", "a/2") == ["a/2", "b/2", "a/1"]
    assert kept(deduplicator, 1, "a/3", "a/1", "b/1") == ["a/3", "b/1"]


def test_a_key_is_remembered_until_its_event_would_be_late():
    assert module.KEPT_S >= (AMENDABLE_WINDOWS + 1) * WINDOW_S + GRACE_S
    deduplicator = Deduplicator([])
    kept(deduplicator, 59.9, "a/1", "a/2")

    assert kept(deduplicator, 199.9, "a/1") == []
    deduplicator.expire(200)
    assert kept(deduplicator, 200, "a/2") == ["a/2"]


def test_memory_stays_bounded_after_a_time_far_ahead(monkeypatch):
    monkeypatch.setattr(module, "GENERATION_MAX_EVENTS", 2)
    deduplicator = Deduplicator([])
    kept(deduplicator, 4e9, "a/future")
    for number in range(10):
        kept(deduplicator, 0, f"a/{number}")

    assert [mark.minute for mark in deduplicator.marks] == [0] * module.GENERATIONS


ENTRIES = st.lists(st.tuples(st.integers(0, 400), st.lists(st.sampled_from("abcdefgh"), min_size=1)), max_size=12)


@given(ENTRIES, ENTRIES)
def test_reading_the_log_again_from_the_marks_gives_the_same_memory(before, after):
    original = Deduplicator([])
    log = [(received_s, [f"p/{letter}" for letter in letters]) for received_s, letters in before + after]
    for offset, (received_s, names) in enumerate(log[: len(before)]):
        kept(original, received_s, *names, offset=offset)

    rebuilt = Deduplicator(original.marks)
    for offset in range(original.marks[0].offset if before else 0, len(before)):
        rebuilt.relearn(table(*log[offset][1]), offset)

    for received_s, names in log[len(before) :]:
        assert kept(rebuilt, received_s, *names) == kept(original, received_s, *names)
