"""The one lock of a repository's store. The kernel frees it if we die, so it is never stale."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from git_ckpt.platform import ownership


class Lock:
    def __init__(self, store_dir: str, before_waiting: Callable[[], None] = lambda: None) -> None:
        self.fd = os.open(f"{store_dir}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._before_waiting = before_waiting
        self._git_dir, self._opened = os.path.dirname(store_dir), time.time_ns()
        self._depth = 0
        # The outermost `with` calls these while it holds the lock.
        self.on_take: Callable[[], None] = lambda: None
        self.on_release: Callable[[], None] = lambda: None

    @property
    def is_held(self) -> bool:
        """By this process."""
        return self._depth > 0

    def try_to_take(self) -> bool:
        """Takes it if that needs no waiting. A `with self.held()` must follow success."""
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    @contextmanager
    def held(self) -> Iterator[None]:
        """Waits for the lock. It may be nested, and only the outermost `with` releases it."""
        if not self._depth and not self.try_to_take():
            self._before_waiting()
            fcntl.flock(self.fd, fcntl.LOCK_EX)
        self._depth += 1
        try:
            if self._depth == 1:
                self.on_take()
            try:
                yield
            finally:
                if self._depth == 1:
                    self.on_release()
        finally:
            self._depth -= 1
            if not self._depth:
                try:
                    with suppress(OSError):
                        os.utime(self.fd)  # tells an `EarlyScan` that it may be out of date
                    ownership.hand_back(self._git_dir, self._opened)
                finally:
                    fcntl.flock(self.fd, fcntl.LOCK_UN)


@contextmanager
def holding(store_dir: str) -> Iterator[Lock]:
    """For work on a store in which no workspace can be opened."""
    lock = Lock(store_dir)
    try:
        with lock.held():
            yield lock
    finally:
        os.close(lock.fd)
