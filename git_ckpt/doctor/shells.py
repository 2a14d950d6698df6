"""Starts the user's shells as a terminal would, with their own rc files, and types a line into each."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import TIMEOUT, Probe
from git_ckpt.platform import files
from git_ckpt.platform.installation import RC_LINES
from git_ckpt.platform.terminals import ShellOnTerminal

_LOADS_OURS = re.compile(rb"^[^#\n]*ckpt['\"]? +init\b", re.MULTILINE)
_NO_HISTORY = {"zsh": ["-o", "hist_ignore_space"], "fish": ["--private"]}
# If an rc file attached to a multiplexer, we would type into the user's session. These say that it already has.
_INSIDE_ALREADY = {"TMUX": f"{os.devnull},0,0", "STY": "git-ckpt-doctor", "ZELLIJ": "0"}


def _rc_files(shell: str) -> list[str]:
    """The files that the shell may read at start-up. The first is where our line belongs."""
    home = os.path.expanduser("~")
    settings = files.config_home()
    directory, main_file, *patterns = {
        "bash": [home, ".bashrc", ".bash_profile", ".bash_aliases", ".profile", ".bashrc.d/*"],
        "zsh": [os.environ.get("ZDOTDIR") or home, ".zshrc", ".zshenv", ".zprofile", ".zlogin"],
        "fish": [f"{settings}/fish", "config.fish", "conf.d/*"],
    }[shell]
    others = (path for pattern in patterns for path in glob.glob(f"{glob.escape(directory)}/{pattern}"))
    return [f"{directory}/{main_file}", *others]


def _loads_ours(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and _LOADS_OURS.search(Path(path).read_bytes()) is not None
    return False


def check(probe: Probe) -> Iterator[Finding]:
    """Each shell whose rc files name our hook, and the login shell, which may load it by way of another file."""
    login = os.environ.get("SHELL", "")
    for shell, (line, _) in RC_LINES.items():
        is_login = os.path.basename(login) == shell
        program = shutil.which(login if is_login else shell)
        rc_files = _rc_files(shell)
        file_with_hook = next(filter(_loads_ours, rc_files), None)
        if not program or not (file_with_hook or is_login):
            continue
        failure = _type_lines(probe, shell, program)
        if failure is None:
            yield Finding(shell, OK, "a typed line was journaled")
        elif file_with_hook:
            fix = f"make this the last line of {rc_files[0]}, after PATH is set: {line}"
            yield Finding(shell, PROBLEM, f"{file_with_hook} has our hook, but {failure}", fix)
        else:
            yield Finding(shell, NOTE, "typed lines are not journaled", f"add to {rc_files[0]}: {line}")


def _type_lines(probe: Probe, shell: str, program: str) -> str | None:
    """What went wrong, if anything. The leading spaces and the first line keep all this out of the user's history."""
    made = [probe.new_file() for _ in range(3)]
    forget = "" if shell == "fish" else "unset HISTFILE; "
    lines = [f" builtin echo >{shlex.quote(file)}" for file in made]
    lines[0] = f" {forget}builtin cd {shlex.quote(probe.root)};{lines[0]}"
    words = [program, *_NO_HISTORY.get(shell, ()), "-i"]
    with closing(ShellOnTerminal(words, probe.root, {**probe.environment, **_INSIDE_ALREADY}, TIMEOUT)) as terminal:
        for line, file in zip(lines, made, strict=True):
            if not (terminal.type(line) and terminal.wait_until(Path(file).exists)):
                return f"the shell ran no typed line{_complaint(terminal.text)}"
        # The third line has begun, so the hook that ends the second has run.
        return None if probe.was_journaled(made[1]) else f"a typed line was not journaled{_complaint(terminal.text)}"


def _complaint(output: str) -> str:
    """The first thing that the shell said about us. Our own typed lines, which name the scratch directory, are not."""
    said = [line.strip() for line in output.splitlines() if "ckpt" in line and "git-ckpt-doctor-" not in line]
    return f" ({said[0][:200]})" if said else ""
