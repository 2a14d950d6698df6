"""The store's locks. They are `flock`s, which the kernel frees if we die, so they are never stale.

docs/internals/locks.md says what each one guards, and in which order they are taken.
"""

import errno
import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from git_ckpt.errors import ReadOnlyError
from git_ckpt.platform import files, ownership
from git_ckpt.store import lease, network
from git_ckpt.store.lease import Lease

WORKTREE_LOCK = "lock"  # in each worktree's own directory
_POLL_SECONDS = 0.01
_TURN_SECONDS = 0.002


class BusyError(Exception):
    """Some worktree was at work all the while."""


class FileLock:
    """It may be nested, and only the outermost `with` releases it. Its file is opened when it is first needed.

    In a store that machines share, it is held only along with the `lease`.
    """

    lease: Lease | None = None

    def __init__(self, path: str, before_waiting: Callable[[], None] = lambda: None) -> None:
        self._path = path
        self._before_waiting = before_waiting
        self._fd: int | None = None
        self._depth = 0
        self._has_lease = False

    @property
    def fd(self) -> int:
        if self._fd is None:
            self._fd = files.open_private(self._path, os.O_RDWR | os.O_CREAT)
        return self._fd

    @property
    def is_held(self) -> bool:
        """Through this object."""
        return self._depth > 0

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
        self._let_lease_go()

    def _take_lease(self) -> None:
        if self.lease and not self._has_lease:
            self.lease.acquire()
            self._has_lease = True

    def _let_lease_go(self) -> None:
        if self.lease and self._has_lease:
            self._has_lease = False
            self.lease.release()

    def unlock(self) -> None:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_UN)
        finally:
            self._let_lease_go()

    def try_to_take(self, mode: int = fcntl.LOCK_EX) -> bool:
        """Takes it if nobody on this machine has it. A `with self.held(mode)` must follow success."""
        self._take_lease()
        try:
            fcntl.flock(self.fd, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not self._depth:
                self._let_lease_go()
            return False
        return True

    @contextmanager
    def held(self, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
        if not self._depth and not self.try_to_take(mode):
            self._before_waiting()
            self._take_lease()
            fcntl.flock(self.fd, mode)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                self.unlock()


class Locks:
    """Those that one open store uses. `own_dir` is its worktree's.

    Where we may not write, `refusal` says so, and none can be taken.
    """

    def __init__(self, store_dir: str, own_dir: str, before_waiting: Callable[[], None] = lambda: None) -> None:
        self.gc = FileLock(f"{store_dir}/gc-lock", before_waiting)
        self.publishing = FileLock(f"{store_dir}/publishing-lock")
        self._repository = FileLock(f"{store_dir}/repository-lock", before_waiting)
        self.worktree = FileLock(f"{own_dir}/{WORKTREE_LOCK}", before_waiting)
        self.tasks = FileLock(f"{store_dir}/tasks-lock", before_waiting)
        self.write = FileLock(f"{store_dir}/write-lock")
        self.spare = FileLock(f"{store_dir}/spare-lock")
        self.is_alone = False  # nobody else holds any worktree's lock, or can take one
        self.on_release: Callable[[], None] = lambda: None  # the outermost `locked` calls it last
        self._before_waiting = before_waiting
        self._git_dir, self._opened = os.path.dirname(store_dir), time.time_ns()
        self.refusal: ReadOnlyError | None = None
        try:
            for directory in (store_dir, own_dir):
                os.makedirs(directory, 0o700, exist_ok=True)
            self.for_children()
            if network.is_shared(store_dir):
                for lock in self._all():
                    lock.lease = lease.of(store_dir)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise
            self.refusal = ReadOnlyError(os.path.dirname(error.filename), error)

    def _all(self) -> tuple[FileLock, ...]:
        return self.gc, self.publishing, self._repository, self.worktree, self.tasks, self.write, self.spare

    def close(self) -> None:
        for lock in self._all():
            lock.close()
        if self.write.lease:
            self.write.lease.give_back()

    def for_children(self) -> tuple[int, int]:
        """The descriptors with which a child process keeps our locks, if we die first."""
        return self._repository.fd, self.worktree.fd

    def try_lock(self, patience: float = 0) -> bool:
        """Takes the worktree's lock if it can within `patience` seconds. A `with self.locked()` must follow success."""
        if self.refusal:
            return False
        give_up_at = time.monotonic() + patience
        while not (self.worktree.is_held or self._try_both()):
            if time.monotonic() >= give_up_at:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _try_both(self) -> bool:
        if not self._repository.try_to_take(fcntl.LOCK_SH):
            return False
        if self.worktree.try_to_take():
            return True
        self._repository.unlock()
        return False

    @contextmanager
    def locked(self, *, dry_run: bool = False) -> Iterator[None]:
        """Holds this worktree's lock, and a share of the repository's. It may be nested.

        Where we may not write, a `dry_run` goes ahead without.
        """
        if self.worktree.is_held or (dry_run and self.refusal):
            yield
            return
        if self.refusal:
            raise self.refusal
        with self._repository.held(fcntl.LOCK_SH), self.worktree.held():
            try:
                try:
                    yield
                finally:
                    self.on_release()
            finally:
                self.is_alone = False
                with suppress(OSError):
                    os.utime(self.worktree.fd)  # tells an `EarlyScan` that it may be out of date
                ownership.hand_back(self._git_dir, self._opened)

    def try_to_be_alone(self, patience: float = 0) -> bool:
        """Inside `locked`, and until the outermost one ends, keeps every other worktree out.

        It fails if another is at work for all of `patience` seconds. Nobody is held up while it waits.
        """
        assert self.worktree.is_held
        give_up_at = time.monotonic() + patience
        while not self.is_alone:
            # A failed try loses our share. The write lock keeps others from trying until we have it back.
            with self.write.held():
                self.is_alone = self._repository.try_to_take(fcntl.LOCK_EX)
                if not self.is_alone:
                    fcntl.flock(self._repository.fd, fcntl.LOCK_SH)
            if not self.is_alone:
                if self.write.is_held or time.monotonic() >= give_up_at:  # the others may be waiting to write
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    @contextmanager
    def alone(self, *, dry_run: bool = False) -> Iterator[None]:
        """Waits until no worktree, gc or publisher is at work, and keeps them all out.

        The caller holds no worktree's lock, or is alone already.
        """
        if self.refusal:
            with self.locked(dry_run=dry_run):
                yield
            return
        with self.gc.held(), self.publishing.held(), self.between_hooks():
            yield

    @contextmanager
    def between_hooks(self, patience: float = math.inf) -> Iterator[None]:
        """Like `alone`, for gc's brief steps. It raises `BusyError` if no such moment comes in `patience` seconds."""
        assert self.is_alone or not self.worktree.is_held
        if self.refusal:
            raise self.refusal
        give_up_at = time.monotonic() + patience
        while True:
            if self.try_lock():
                with self.locked():
                    if self.try_to_be_alone():
                        yield
                        break
            if time.monotonic() >= give_up_at:
                raise BusyError
            self._before_waiting()
            time.sleep(_POLL_SECONDS)
        self.let_others_in()

    def let_others_in(self) -> None:
        """For one who is about to take a lock again. `flock` has no queue, so a waiting hook would lose each race."""
        if not self.worktree.is_held:
            time.sleep(_TURN_SECONDS)


@contextmanager
def holding(store_dir: str) -> Iterator[Locks]:
    """Keeps everyone else out of a store in which no workspace can be opened."""
    with ExitStack() as stack:
        locks = Locks(store_dir, store_dir)
        stack.callback(locks.close)
        stack.enter_context(locks.alone())
        yield locks
