"""Whether the owner of an entry may still be alive, when it is on another side and its pid says nothing here.

Each side ends its own entries. The others only have to know when a whole side has gone, as a stopped container has.
So a process that opens entries holds a shared lock on `present/SIDE`, which the kernel frees when it is killed. If the
last one leaves while its side has open entries, it makes that file one byte long, and the side counts as present for a
day.
"""

import fcntl
import os
import threading
import time
from contextlib import suppress

from git_ckpt.platform import files, processes, sides
from git_ckpt.platform.sides import Side

_DIRECTORY = "present"  # in the store
_UNATTENDED_SECONDS = 86_400
# Where locks may not reach the other side, the holder touches the file instead.
_TOUCH_SECONDS = 10
_SILENT_SECONDS = 90  # it allows for cached timestamps, and for clocks that differ a little


class Presence:
    def __init__(self, store_dir: str, *, is_shared: bool) -> None:
        self._directory = f"{store_dir}/{_DIRECTORY}"
        self._is_shared = is_shared  # between machines
        self._fd: int | None = None
        self._released = threading.Event()

    @property
    def is_held(self) -> bool:
        return self._fd is not None

    def hold(self) -> None:
        """Says that this side is here, until `release`. On a full disk it cannot, which fails nothing."""
        if self._fd is not None:
            return
        path = f"{self._directory}/{sides.ours()}"
        with suppress(OSError):
            os.makedirs(self._directory, 0o700, exist_ok=True)
            self._fd = files.open_private(path, os.O_RDWR | os.O_CREAT)
            fcntl.flock(self._fd, fcntl.LOCK_SH)
            os.ftruncate(self._fd, 0)
            if self._is_shared:
                os.utime(path)
                self._released = threading.Event()
                threading.Thread(target=_keep_touching, args=(path, self._released), daemon=True).start()

    def release(self, *, has_open_entries: bool) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            self._released.set()
            with suppress(OSError):  # another process of this side still holds it
                fcntl.flock(fd, fcntl.LOCK_UN)
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.ftruncate(fd, int(has_open_entries))
            os.close(fd)

    def is_alive(self, owner: str) -> bool:
        """On another side, it is unless that side is known to have gone."""
        side = sides.of_owner(owner)
        return processes.is_alive(owner) if side.has_our_pids else self.is_present(side)

    def is_present(self, side: Side) -> bool:
        is_our_kernel = side.boot == sides.ours().boot
        if not (is_our_kernel or self._is_shared):  # only this machine has the store, and it has restarted since
            return False
        try:
            with open(f"{self._directory}/{side}", "r+b" if is_our_kernel else "rb") as file:
                status = os.fstat(file.fileno())
                if is_our_kernel:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError:  # it is locked, or we may not look
            return True
        silence = time.time() - status.st_mtime
        if status.st_size:
            has_restarted = not is_our_kernel and side.host == sides.ours().host
            return silence < _UNATTENDED_SECONDS and not has_restarted
        return self._is_shared and silence < _SILENT_SECONDS

    def others(self) -> list[Side]:
        """The other sides that are recording now."""
        named = map(sides.parse, files.names_in(self._directory))
        return [side for side in named if not side.has_our_pids and self.is_present(side)]

    def forget_absent(self) -> None:
        """Not before a day has passed, since a machine that is silent may only be asleep."""
        for name in files.names_in(self._directory):
            side, path = sides.parse(name), f"{self._directory}/{name}"
            with suppress(OSError):
                is_old = time.time() - os.path.getmtime(path) > _UNATTENDED_SECONDS
                if is_old and not side.has_our_pids and not self.is_present(side):
                    os.unlink(path)


def _keep_touching(path: str, released: threading.Event) -> None:
    while not released.wait(_TOUCH_SECONDS):
        with suppress(OSError), open(path, "ab"):
            os.utime(path)
