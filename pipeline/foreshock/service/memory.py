"""How a long-running process manages its memory."""

import ctypes
import gc
import platform
import threading
import time

import pyarrow as pa

_M_ARENA_MAX = -8  # glibc's malloc.h
_TRIM_EVERY_S = 5  # what is given back has to be cleared again when it is next used


def tune_allocator() -> None:
    """Arrow's allocator and glibc each keep freed memory for every thread, which adds up to hundreds of MB.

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
    """Batches are many short-lived objects without cycles, which the default settings would walk again and again.

    Call it once everything has been loaded.
    """
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
