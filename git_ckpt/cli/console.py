"""The terminal: text, colour, the pager, progress and errors. Users' text passes through `escape`."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain

from git_ckpt.errors import CkptError
from git_ckpt.escaping import escape as escape
from git_ckpt.platform import files

DONE, FAILED, USAGE, PARTIAL = 0, 1, 2, 3

_FALSE = ("false", "no", "off", "0")  # as git spells it
_STYLES = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "magenta": "35",
    "cyan": "36",
}


class Console:
    def __init__(self) -> None:
        self.wants_json = False
        self.is_quiet = False
        self.git_config: Callable[[], Mapping[str, str]] = dict  # empty until a repository is found
        self._printed_json = False
        self._started = time.monotonic()
        self._drawn = 0.0  # when the progress line was, if it is on the screen
        self._shows_progress = os.isatty(2)
        self._pager_input: int | None = None  # while a pager has the terminal

    @property
    def settings(self) -> Mapping[str, str]:
        return self.git_config()

    @property
    def width(self) -> int:
        if (columns := os.environ.get("COLUMNS", "")).isdecimal() and len(columns) < 5 and int(columns):
            return int(columns)  # which is also how git tells us, once it has started a pager
        with suppress(OSError):
            return os.get_terminal_size(1).columns or 80
        return 200

    def _is_off(self, key: str) -> bool:
        return self.settings.get(key, "true").lower() in _FALSE

    def uses_colour(self, fd: int = 1) -> bool:
        choice = self.settings.get("color.ckpt", self.settings.get("color.ui", "auto")).lower()
        if choice in ("always", "never", *_FALSE):
            return choice == "always" and not self.wants_json
        is_paged = fd == 1 and "GIT_PAGER_IN_USE" in os.environ and not self._is_off("color.pager")
        return (
            (os.isatty(fd) or is_paged) and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
        )

    def paint(self, text: str, style: str | None, fd: int = 1) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[m" if style and text and self.uses_colour(fd) else text

    def write(self, data: str | bytes, fd: int = 1) -> None:
        self.finish()
        files.write_all(
            fd, data.encode(sys.getfilesystemencoding(), "backslashreplace") if isinstance(data, str) else data
        )

    def say(self, *lines: str) -> None:
        """Prints what a person wants to know, unless asked for quiet or JSON."""
        if not (self.is_quiet or self.wants_json):
            self.write("".join(f"{line}\n" for line in lines))

    def json(self, document: object) -> None:
        """Prints a result of the API, a list of them, or plain data."""
        from git_ckpt.api import to_json

        self._printed_json = True
        self.write(json.dumps(to_json(document)) + "\n")

    def page(self, content: Iterable[str] | bytes) -> None:
        """Prints lines, or a patch, through git's pager if this is a terminal."""
        self.stream([content if isinstance(content, bytes) else os.fsencode("".join(f"{line}\n" for line in content))])

    def stream(self, pieces: Iterable[bytes]) -> None:
        """The same for output that is slow to make. Each piece is printed at once, and quitting the pager ends it."""
        pieces = filter(None, pieces)
        first = next(pieces, b"")
        if not (first and (pager := self._pager())):
            for piece in chain([first], pieces):
                self.write(piece)
            return
        import signal
        import subprocess

        self.finish()
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the pager's now
        variables = {"LESS": "FRX", "LV": "-c", **os.environ}
        with subprocess.Popen(pager, shell=True, stdin=subprocess.PIPE, env=variables) as process:
            assert process.stdin
            self._pager_input = process.stdin.fileno()
            try:
                with suppress(BrokenPipeError):
                    for piece in chain([first], pieces):
                        files.write_all(self._pager_input, piece)
            finally:
                self._pager_input = None

    def _pager(self) -> str | None:
        choices = (os.environ.get("GIT_PAGER"), self.settings.get("core.pager"), os.environ.get("PAGER"), "less")
        pager = next(each for each in choices if each is not None)
        if not os.isatty(1) or self._is_off("pager.ckpt") or pager in ("", "cat"):
            return None
        import shutil

        return pager if pager != "less" or shutil.which("less") else None

    def _advise(self, label: str, message: str, style: str) -> None:
        fd = self._pager_input if self._pager_input and os.isatty(2) else 2  # as git does
        with suppress(OSError):
            self.write(f"{self.paint(label + ':', style, 2)} {escape(message)}\n", fd)

    def hint(self, *hints: str) -> None:
        is_off = self._is_off("advice.ckpt") or os.environ.get("GIT_ADVICE") in _FALSE
        for hint in () if is_off or self.is_quiet or self.wants_json else hints:
            self._advise("hint", hint, "yellow")

    def warn(self, message: str, *hints: str) -> None:
        self._advise("warning", message, "yellow")
        for hint in hints:
            self._advise("hint", hint, "yellow")

    def complain(self, error: CkptError) -> None:
        self._advise("error", error.message, "red")
        for hint in error.hints:
            self._advise("hint", hint, "yellow")

    def fail(self, error: CkptError) -> None:
        """Reports the error that ends a command, which with --json is its document."""
        self.complain(error)
        if self.wants_json and not self._printed_json:
            with suppress(OSError):
                self.json({"error": error.message, "hints": error.hints})

    def confirm(self, question: str) -> bool | None:
        """Asks whether to run a command. None if nobody is there, as when a program pipes our input and errors."""
        import termios

        self.finish()
        if not (os.isatty(0) or os.isatty(2)):
            return None
        try:
            with open("/dev/tty", "r+b", buffering=0) as terminal:
                if os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
                    return None
                termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer
                terminal.write(f"{question}\nRun it? [y/N] ".encode(errors="replace"))
                return terminal.readline().strip().lower() in (b"y", b"yes")
        except KeyboardInterrupt:
            return False
        except (OSError, termios.error):
            return None

    def progress(self, label: str, done: int, total: int) -> None:
        """Draws a bar on a terminal, once the command has taken a second."""
        if self._pager_input and files.has_no_reader(self._pager_input):
            raise BrokenPipeError  # which ends a search that nobody waits for any more
        if not self._shows_progress or self.is_quiet or self._pager_input:
            return
        now = time.monotonic()
        is_waiting = not (done or total) and label.startswith("Waiting")
        if not is_waiting and (now - self._started < 1 or now - self._drawn < 0.1):
            return
        self._drawn = now
        filled = 30 * done // total if total else 0
        detail = f"[{'#' * filled:-<30}] {100 * done // total:3}%" if total else f"{done:,}" if done else ""
        with suppress(OSError):
            os.write(2, f"\r{label} {detail}\x1b[K".encode())

    def finish(self) -> None:
        """Takes the progress line off the screen."""
        if self._drawn:
            self._drawn = 0
            with suppress(OSError):
                os.write(2, b"\r\x1b[K")
