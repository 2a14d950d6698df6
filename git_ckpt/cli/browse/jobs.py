"""Work that needs the repository's lock: it runs off the screen's thread, and holds the lock only while it runs."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from git_ckpt import api
from git_ckpt.errors import CkptError

T = TypeVar("T")


async def run(workspace: api.Workspace, job: Callable[[api.Workspace], T]) -> T | CkptError:
    """Cancelling this stops the job at its next report of progress, or while it waits for the lock."""
    unwanted = threading.Event()

    def stop_if_unwanted(*_: object) -> None:
        if unwanted.is_set():
            raise CkptError("interrupted")

    def work() -> T | CkptError:
        try:
            stop_if_unwanted()
            with workspace.for_thread(stop_if_unwanted) as own:
                return job(own)
        except CkptError as error:
            return error

    try:
        return await asyncio.to_thread(work)
    finally:
        unwanted.set()
