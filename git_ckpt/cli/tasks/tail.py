"""Shows a command's output as it comes, and keeps the end of it."""

import os
import select
import threading
from contextlib import suppress

from git_ckpt.cli.console import Console
from git_ckpt.platform import files

_PIPE_SIZE = 1 << 20


class Tail:
    """In a `with`, `fd` is for the command to write to. Afterwards `kept` has its last `most` bytes."""

    def __init__(self, console: Console, most: int) -> None:
        self._shown_on = None if console.is_quiet else 2 if console.wants_json else 1
        self._most = most
        self._output, self.fd = os.pipe()
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self.kept = b""

    def __enter__(self) -> "Tail":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._stop)
        self._thread.join()
        for fd in (self._output, self.fd, self._stopped):
            os.close(fd)

    def _copy(self) -> None:
        """It does not wait for the pipe to close: a server that the command left running would hold it open."""
        ready: list[int] = []
        while self._stopped not in ready:
            ready = select.select([self._output, self._stopped], [], [])[0]
            if self._output in ready:
                data = os.read(self._output, _PIPE_SIZE)
                self.kept = (self.kept + data)[-self._most :]
                if self._shown_on:
                    with suppress(OSError):
                        files.write_all(self._shown_on, data)
