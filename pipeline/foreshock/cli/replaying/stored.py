"""Replays a stored time range, and compares its alerts with those in history. Nothing is written."""

from collections.abc import Iterator, Sequence

from foreshock.agents.replay import Replay, ReplaySummary
from foreshock.cli.output import print_table
from foreshock.cli.reading import open_reader
from foreshock.cli.replaying.progress import progress
from foreshock.cli.replaying.report import Episode, clock, counted, episodes_of, print_totals
from foreshock.errors import UserError
from foreshock.history.reader import HistoryReader
from foreshock.ingest.time_range import EventTimes
from foreshock.schemas.alerts import Alert
from foreshock.schemas.config.root import Config
from foreshock.schemas.periods import duration

WARM_UP_S = 2 * 3600  # read before the range, so that the analysis has learned what is normal
_SAME_S = 30  # smaller differences are ignored: a live run waits for late records, and a replay does not
_OVERLAP_S = 300
_WHERE = """time >= toDateTime64({start:Float64}, 3) AND time < toDateTime64({end:Float64}, 3)
    AND (empty({pools:Array(String)}) OR pool IN {pools:Array(String)})"""
_MINUTES = f"""
SELECT intDiv(toUnixTimestamp64Milli(time), 60000) AS minute, count() AS events FROM (
    SELECT time, pool FROM requests UNION ALL SELECT time, pool FROM engine_samples
    UNION ALL SELECT time, pool FROM business_events
) WHERE {_WHERE} GROUP BY minute ORDER BY minute {{order}} LIMIT 1000
"""
_STORED = f"""
SELECT pool, kind, tier, summary, started AS time, resolved, page OR would_page AS pages
FROM incidents WHERE kind != 'test' AND {_WHERE} ORDER BY time
"""


def replay_stored(config: Config, wanted: tuple[float, float], pools: Sequence[str], url: str | None) -> list[Alert]:
    with open_reader(config, url) as reader:
        first_s, end_s = _time_range(reader, wanted, pools)
        replayed = _replay(config, reader, (max(0.0, first_s - WARM_UP_S), min(end_s, wanted[1])), pools)
        rows = reader.rows(
            _STORED, {"start": wanted[0], "end": min(wanted[1], replayed.last_s + _SAME_S), "pools": list(pools)}
        )
    before = [
        Episode(r["pool"], r["kind"], r["tier"], r["summary"], r["time"], r["resolved"], r["pages"]) for r in rows
    ]
    alerts = [alert for alert in replayed.alerts if alert.started >= wanted[0]]
    _print_changes(before, episodes_of(alerts))
    print_totals(replayed)
    return alerts


def changes(before: list[Episode], after: list[Episode]) -> Iterator[tuple[Episode, str]]:
    """Each alert with what would change about it, which is empty if nothing would."""
    unmatched = list(before)
    for new in after:
        candidates = [old for old in unmatched if (old.pool, old.kind) == (new.pool, new.kind) and _overlap(old, new)]
        if not candidates:
            yield new, "new, pages" if new.pages else "new"
            continue
        old = min(candidates, key=lambda each: abs(each.start_s - new.start_s))
        unmatched.remove(old)
        yield new, ", ".join(_differences(old, new))
    for old in unmatched:
        yield old, "gone, with its page" if old.pages else "gone"


def _time_range(reader: HistoryReader, wanted: tuple[float, float], pools: Sequence[str]) -> tuple[float, float]:
    params = {"start": wanted[0], "end": wanted[1], "pools": list(pools)}
    minutes: dict[int, int] = {}
    for order in ("ASC", "DESC"):
        minutes |= {row["minute"]: row["events"] for row in reader.rows(_MINUTES.replace("{order}", order), params)}
    if not minutes:
        raise UserError("history holds no events for that time and those pools; check them, and --data-dir")
    return EventTimes(minutes).main_range()


def _replay(
    config: Config, reader: HistoryReader, time_range: tuple[float, float], pools: Sequence[str]
) -> ReplaySummary:
    replay, done = Replay(config, time_range), 0
    with progress("Analysing stored events") as update:
        for events in reader.stored_events(*time_range, pools):
            replay.feed(events)
            done += len(events)
            update((events["time"][-1].as_py() - time_range[0]) / (time_range[1] - time_range[0]), done)
        return replay.finish()


def _overlap(one: Episode, other: Episode) -> bool:
    ends_s = [each.end_s for each in (one, other) if each.end_s is not None]
    return not ends_s or max(one.start_s, other.start_s) <= min(ends_s) + _OVERLAP_S


def _differences(old: Episode, new: Episode) -> Iterator[str]:
    for verb, old_s, new_s in (("fires", old.start_s, new.start_s), ("resolves", old.end_s, new.end_s)):
        if old_s is not None and new_s is not None and abs(new_s - old_s) > _SAME_S:
            yield f"{verb} {duration(abs(new_s - old_s))} {'earlier' if new_s < old_s else 'later'}"
    if new.tier != old.tier:
        yield f"was {old.tier}"
    if new.pages != bool(old.pages):
        yield "now pages" if new.pages else "no longer pages"


def _print_changes(before: list[Episode], after: list[Episode]) -> None:
    compared = sorted(changes(before, after), key=lambda each: (each[0].start_s, each[0].pool))
    rows = [[clock(e.start_s), e.pool, e.tier, e.kind, change, e.summary] for e, change in compared if change]
    if rows:
        print_table(["fired (UTC)", "pool", "tier", "kind", "change", "summary"], rows)
        print()
    pages = [sum(episode.pages for episode in each) for each in (before, after)]
    print(
        f"{counted(len(rows), 'alert')} would change and {len(compared) - len(rows):,} would not. "
        f"Pages: {pages[0]:,} in history, {pages[1]:,} with this configuration."
    )
