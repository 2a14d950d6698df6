"""Starts the user's shells as a terminal would, with their own rc files, and types a line into each."""

import fcntl
import glob
import os
import re
import select
import shlex
import shutil
import signal
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from git_ckpt.doctor import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import PATIENCE, Probe
from git_ckpt.platform import files
from git_ckpt.platform.installation import RC_LINES

_LOADS_OURS = re.compile(rb"^[^#\n]*ckpt['\"]? +init\b", re.MULTILINE)
_NO_HISTORY = {"zsh": ["-o", "hist_ignore_space"], "fish": ["--private"]}
# An rc file that attaches to a multiplexer would have us type into the user's session. These make it think it has.
_INSIDE_ALREADY = {"TMUX": f"{os.devnull},0,0", "STY": "git-ckpt-doctor", "ZELLIJ": "0"}


def _rc_files(shell: str) -> list[str]:
    """The first is where our line belongs."""
    home = os.path.expanduser("~")
    settings = files.config_home()
    directory, *patterns = {
        "bash": [home, ".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".bashrc.d/*"],
        "zsh": [os.environ.get("ZDOTDIR") or home, ".zshrc", ".zshenv", ".zprofile", ".zlogin"],
        "fish": [f"{settings}/fish", "config.fish", "conf.d/*"],
    }[shell]
    others = (path for pattern in patterns[1:] for path in glob.glob(f"{glob.escape(directory)}/{pattern}"))
    return [f"{directory}/{patterns[0]}", *others]


def _loads_ours(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and _LOADS_OURS.search(Path(path).read_bytes()) is not None
    return False


def check(probe: Probe) -> Iterator[Finding]:
    """Each shell whose rc files name our hook, and the login shell, which may load it by way of another file."""
    login = os.environ.get("SHELL", "")
    for shell, (line, _) in RC_LINES.items():
        is_login = os.path.basename(login) == shell
        program, rc_files = shutil.which(login if is_login else shell), _rc_files(shell)
        loader = next(filter(_loads_ours, rc_files), None)
        if not program or not (loader or is_login):
            continue
        failure = _try(probe, shell, program)
        if failure is None:
            yield Finding(shell, OK, "a typed line was journaled")
        elif loader:
            fix = f"make this the last line of {rc_files[0]}, after PATH is set: {line}"
            yield Finding(shell, PROBLEM, f"{loader} has our hook, but {failure}", fix)
        else:
            yield Finding(shell, NOTE, "typed lines are not journaled", f"add to {rc_files[0]}: {line}")


def _try(probe: Probe, shell: str, program: str) -> str | None:
    """What went wrong, if anything. The leading spaces and the first line keep all this out of the user's history."""
    made = [probe.new_file() for _ in range(3)]
    forget = "" if shell == "fish" else "unset HISTFILE; "
    lines = [f" builtin echo >{shlex.quote(file)}" for file in made]
    lines[0] = f" {forget}builtin cd {shlex.quote(probe.root)};{lines[0]}"
    terminal = _Terminal(probe, [program, *_NO_HISTORY.get(shell, ()), "-i"])
    try:
        for line, file in zip(lines, made, strict=True):
            if not (terminal.type(line) and terminal.wait(Path(file).exists)):
                return f"the shell ran no typed line{terminal.complaint()}"
        # The third line has begun, so the hook after the second has been heard.
        return None if probe.was_journaled(made[1]) else f"a typed line was not journaled{terminal.complaint()}"
    finally:
        terminal.close()


class _Terminal:
    def __init__(self, probe: Probe, words: list[str]) -> None:
        self._fd, far_end = os.openpty()
        self._seen = b""
        fcntl.ioctl(far_end, termios.TIOCSWINSZ, struct.pack("4H", 50, 300, 0, 0))
        self._shell = subprocess.Popen(
            words,
            cwd=probe.root,
            env={**probe.environment, **_INSIDE_ALREADY, "TERM": "xterm"},
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(far_end)

    def wait(self, is_done: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            if time.monotonic() > deadline or self._shell.poll() is not None:
                return False
            if select.select([self._fd], [], [], 0.01)[0]:
                with suppress(OSError):
                    self._seen = (self._seen + (output := os.read(self._fd, 65536)))[-65536:]
                    if re.search(rb"\x1b\[0?c", output):  # fish 4 waits to hear what terminal this is
                        os.write(self._fd, b"\x1b[?62c")
        return True

    def _is_at_prompt(self) -> bool:
        """A line editor takes the terminal out of canonical mode."""
        with suppress(OSError, termios.error):
            return os.tcgetpgrp(self._fd) == self._shell.pid and not termios.tcgetattr(self._fd)[3] & termios.ICANON
        return False

    def type(self, line: str) -> bool:
        return self.wait(self._is_at_prompt) and os.write(self._fd, os.fsencode(line) + b"\r") > 0

    def complaint(self) -> str:
        """The first thing that the shell said about us, other than our own lines with the directory's name."""
        text = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", os.fsdecode(self._seen))
        said = [line.strip() for line in text.splitlines() if "ckpt" in line and "git-ckpt-doctor-" not in line]
        return f" ({said[0][:200]})" if said else ""

    def close(self) -> None:
        self._shell.send_signal(signal.SIGKILL)  # on any gentler signal it would write its history
        self._shell.wait()
        os.close(self._fd)
