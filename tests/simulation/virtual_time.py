"""An event loop and clocks on which waiting costs nothing, and nothing depends on the machine's timing."""

import asyncio
from concurrent.futures import Future
from unittest.mock import patch

import async_solipsism

START_S = 3_500_000_000  # in 2080, so that history's retention, which goes by the real clock, removes nothing


class Loop(async_solipsism.EventLoop):
    def call_later(self, delay, callback, *args, context=None):
        """Every wait moves time, or waiting for a moment that rounding has just missed would never end."""
        return super().call_later(max(delay, 0.001), callback, *args, context=context)

    def run_in_executor(self, executor, work, *args):
        return asyncio.wrap_future(_at_once(executor, work, *args), loop=self)


class Clocks:
    def __init__(self, loop):
        self._loop, self.host_ahead_s = loop, 0

    def elapsed_s(self):
        return round(self._loop.time(), 3)

    def host_s(self):
        return START_S + self.elapsed_s() + self.host_ahead_s

    def patches(self):
        return [
            patch("time.time", self.host_s),
            patch("time.monotonic", self._loop.time),
            patch("concurrent.futures.ThreadPoolExecutor.submit", _at_once),
            patch("aiohappyeyeballs.start_connection", async_solipsism.aiohappyeyeballs_start_connection),
        ]


def _at_once(_executor, work, *args):
    future = Future()
    try:
        future.set_result(work(*args))
    except Exception as error:
        future.set_exception(error)
    return future
