"""Lets one machine at a time use a directory on a network file system, where a lock may hold only within one machine.

The *lease* is a file that is created exclusively, which works on all of them. The processes of the machine that has it
share it, and keep each other out with the usual locks. The last of them to finish removes it. Until then they keep
rewriting it, so a lease that has stopped changing belongs to a machine that has gone.
"""

import errno
import fcntl
import os
import stat
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from git_ckpt.errors import CkptError
from git_ckpt.platform import files, sides

EXPIRY_SECONDS = 20.0
_RENEW_SECONDS = 2
_LINGER_SECONDS = 0.05  # it is kept this long after a use, since another usually follows
_POLL_SECONDS = 0.01
_SIZE = 80  # bytes. It never changes, because another machine may have cached it.

_leases: dict[str, "Lease"] = {}
os.register_at_fork(after_in_child=_leases.clear)


def of(directory: str) -> "Lease":
    """This process's hold on a directory's lease."""
    if directory not in _leases:
        _leases[directory] = Lease(directory)
    return _leases[directory]


class Lease:
    """Take it before any lock, and for every use of the database. It may be nested."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._path = f"{directory}/lease"
        # Locks are sure to hold only within one mount of one kernel, so that is what counts as a machine.
        self._machine = f"{sides.ours().boot}-{os.stat(directory).st_dev}".encode()
        self._mutex = threading.RLock()
        self._members: int | None = None  # the descriptor of `lease.lock`, while this process has the lease
        self._users = 0
        self._used_at = self._renewed_at = 0.0

    @property
    def is_in_use(self) -> bool:
        return self._users > 0

    @contextmanager
    def held(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def acquire(self) -> None:
        """Waits for another machine to finish, or for its lease to expire."""
        with self._mutex:
            if self._members is not None and time.time() - self._renewed_at > EXPIRY_SECONDS / 2 and not self._renew():
                if self._users:
                    raise CkptError("another machine took over the store while this one was suspended", "try again")
                self.give_back()
            if self._members is None:
                self._take()
            self._users += 1

    def release(self) -> None:
        with self._mutex:
            self._users -= 1
            self._used_at = time.monotonic()

    def give_back(self) -> None:
        """Does not linger. It does nothing while the lease is in use."""
        with self._mutex:
            if self._members is None or self._users:
                return
            members, self._members = self._members, None
            with suppress(OSError):  # another process here still has it, or the directory is gone
                self._lock(members, fcntl.LOCK_UN)
                self._lock(members, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self._is_ours(files.read_if_present(self._path)):
                    os.unlink(self._path)
            with suppress(OSError):
                os.close(members)

    def _lock(self, members: int, mode: int) -> None:
        """Each machine has a byte of its own, since some file systems do pass locks on."""
        fcntl.lockf(members, mode, 1, zlib.crc32(self._machine) >> 1)

    def _take(self) -> None:
        members = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            self._lock(members, fcntl.LOCK_SH)
            self._wait_for_it()
            self._catch_up()
        except BaseException as error:
            os.close(members)
            if isinstance(error, OSError) and error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise CkptError(
                    f"'{self._directory}' is on a file system that has no file locks",
                    "locks within this machine are enough: mount NFS with 'nolock', or Lustre with 'localflock'",
                ) from None
            raise
        self._members = members
        threading.Thread(target=self._keep, args=(members,), daemon=True).start()

    def _wait_for_it(self) -> None:
        last_seen, seen_at = None, time.monotonic()
        while refusal := self._create():
            content = files.read_if_present(self._path)
            if self._is_ours(content) and self._renew():
                return
            if content != last_seen:
                last_seen, seen_at = content, time.monotonic()
            elif time.monotonic() - seen_at > EXPIRY_SECONDS:  # by our own clock, so the two need not agree
                if content is None:
                    raise refusal
                files.remove_if_present(self._path)
                seen_at = time.monotonic()
            time.sleep(_POLL_SECONDS)

    def _is_ours(self, content: bytes | None) -> bool:
        return content is not None and content.startswith(self._machine + b" ")

    def _content(self) -> bytes:
        return b"%s %s" % (self._machine, os.urandom(8).hex().encode().ljust(_SIZE - len(self._machine) - 1))

    def _create(self) -> OSError | None:
        """Returns the error, if it may mean that the lease exists. sshfs has no way to say just that."""
        try:
            fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except (FileExistsError, PermissionError, FileNotFoundError) as error:
            return error
        try:
            with open(fd, "wb") as file:
                file.write(self._content())
        except OSError:
            os.unlink(self._path)
            raise
        self._renewed_at = time.time()
        return None

    def _renew(self) -> bool:
        """Returns False if it is no longer ours."""
        with suppress(FileNotFoundError), open(self._path, "r+b") as file:
            if self._is_ours(file.read()):
                file.seek(0)
                file.write(self._content())
                self._renewed_at = time.time()  # unlike the monotonic clock, it goes on while a laptop sleeps
                return True
        return False

    def _keep(self, members: int) -> None:
        """A thread runs this for as long as we have the lease."""
        while True:
            time.sleep(_LINGER_SECONDS)
            with self._mutex, suppress(OSError):
                if not self._users and time.monotonic() - self._used_at >= _LINGER_SECONDS:
                    self.give_back()
                if self._members != members:
                    return
                if time.time() - self._renewed_at > _RENEW_SECONDS:
                    self._renew()

    def _catch_up(self) -> None:
        """If another machine had the lease last, drops what this one has cached of the files that it wrote in place."""
        if files.read_if_present(last := f"{self._path}.last") == self._machine.ljust(_SIZE):
            return
        packs = f"{self._directory}/vault/packs"
        for path in (self._directory, f"{self._directory}/journal.db", f"{self._directory}/vault/large", packs):
            _refresh(path)
        for name in files.names_in(packs):
            _refresh(f"{packs}/{name}")
        with open(os.open(last, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(self._machine.ljust(_SIZE))


def _refresh(path: str) -> None:
    """Setting an attribute makes the kernel fetch all of them, and opening a file makes it check its cached pages."""
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode))
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY))
