"""Work that needs the repository's lock: it runs off the screen's thread, and holds the lock only while it runs."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from git_ckpt.errors import CkptError, explain
from git_ckpt.git.repository import Repository
from git_ckpt.workspace import Workspace

T = TypeVar("T")


async def run(repo: Repository, job: Callable[[Workspace], T]) -> T | CkptError:
    """Cancelling this stops the job at its next report of progress, or while it waits for the lock."""
    unwanted = threading.Event()

    def stop_if_unwanted(*_: object) -> None:
        if unwanted.is_set():
            raise CkptError("interrupted")

    def work() -> T | CkptError:
        try:
            stop_if_unwanted()
            with Workspace(repo, stop_if_unwanted, lenient=True) as ws:  # afresh, since a gc may have run
                while not ws.store.try_lock():
                    unwanted.wait(0.02)
                    stop_if_unwanted()
                with ws.store.locked():
                    return job(ws)
        except Exception as error:
            if (explained := explain(error)) is None:
                raise
            return explained

    try:
        return await asyncio.to_thread(work)
    finally:
        unwanted.set()
