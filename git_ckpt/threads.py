"""Work on threads, for calls that release the GIL. `concurrent.futures` would cost each command its import."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

COUNT = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

Job = TypeVar("Job")
Result = TypeVar("Result")

if TYPE_CHECKING:
    from queue import SimpleQueue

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
    import threading
    from queue import SimpleQueue

    reply: Reply[Result] = SimpleQueue()
    threading.Thread(target=_answer, args=(reply, work), daemon=True).start()
    return lambda: _outcome(reply)


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job], count: int = COUNT) -> Iterator[Result]:
    """Each job's result, or its error raised. Only a few are done ahead of the caller, whose thread reads `jobs`.

    No thread is left once this is exhausted or closed.
    """
    import threading
    from queue import SimpleQueue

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
