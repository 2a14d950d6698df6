"""Runs work on threads. That pays only for calls that release the GIL: the C core, hashing and the disk."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
COUNT = min(8, _CORES)

Job = TypeVar("Job")
Result = TypeVar("Result")


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts some work on a thread, and returns a function that waits for its result or raises its error.

    It uses no executor, because its purpose is to get a scan going before the slow imports, and that is one of them.
    """
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    def wait() -> Result:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = threading.Thread(target=run)
    thread.start()
    return wait


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job], count: int = COUNT) -> Iterator[Result]:
    """Like `Executor.map`, but it stays only a few jobs ahead of the caller, which bounds the memory in use.

    `jobs` is read on the caller's thread. No thread is left once the iterator is exhausted or closed.
    """
    from concurrent.futures import Future, ThreadPoolExecutor

    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for job in jobs:
            started.append(pool.submit(work, job))
            if len(started) > 2 * count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
