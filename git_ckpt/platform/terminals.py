"""Runs an interactive shell on a pseudo-terminal, and types into it as a person would."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

_ROWS, _COLUMNS = 50, 300
_KEPT_BYTES = 65536
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# fish 4 asks what kind of terminal this is, and waits for the answer.
_WHICH_TERMINAL, _A_VT220 = re.compile(rb"\x1b\[0?c"), b"\x1b[?62c"


class ShellOnTerminal:
    def __init__(self, words: Sequence[str], directory: str, environment: Mapping[str, str], timeout: float) -> None:
        """`timeout` is in seconds, and applies to each wait."""
        self._timeout = timeout
        self._output = b""
        self._fd, shell_end = os.openpty()
        fcntl.ioctl(shell_end, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))
        self._shell = subprocess.Popen(
            words,
            cwd=directory,
            env={**environment, "TERM": "xterm"},
            stdin=shell_end,
            stdout=shell_end,
            stderr=shell_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # makes it the controlling terminal
        )
        os.close(shell_end)

    @property
    def text(self) -> str:
        """The end of what the shell has printed, without escape sequences."""
        return _ESCAPE_SEQUENCE.sub("", os.fsdecode(self._output))

    def wait_until(self, is_done: Callable[[], bool]) -> bool:
        """False if the time runs out or the shell exits first."""
        deadline = time.monotonic() + self._timeout
        while not is_done():
            if time.monotonic() > deadline or self._shell.poll() is not None:
                return False
            if select.select([self._fd], [], [], 0.01)[0]:
                with suppress(OSError):
                    self._read()
        return True

    def _read(self) -> None:
        data = os.read(self._fd, _KEPT_BYTES)
        self._output = (self._output + data)[-_KEPT_BYTES:]
        if _WHICH_TERMINAL.search(data):
            os.write(self._fd, _A_VT220)

    def _is_at_prompt(self) -> bool:
        """The shell is in the foreground, and its line editor has taken the terminal out of canonical mode."""
        with suppress(OSError, termios.error):
            local_modes = termios.tcgetattr(self._fd)[3]
            return os.tcgetpgrp(self._fd) == self._shell.pid and not local_modes & termios.ICANON
        return False

    def type(self, line: str) -> bool:
        """False if no prompt came."""
        return self.wait_until(self._is_at_prompt) and os.write(self._fd, os.fsencode(line) + b"\r") > 0

    def close(self) -> None:
        self._shell.kill()  # on any gentler signal it would write its history
        self._shell.wait()
        os.close(self._fd)
