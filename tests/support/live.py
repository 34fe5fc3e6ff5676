"""A watcher as a running service feeds it, on virtual time: senders, ticks, and a host whose clock may be wrong."""

from foreshock.alerting.watcher import Watcher
from foreshock.schemas.columns import table_of
from foreshock.schemas.config.loading import config_from
from foreshock.schemas.controls import Tick
from foreshock.schemas.events import parse_event
from foreshock.schemas.outcome import Outcome
from foreshock.simulator.simulation import START_S
from tests.support.pools import Watched, requests

ROUND_S = 5


def gateway(pool="main", ahead_s=0, **fields):
    """Sends the requests of the last round, dated by its own clock."""
    return lambda live: requests(live.true_s + ahead_s - ROUND_S, live.true_s + ahead_s, pool=pool, **fields)


def scraper(pool="main", **fields):
    """Dates its samples by the host's clock."""
    usual = {"type": "engine", "pool": pool, "replica": "a", "source": "vllm", "waiting": 0}
    return lambda live: [usual | {"time": live.wall_s, "running": 5 + live.true_s % 3} | fields]


class Live(Watched):
    def __init__(self, **settings):
        super().__init__(Outcome())
        self.watcher = Watcher(config_from(settings).for_watch())
        self.true_s, self.host_ahead_s = START_S, 0

    @property
    def wall_s(self):
        return self.true_s + self.host_ahead_s

    def run(self, seconds, *senders):
        """In each round the events come before the tick, as they may after a restart or a step of the clock."""
        for _ in range(seconds // ROUND_S):
            self.true_s += ROUND_S
            self.send([event for sender in senders for event in sender(self)])
            self.apply(Tick(time=self.wall_s))
        return self

    def send(self, events):
        if events:
            self.outcome.extend(self.watcher.observe(table_of(list(map(parse_event, events)), "body", self.wall_s)))

    def apply(self, control):
        self.outcome.extend(self.watcher.apply(control))

    def restart(self, down_s=0):
        self.watcher = Watcher.restore(self.watcher.snapshot())
        self.true_s += down_s
        return self

    def now(self, pool="main"):
        return next(status for status in reversed(self.outcome.statuses) if status.pool == pool)

    def firing(self, pool="main"):
        latest = {alert.id: alert for alert in self.alerts if alert.pool == pool}
        return {alert.kind for alert in latest.values() if alert.state == "firing"}
