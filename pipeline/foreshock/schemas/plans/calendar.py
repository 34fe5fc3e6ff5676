"""Things that happen on a date and move demand."""

from typing import Literal, Self

from pydantic import Field, model_validator
from xxhash import xxh3_64_hexdigest

from foreshock.schemas.config.section import Section
from foreshock.schemas.fields import Name, Time


class CalendarEvent(Section):
    name: Name = Field(min_length=1)
    """Past events of the same name teach the forecast what the next one does to demand."""
    kind: Literal["release", "campaign", "event"] = "event"
    start: Time
    end: Time
    pool: Name | None = None
    """Every pool, if absent."""
    version: Name | None = None
    """For a release, the `version` that its requests carry."""
    demand_factor: float | None = Field(default=None, ge=0, le=1000)
    """Demand during the event over usual demand."""

    @model_validator(mode="after")
    def _ends_after_start(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end: must be after start")
        return self

    def touches(self, pool: str | None) -> bool:
        return self.pool is None or pool is None or self.pool == pool


def id_of(event: CalendarEvent) -> str:
    """Ignores fractions of a second, so that an event keeps its id when exported to iCalendar and read back."""
    return xxh3_64_hexdigest(repr((event.name, event.pool, int(event.start), int(event.end))).encode())


class Calendar(Section):
    events: list[CalendarEvent]
