"""What lies outside the process, with the plan's faults: the log's disk, history and the receivers."""

import asyncio
import json
import sqlite3
from dataclasses import dataclass

from foreshock.delivery.transport import SendResult
from foreshock.errors import UnavailableError
from foreshock.log.sqlite_file import LogFile


class Power:
    """Kills the process just before or just after one of its writes. From then on it reaches nothing."""

    def __init__(self):
        self.is_cut, self._edges_left = False, None
        self.was_cut = asyncio.Event()

    def cut_after(self, edges):
        self._edges_left = edges

    def restore(self):
        self.is_cut, self._edges_left = False, None
        self.was_cut.clear()

    def check(self, error):
        if self._edges_left is not None and not self.is_cut:
            self._edges_left -= 1
            if self._edges_left < 0:
                self.is_cut = True
                self.was_cut.set()
        if self.is_cut:
            raise error("the process is dead")


def log_file_on_faulty_disk(plan, clocks, power):
    def faulty(write):
        def attempt(*args):
            power.check(sqlite3.OperationalError)
            if plan.active("log", clocks.elapsed_s()):
                raise sqlite3.OperationalError("database or disk is full")
            result = write(*args)
            power.check(sqlite3.OperationalError)
            return result

        return attempt

    writes = ("append", "claim", "commit", "save_position", "trim")
    return type("FaultyLogFile", (LogFile,), {name: faulty(getattr(LogFile, name)) for name in writes})


class History:
    """Keeps every write, repeats included. In an outage, some writes arrive although they are said to fail."""

    def __init__(self, plan, clocks, power):
        self._plan, self._clocks, self._power, self._random = plan, clocks, power, plan.random("history")
        self.batches, self.outcomes = [], []

    def write_batch(self, batch):
        self._write(self.batches, [batch])

    def write_outcomes(self, outcomes):
        self._write(self.outcomes, outcomes)

    def write_controls(self, controls):
        pass

    def _write(self, kept, rows):
        self._power.check(UnavailableError)
        is_away = self._plan.active("history", self._clocks.elapsed_s())
        if not is_away or self._random.random() < 0.02:
            kept += rows
        if is_away:
            raise UnavailableError("history is away")
        self._power.check(UnavailableError)


@dataclass
class Page:
    receiver: str
    pool: str
    summary: str
    opened_s: float
    closed_s: float | None = None


class Receivers:
    """Each rings when a page comes under a key that is not open, as PagerDuty does."""

    def __init__(self, plan, clocks, power):
        self._plan, self._clocks, self._power, self._random = plan, clocks, power, plan.random("receivers")
        self._open, self.pages = {}, []

    async def send(self, _session, _method, url, body, _headers):
        receiver = url.rpartition("/")[2]
        self._power.check(UnavailableError)
        if self._plan.active("receiver", self._clocks.elapsed_s(), receiver):
            if self._random.random() < 0.7:
                return SendResult(self._random.choice((None, 429, 503)), "it is away")
            self._take(receiver, json.loads(body))
            await asyncio.sleep(15)
            return SendResult(None, "no answer", may_have_arrived=True)
        self._take(receiver, json.loads(body))
        self._power.check(UnavailableError)
        return SendResult(202, "status 202")

    def _take(self, receiver, message):
        if receiver == "pagerduty":
            alert = message.get("payload", {})
            key, is_over, pool = message["dedup_key"], message["event_action"] == "resolve", alert.get("source")
            is_page, kind = alert.get("severity") == "critical", alert.get("class")
        else:
            alert = message["data"]
            key, is_over, pool = alert["id"], alert["state"] == "resolved", alert["pool"]
            is_page, kind = alert["page"], alert["kind"]
        if is_over and (page := self._open.pop((receiver, key), None)):
            page.closed_s = self._clocks.elapsed_s()
        elif is_page and not is_over and (receiver, key) not in self._open:
            self._open[receiver, key] = Page(receiver, pool, f"{kind}: {alert['summary']}", self._clocks.elapsed_s())
            self.pages.append(self._open[receiver, key])
