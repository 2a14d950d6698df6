"""Work that runs off the screen's thread. If it needs the workspace's lock, it holds that only while it runs."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from git_ckpt import api
from git_ckpt.errors import CkptError

T = TypeVar("T")


async def run(workspace: api.Workspace, job: Callable[[api.Workspace], T]) -> T | CkptError:
    """Runs a job under the lock."""
    return await _in_thread(workspace.for_thread, job)


async def read(
    workspace: api.Workspace, job: Callable[[api.Workspace], T], on_warning: api.OnWarning | None = None
) -> T | CkptError:
    """Runs a job that only reads, and so keeps no hook waiting however long it takes."""
    return await _in_thread(lambda progress: workspace.reader_for_thread(progress, on_warning), job)


async def _in_thread(
    open_handle: Callable[[api.Progress], AbstractContextManager[api.Workspace]], job: Callable[[api.Workspace], T]
) -> T | CkptError:
    """Cancelling this stops the job at its next report of progress, or while it waits for the lock."""
    unwanted = threading.Event()

    def stop_if_unwanted(*_: object) -> None:
        if unwanted.is_set():
            raise CkptError("interrupted")

    def work() -> T | CkptError:
        try:
            stop_if_unwanted()
            with open_handle(stop_if_unwanted) as own:
                return job(own)
        except CkptError as error:
            return error

    try:
        return await asyncio.to_thread(work)
    finally:
        unwanted.set()
