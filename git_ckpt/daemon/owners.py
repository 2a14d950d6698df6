"""Notices at once when the process that carries out an entry has gone, as when its terminal is closed."""

import os
from collections.abc import Collection
from contextlib import suppress


class Owners:
    """Without pidfds (macOS, Linux before 5.3) it notices nothing, and the next checkpoint ends such an entry."""

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}

    @property
    def fds(self) -> list[int]:
        """Each becomes readable when its process ends."""
        return list(self._fds.values())

    def follow(self, owners: Collection[str]) -> None:
        for owner in self._fds.keys() - owners:
            os.close(self._fds.pop(owner))
        for owner in owners:
            if owner not in self._fds:
                with suppress(OSError, AttributeError, ValueError):
                    self._fds[owner] = os.pidfd_open(int(owner.partition(":")[0]))
