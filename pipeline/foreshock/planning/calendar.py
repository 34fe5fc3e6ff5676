"""Merges the configured calendar file, posted entries, releases that the gate has seen, and campaigns."""

from pathlib import Path

from foreshock.errors import UserError
from foreshock.planning.context import PlanningContext
from foreshock.planning.ical import EVENTS_MAX, read_calendar
from foreshock.schemas.plans.calendar import Calendar, CalendarEvent, id_of
from foreshock.schemas.plans.campaign import CampaignReview

REACH_S = 400 * 86_400.0
"""How far before and after now events are listed, and a posted calendar's recurrences are expanded."""
_FILE_MAX_BYTES = 8 * 2**20
_POSTED = "posted"


def events(context: PlanningContext, pool: str | None, start_s: float, end_s: float) -> list[CalendarEvent]:
    """The events that apply to the pool and overlap the range, in order of time."""
    zone = (context.config.pool_defaults if pool is None else context.config.pool(pool)).time_zone
    found = [event for stored in context.load("calendar", Calendar) for event in stored.events]
    found += [
        CalendarEvent(name=review.campaign.name, kind="campaign", start=review.start, end=review.end, pool=review.pool)
        for review in context.load("campaign", CampaignReview)
        if review.stands
    ]
    found += file_events(context.config.calendar, zone, start_s, end_s)
    distinct = {id_of(event): event for event in found if event.touches(pool)}
    return sorted((e for e in distinct.values() if e.end > start_s and e.start < end_s), key=lambda event: event.start)


def file_events(path: Path | None, zone: str, start_s: float, end_s: float) -> list[CalendarEvent]:
    return read_calendar(calendar_bytes(path), str(path), zone, start_s, end_s) if path else []


def calendar_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_FILE_MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > _FILE_MAX_BYTES:
        raise UserError(f"{path}: is over {_FILE_MAX_BYTES >> 20} MB; keep only what moves demand")
    return data


def replace_posted(context: PlanningContext, posted: Calendar) -> None:
    """Replaces all posted entries, so that one which was moved or deleted at its source disappears here too."""
    if len(posted.events) > EVENTS_MAX:
        raise UserError(f"a calendar may have {EVENTS_MAX:,} events; keep only what moves demand")
    context.save("calendar", _POSTED, None, posted)


def note_release(context: PlanningContext, release: CalendarEvent) -> None:
    """Record a release, unless this version is already recorded for the pool."""
    key = f"release {release.version} {release.pool}"
    if not context.load("calendar", Calendar, key=key):
        context.save("calendar", key, release.pool, Calendar(events=[release]))
