"""Runs commands under the observer, in a workspace that has a directory `../out` for a neighbour."""

import os
import shlex
import signal
import stat
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from support import Project

from git_ckpt.outside import observer, observer_log
from git_ckpt.outside.zones import Zones


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def state(pid):
    """A process's state as ps shows it, with Z for one that is gone."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


def reasons(seen):
    return [spot.reason.value for spot in seen.blind_spots]


def plan_for(root, environment=os.environ):
    return observer.plan(Zones([str(root)], environment), environment.get("PATH"))


def tool_line(command):
    """What Claude Code hands to its shell prefix for a tool call."""
    return f"shopt -u extglob || true && eval {shlex.quote(command)} < /dev/null && pwd -P >| /dev/null"


class Scene:
    def __init__(self, top):
        self.top, self.workspace, self.out = top, Project(top / "workspace"), Project(top / "out")
        self.workspace.write("src/a", "a\n")
        self.out.write("file", "old\n", 0o644)
        self.plan = plan_for(self.workspace.root)
        self.runs, self.started = 0, []

    def line(self, command, **changes):
        """The words that run a shell line, or a list of words, with a new log."""
        self.runs += 1
        self.log = str(self.top / f"log-{self.runs}")
        words = ["sh", "-ec", command] if isinstance(command, str) else command
        return observer.command_line(replace(self.plan, **changes), self.log, words)

    def run(self, command, status=0, **changes):
        self.done = self.workspace.call(*self.line(command, **changes), status=status)
        return self.read()

    def start(self, command, **changes):
        """Starts a command in a session of its own, and waits for its first line of output."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        words = self.line(command, **changes)
        process = subprocess.Popen(words, cwd=self.workspace.root, start_new_session=True, **pipes)
        self.started.append(process)
        self.greeting = process.stdout.readline().strip()
        return process

    def converse(self, process, line):
        print(line, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    def stop(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass

    def read(self, *offsets):
        return observer_log.read(self.log, *offsets)

    def keeper_and_supervisor(self):
        start = Path(self.log, "log").read_bytes().split(b"\0")[1]
        return [int(pid) for pid in start.split()[2:]]

    def written(self, seen):
        return sorted(os.path.relpath(os.fsdecode(path), self.workspace.root) for path in seen.written)

    def old(self, seen):
        """By path from the top: its old text, None if it was absent, "directory", or why it was not saved."""

        def describe(old):
            if old.outcome is not observer_log.Outcome.SAVED:
                return old.outcome.value
            if old.metadata is None:
                return None
            return "directory" if stat.S_ISDIR(old.metadata.mode) else Path(old.content).read_text()

        return {os.path.relpath(os.fsdecode(path), self.top): describe(old) for path, old in seen.old_files.items()}
