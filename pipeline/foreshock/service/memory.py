"""How a long-running process manages its memory."""

import ctypes
import gc
import platform
import threading
import time

import pyarrow as pa

_M_ARENA_MAX = -8  # glibc's malloc.h
_TRIM_EVERY_S = 5  # not more often, since the kernel must zero released pages before they are reused


def tune_allocator() -> None:
    """Limit the allocators' per-thread caches, which in Arrow and glibc add up to hundreds of MB.

    Call it before threads are started.
    """
    pa.set_memory_pool(pa.system_memory_pool())
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 2)
        threading.Thread(target=_keep_trimming, args=[libc], name="trim", daemon=True).start()


def _keep_trimming(libc: ctypes.CDLL) -> None:
    """By itself glibc gives back only the top of a heap, and not the holes that large batches leave."""
    while True:
        time.sleep(_TRIM_EVERY_S)
        libc.malloc_trim(0)


def tune_gc() -> None:
    """Collect garbage less often: batches are many short-lived objects without cycles, so scanning them is wasted.

    Call it once everything has been loaded.
    """
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
