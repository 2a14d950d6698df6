"""A checkpoint that is finished while the next command already runs."""

import fcntl
import os
import shutil
import time

import pytest
import watchers
from hook_client import Session
from inprocess import gaps, in_process, sh  # noqa: F401

from git_ckpt.capture.contents import Contents
from git_ckpt.capture.walk import Walk
from git_ckpt.hook_service import HookService


class Shell:
    """Makes a shell's requests of the daemon's service, in this process and on a clock that the test moves."""

    def __init__(self, project, monkeypatch, watch):
        self._project, self._skipped, real = project, 0, time.clock_gettime
        self._calls = 0
        self.service = HookService(str(project.root), watch=watch, log=pytest.fail)
        monkeypatch.setattr(time, "clock_gettime", lambda clock: real(clock) + self._skipped)

    def send(self, verb, line):
        """Returns a function that has the daemon serve the request."""
        self._calls += 1
        self._deadline = time.clock_gettime(time.CLOCK_MONOTONIC) + 1000
        fields = {"verb": verb, "line": line, "session": os.getpid(), "call": self._calls, "status": 0}
        fields["environment"] = 1  # as after the daemon has asked for it
        request = {key: str(value) for key, value in {**fields, "deadline": int(self._deadline * 1000)}.items()}

        def serve():
            assert self.service.answer(request) == {}

        return serve

    def pass_deadline(self):
        time.sleep(0.03)  # not a wait for anything: it puts what came before into an earlier tick of the clock
        self._skipped += self._deadline - time.clock_gettime(time.CLOCK_MONOTONIC) + 0.001

    def give_up(self):
        """As the client does when its deadline passes."""
        self.pass_deadline()
        self._project.write(".git/ckpt/missed", "")

    def start(self, line):
        self.send("begin", line)()
        sh(self._project, line)


@pytest.fixture(params=[*watchers.KINDS, "full scan"])
def watcher_kind(request, home, monkeypatch):
    watchers.use(request.param, monkeypatch)
    return request.param


@pytest.fixture
def shell(watcher_kind, project, monkeypatch):
    project.ckpt("enable")
    shell = Shell(project, monkeypatch, watch=watcher_kind != "full scan")
    yield shell
    shell.service.close()


def once_before(monkeypatch, cls, method, action):
    real, pending = getattr(cls, method), [action]

    def patched(*arguments, **options):
        if pending:
            pending.pop()()
        return real(*arguments, **options)

    monkeypatch.setattr(cls, method, patched)


def entry_of(project, line):
    [entry] = [each for each in project.json("log") if each["command"] == line]
    return entry


COPY = "mkdir -p big/a big/b; for i in $(seq 60); do echo $i > big/a/$i; echo $i > big/b/$i; done"


@pytest.mark.parametrize("when", ["before the checkpoint", "before the scan", "before the files are read"])
@pytest.mark.parametrize("deletion", ["rm -r big", "rm -r big/a", "rm big/a/*", "rm big/a/7"])
def test_files_that_are_deleted_before_the_end_hook_has_them_are_a_gap(project, shell, monkeypatch, when, deletion):
    shell.start(COPY)
    serve_end = shell.send("end", COPY)
    serve_begin = shell.send("begin", deletion)

    def overtake():
        shell.give_up()
        sh(project, deletion)

    if when == "before the checkpoint":
        overtake()
    else:
        once_before(monkeypatch, *((Walk, "run") if when == "before the scan" else (Contents, "store")), overtake)
    serve_end()
    serve_begin()
    shell.send("end", deletion)()

    copy = entry_of(project, COPY)
    assert copy["missed"] and entry_of(project, deletion)["missed"]
    project.write("big/a/7", "put back by hand")
    found = gaps(project.json("restore", copy["id"], status=3))
    assert 0 < len(found) <= 3 and {kind for kind, _ in found} == {"unsettled"}
    assert project.read("big/a/7") == "put back by hand"


def test_each_of_several_late_checkpoints_knows_that_it_was_overtaken(project, shell):
    shell.start("echo one > src/one")
    waiting = [shell.send("end", "echo one > src/one")]
    for line in ("echo two > src/two", "rm src/two"):
        waiting.append(shell.send("begin", line))
        shell.give_up()
        sh(project, line)
        waiting.append(shell.send("end", line))
    for serve in waiting:
        serve()
    second = entry_of(project, "echo two > src/two")
    assert gaps(project.json("restore", second["id"], "--dry-run", status=3)) == [("unsettled", "src/.")]
    assert gaps(project.json("restore", entry_of(project, "rm src/two")["id"])) == []


@pytest.mark.parametrize(
    ("line", "unsettled"),
    [
        ("git add -A", [".git/index"]),
        ("git branch -q side", [".git/refs"]),
        ("git config a.b c", [".git/config"]),
        ("echo x >> a.log", ["a.log"]),
    ],
)
def test_the_next_commands_change_to_git_state_or_a_log_is_not_passed_off(project, shell, line, unsettled):
    shell.start("echo new > a.log")
    serve_end = shell.send("end", "echo new > a.log")
    shell.give_up()
    sh(project, line)
    serve_end()
    assert project.json("scope", entry_of(project, "echo new > a.log")["id"])["unsettled"] == unsettled


@pytest.mark.parametrize(("first", "second"), [("true", "rm -r src"), (COPY, "rm -r big")], ids=["old", "new"])
def test_undo_does_not_pass_over_the_command_that_overtook(project, shell, first, second):
    shell.start("echo wanted > work.txt")
    shell.send("end", "echo wanted > work.txt")()
    before = project.snapshot()
    shell.start(first)
    waiting = [shell.send("end", first), shell.send("begin", second)]
    shell.give_up()
    sh(project, second)
    for serve in (*waiting, shell.send("end", second)):
        serve()
    report = project.json("undo", status=3)
    assert report["taken_back"] == [entry_of(project, second)["id"]] and "missed" in dict(gaps(report))
    assert project.snapshot() == before


def test_a_late_end_hook_that_nothing_overtook_is_exact(project, shell):
    before = project.snapshot()
    shell.start(COPY)
    serve_end = shell.send("end", COPY)
    shell.pass_deadline()
    project.write("big/a/1", "a build goes on")
    serve_end()
    assert not entry_of(project, COPY)["missed"]
    assert project.json("undo")["verdict"] == "exact" and project.snapshot() == before


def test_a_late_begin_hook_that_had_read_everything_is_exact(project, shell, monkeypatch):
    shell.start("true")
    shell.send("end", "true")()
    project.write("src/app.py", "edited\n")
    before = project.snapshot()
    once_before(monkeypatch, Contents, "_check_databases", lambda: (shell.give_up(), sh(project, "rm src/app.py")))
    shell.send("begin", "rm src/app.py")()
    shell.send("end", "rm src/app.py")()
    assert project.json("undo")["verdict"] == "exact" and project.snapshot() == before


def test_a_late_begin_hook_does_not_take_the_commands_work_for_the_state_before_it(project, shell, monkeypatch):
    shell.start("true")
    shell.send("end", "true")()
    before = project.snapshot()
    project.write("src/app.py", project.read("src/app.py"))
    once_before(monkeypatch, Walk, "run", lambda: (shell.give_up(), shutil.rmtree(project / "src")))
    shell.send("begin", "rm -r src")()
    shell.send("end", "rm -r src")()
    assert "missed" in dict(gaps(project.json("undo", status=3)))
    assert project.snapshot() == before


def test_with_the_real_client_and_a_daemon_that_is_held_up(project):
    project.ckpt("enable")
    session = Session(project)
    session.begin(COPY)
    sh(project, COPY)
    project.write(".git/ckpt/hook-settings", "deadline=50\n")
    with open(project / ".git/ckpt/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        session.end(COPY)
        assert "the deadline passed" in session.begin("rm -r big").stderr
        shutil.rmtree(project / "big")
        session.end("rm -r big")
    assert gaps(project.json("restore", entry_of(project, COPY)["id"], status=3)) == [("unsettled", ".")]
