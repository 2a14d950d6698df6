"""Plays commands and edits on a clock that moves only when a test says so. The hooks are served in this process.

A test file gets the fixture by `pytest_plugins = "scenes"`.
"""

import hashlib
import json
import os
import subprocess
import time
from bisect import bisect_right
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from git_ckpt.attribution import announcements
from git_ckpt.attribution.writes import Interval
from git_ckpt.hook_service import HookService


class Clock:
    """Stands in for `time.time`, and turns the real times of files into its own."""

    def __init__(self, scratch):
        self._scratch = scratch
        self._real, self._shown = [0], [time.time() - 1]
        self.passes(1)

    def time(self):
        return self._shown[-1]

    def of(self, real):
        return self._shown[bisect_right(self._real, real) - 1]

    def _stamp(self):
        self._scratch.touch()
        return self._scratch.stat().st_ctime

    def passes(self, seconds):
        last = self._stamp()
        while (stamp := self._stamp()) == last:  # until the file system's clock ticks
            pass
        self._real.append(stamp)
        self._shown.append(self._shown[-1] + seconds)


class Scene(ExitStack):
    def __init__(self, project, clock, *, watch):
        super().__init__()
        self.project, self.clock, self.passes = project, clock, clock.passes
        self._service = HookService(str(project.root), watch=watch, log=pytest.fail)
        self.callback(self._service.close)
        self._terminals, self._calls = {}, count()

    def _shell(self, name):
        if name not in self._terminals:
            self._terminals[name] = self.enter_context(subprocess.Popen("cat", stdin=subprocess.PIPE))
            self.callback(self._terminals[name].kill)
        return self._terminals[name].pid

    def hook(self, verb, **fields):
        assert self._service.answer({"verb": verb, **{key: str(value) for key, value in fields.items()}}) == {}

    @contextmanager
    def running(self, line, status=0, terminal="left"):
        """The block stands for all that happens while the line runs."""
        self.passes(2)
        self.hook("begin", line=line, session=self._shell(terminal), call=next(self._calls))
        yield
        self.hook("end", line=line, session=self._shell(terminal), status=status)

    def types(self, line, terminal="left"):
        with self.running(line, terminal=terminal):
            self.does(line)

    def does(self, script):
        self.project.call("sh", "-ec", script)

    def edits(self, path, text="typed by a person\n"):
        self.passes(2)
        self.project.write(path, text)
        self.passes(2)

    def announces(self, path, event="saved", text=None, **more):
        """Leaves an announcement as the client does, and has its checkpoint taken."""
        fields = {"editor": "nvim", "event": event, "path": str(self.project / path), **more}
        if event == "saved" and "sha256" not in fields:
            fields["sha256"] = hashlib.sha256((text or self.project.read(path)).encode()).hexdigest()
        self.project.write(f".git/ckpt/{announcements.DIRECTORY}/{next(self._calls):04}", json.dumps(fields))
        self.hook("editor")

    def saves(self, path, text="typed by a person\n"):
        self.project.write(path, text)
        self.announces(path)

    def origins(self):
        """For each changed path, its candidates: a line, an editor, or `outside`."""
        found = {}
        for entry in self.project.json("log"):
            for path in entry["paths"]:
                found.setdefault(path, set()).add(entry["command"] or entry.get("editor", "outside"))
        return found


@pytest.fixture
def watch():
    """Whether the hooks hear the file system's events, as the daemon's do."""
    return True


@pytest.fixture
def scene(project, tmp_path, monkeypatch, watch):
    clock, real_ctime, real_read, real_written = (
        Clock(tmp_path / "tick"),
        Interval._ctime,
        announcements._read,
        announcements._written_at,
    )

    def ctime(interval, path):
        real = real_ctime(interval, path)
        return real and clock.of(real)

    def read(file, root):
        announcement = real_read(file, root)
        return announcement and announcement._replace(time=clock.of(announcement.time))

    def written_at(root, path):
        real = real_written(root, path)
        return real and clock.of(real)

    monkeypatch.setattr(time, "time", clock.time)
    monkeypatch.setattr(Interval, "_ctime", ctime)
    monkeypatch.setattr(announcements, "_read", read)
    monkeypatch.setattr(announcements, "_written_at", written_at)
    project.ckpt("enable")
    os.utime(project / ".git/ckpt/enabled", (0, 0))
    project.ckpt("save", "start")
    with Scene(project, clock, watch=watch) as scene:
        yield scene
