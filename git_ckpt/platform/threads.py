"""Work on threads, for calls that release the GIL.

`concurrent.futures`, `threading` and `queue` would each cost every command their import.
"""

import os
from _queue import SimpleQueue
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

COUNT = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

Job = TypeVar("Job")
Result = TypeVar("Result")

Reply = SimpleQueue[tuple[Result] | BaseException]


def _answer(reply: "Reply[Result]", work: Callable[..., Result], *arguments: object) -> None:
    try:
        reply.put((work(*arguments),))
    except BaseException as error:
        reply.put(error)


def _outcome(reply: "Reply[Result]") -> Result:
    if isinstance(outcome := reply.get(), BaseException):
        raise outcome
    return outcome[0]


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Begins some work on a thread. Call what this returns, once, to wait for its result."""
    reply: Reply[Result] = SimpleQueue()
    start_new_thread(_answer, (reply, work))
    return lambda: _outcome(reply)


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job], count: int = COUNT) -> Iterator[Result]:
    """Each job's result, or its error raised. Only a few are done ahead of the caller, whose thread reads `jobs`.

    No thread is left once this is exhausted or closed.
    """
    import threading

    waiting: SimpleQueue[tuple[Job, Reply[Result]] | None] = SimpleQueue()
    ahead: deque[Reply[Result]] = deque()
    threads: list[threading.Thread] = []

    def serve() -> None:
        for job, reply in iter(waiting.get, None):
            _answer(reply, work, job)

    try:
        for job in jobs:
            if len(threads) < count:
                thread = threading.Thread(target=serve, daemon=True)
                thread.start()
                threads.append(thread)
            ahead.append(SimpleQueue())
            waiting.put((job, ahead[-1]))
            if len(ahead) > 2 * count:
                yield _outcome(ahead.popleft())
        while ahead:
            yield _outcome(ahead.popleft())
    finally:
        for _ in threads:
            waiting.put(None)
        for thread in threads:
            thread.join()
