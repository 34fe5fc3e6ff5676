"""How the embedded log's room is shared out, so that a backlog for history cannot stop the paging.

Events for history get room up to a limit. Above it lies a reserve for what paging needs. Controls, ticks, alerts and
checkpoints are small or replace each other, and are always taken.
"""

from dataclasses import dataclass
from typing import Self

RESERVE_SHARE = 0.25  # of the limit
RESERVE_MIN_BYTES = 64 * 2**20
# Of the room that the disk has for the log. A full disk would stop everything.
_LIMIT_DISK_SHARE, _RESERVE_DISK_SHARE = 0.7, 0.2


@dataclass(frozen=True)
class Room:
    used_bytes: int
    limit_bytes: float
    reserve_bytes: float

    @classmethod
    def of(cls, used_bytes: int, max_bytes: int, disk_bytes: int) -> Self:
        """`disk_bytes` is the log's file and the disk's free space together."""
        limit_bytes = min(max_bytes, _LIMIT_DISK_SHARE * disk_bytes)
        reserve_bytes = min(max(RESERVE_SHARE * limit_bytes, RESERVE_MIN_BYTES), _RESERVE_DISK_SHARE * disk_bytes)
        return cls(used_bytes, limit_bytes, reserve_bytes)

    @property
    def fill(self) -> float:
        return self.used_bytes / self.limit_bytes

    @property
    def takes_events(self) -> bool:
        return self.used_bytes <= self.limit_bytes

    @property
    def takes_windows(self) -> bool:
        """Windows and statuses wait for history too, so in a long outage they would use up the whole reserve."""
        return self.used_bytes <= self.limit_bytes + self.reserve_bytes / 4

    @property
    def takes_refused_events(self) -> bool:
        return self.used_bytes <= self.limit_bytes + self.reserve_bytes
