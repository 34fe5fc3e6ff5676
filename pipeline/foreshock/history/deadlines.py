"""Answers a user's query by its deadline, whatever ClickHouse does.

ClickHouse looks at the time only between blocks of rows, and nothing can interrupt a function that is working through
one. So each query runs in a thread that its caller can walk away from. The query keeps its slot until it does end,
which bounds the cores that such queries can take.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from foreshock.errors import UnavailableError

GRACE_S = 1  # for ClickHouse to end the query by itself
OVERDUE_TIMEOUT_S = 5  # for a slot that an overdue query holds; on a busy machine most are only a moment late
_SLOT_TIMEOUT_S = 20
_THREAD_NAME = "user query"


class QueryRunner:
    def __init__(self, slots: int) -> None:
        self._size, self._slots = slots, threading.Semaphore(slots)
        self._overdue: set[Future[bytes]] = set()

    def run(self, query: Callable[[], bytes], timeout_s: float) -> bytes | None:
        """The query's answer, or None if it is still running at the deadline."""
        self._take_slot()
        answer: Future[bytes] = Future()
        threading.Thread(target=self._answer, args=(query, answer), name=_THREAD_NAME, daemon=True).start()
        if wait([answer], timeout_s + GRACE_S).done:
            return answer.result()
        self._overdue.add(answer)
        answer.add_done_callback(self._overdue.discard)
        return None

    def _take_slot(self) -> None:
        if self._slots.acquire(timeout=OVERDUE_TIMEOUT_S if len(self._overdue) >= self._size else _SLOT_TIMEOUT_S):
            return
        if len(self._overdue) >= self._size:
            raise UnavailableError(
                "earlier queries are past sql.timeout_s inside functions that ClickHouse cannot interrupt; "
                "try again when they have ended"
            )
        raise UnavailableError("history is busy with other queries; try again shortly")

    def _answer(self, query: Callable[[], bytes], answer: Future[bytes]) -> None:
        try:
            answer.set_result(query())
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._slots.release()


def is_a_query_running() -> bool:
    """If so, the process cannot end in the usual way: the embedded engine would wait for the query."""
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())
