"""A thread pool with a bounded queue, so that slow requests cannot take the threads that the agents need."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from foreshock.errors import UnavailableError

_Answer = TypeVar("_Answer")


class BoundedExecutor:
    def __init__(self, name: str, threads: int, max_waiting: int) -> None:
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._free_slots = threads + max_waiting

    async def run(self, work: Callable[[], _Answer]) -> _Answer:
        if self._free_slots == 0:
            raise UnavailableError("too many queries are waiting; try again shortly")
        self._free_slots -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self._free_slots += 1
