"""gc and publishing are paused at each long step while hooks run, in the same worktree and in another.

The hooks run in the paused thread, on connections and locks of their own. So one that had to wait would never return,
and waiting is turned into a failure.
"""

import fcntl
import os
import time
from pathlib import Path

import pytest
from hook_client import Session
from inprocess import in_process  # noqa: F401
from store_support import assert_sound

from git_ckpt.capture import eviction, publish, retention
from git_ckpt.git.objects import ObjectWriter
from git_ckpt.git.packing import ObjectFiles
from git_ckpt.git.repository import discover
from git_ckpt.hook_service import HookService
from git_ckpt.maintenance import background, gc, reflogs, repack
from git_ckpt.store.lock import Locks
from git_ckpt.workspace import Workspace


class Hooked:
    """A worktree whose hooks are answered in this process."""

    def __init__(self, project):
        self.project = project
        self._service = HookService(str(project.root), watch=False, log=pytest.fail)
        self.close = self._service.close
        self.last = None

    def change(self, word, *, publishes=False):
        self.project.write(".env", f"private-{word}")
        self.project.write("notes", f"public-{word}")
        if publishes:  # a hook does so itself once a ref has changed
            self.project.git("tag", os.urandom(4).hex())
        assert self._service.answer({"verb": "editor"}) == {}
        self.last = word

    def assert_last_is_whole(self):
        self.project.run("rm .env notes")
        self.project.ckpt("undo")
        assert (self.project.read(".env"), self.project.read("notes")) == (
            f"private-{self.last}",
            f"public-{self.last}",
        )


@pytest.fixture
def worktrees(project, tmp_path):
    project.git("worktree", "add", "--quiet", str(tmp_path / "side"))
    project.ckpt("enable")
    both = [Hooked(project), Hooked(type(project)(tmp_path / "side"))]
    yield both
    for each in both:
        each.close()


@pytest.fixture
def pause(monkeypatch):
    """`pause(owner, name, work)` does the work just before the first call of a function. Returns the pauses so far."""
    pauses = []
    flock = fcntl.flock

    def without_waiting(file, operation):
        try:
            flock(file, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            if operation & fcntl.LOCK_NB:
                raise
            pytest.fail("a hook had to wait for a lock")

    is_paused = False

    def pause(owner, name, work):
        original = getattr(owner, name)

        def paused(*arguments, **options):
            nonlocal is_paused
            if not is_paused and name not in pauses:
                is_paused = True
                pauses.append(name)
                with monkeypatch.context() as patch:
                    patch.setattr(fcntl, "flock", without_waiting)
                    work()
                is_paused = False
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, paused)
        return pauses

    return pause


GC_STEPS = [
    (ObjectWriter, "finish"),
    (repack, "our_objects"),
    (ObjectFiles, "write_packs"),
    (ObjectFiles, "remove"),
    (repack, "measure"),
    (retention, "mark_kept"),
    (eviction, "choose"),
    (retention, "mark_everything"),
    (retention.Marks, "catch_up"),
    (reflogs, "write_thinned_commits"),
    (reflogs, "replacements"),
    (ObjectFiles, "remove_unless_touched"),
]


def test_hooks_pass_a_gc_at_every_step(project, worktrees, pause):
    for word in ("one", "two", "three"):
        worktrees[0].change(word)
    project.configure("[gc]\nmax_count = 1\n")

    def hooks():
        worktrees[0].change(f"at {len(pauses)}", publishes=len(pauses) % 3 == 0)
        worktrees[1].change(f"beside {len(pauses)}", publishes=len(pauses) % 3 == 1)

    for step in GC_STEPS:
        pauses = pause(*step, hooks)
    with Workspace(discover(str(project.root))) as ws:
        assert gc.collect(ws).dropped >= 3

    assert sorted(pauses) == sorted(name for _, name in GC_STEPS)
    assert_sound(project)


@pytest.mark.parametrize("publishes", [False, True])
def test_content_that_gc_was_about_to_remove_is_found_again(project, worktrees, pause, monkeypatch, publishes):
    """The hooks come after the last marking that holds no lock, and find their content in the vault."""
    for word in ("one", "two", "three"):
        worktrees[0].change(word)
    project.configure("[gc]\nmax_count = 1\n")
    catch_up = retention.Marks.catch_up

    def hooks():
        for worktree, word in zip(worktrees, ("one", "two"), strict=True):
            worktree.change(word, publishes=publishes)

    def then_pause(marks):
        catch_up(marks)
        pause(Locks, "between_hooks", hooks)

    monkeypatch.setattr(retention.Marks, "catch_up", then_pause)
    with Workspace(discover(str(project.root))) as ws:
        gc.collect(ws)

    assert worktrees[1].last == "two"
    assert_sound(project)
    for worktree in worktrees:
        worktree.assert_last_is_whole()


@pytest.mark.parametrize("step", [(publish.Publisher, "add"), (publish, "_move_ref"), (Locks, "let_others_in")])
@pytest.mark.parametrize("publishes", [False, True])
def test_hooks_pass_the_daemons_publishing(project, worktrees, pause, monkeypatch, step, publishes):
    monkeypatch.setattr(publish, "_REF_UPDATES_AT_ONCE", 1)
    for word in ("one", "two"):
        worktrees[0].change(word)
    pauses = pause(*step, lambda: [each.change("meanwhile", publishes=publishes) for each in worktrees])

    with Workspace(discover(str(project.root))) as ws:
        background.run(ws, pytest.fail)
        publish.publish(ws.repo, ws.store, ws.journal)
        commits = [each.commit for each in ws.journal.checkpoints.live_in_repository() if each.workspace == "main"]

    assert pauses and project.git("log", "--walk-reflogs", "--format=%H", "refs/ckpt/auto").split() == commits[::-1]
    assert project.git("show", "refs/ckpt/auto:notes") == "public-meanwhile"
    assert_sound(project)


@pytest.mark.linux("/proc/locks")
def test_the_daemon_answers_while_its_child_is_held_up(project):
    project.configure("[hooks]\ndeadline = 100\n[daemon]\nidle_seconds = 0.05\n")
    project.ckpt("enable")
    session = Session(project)
    with open(project / ".git/ckpt/publishing-lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        session.type("echo one > notes")
        waiter = f":{os.fstat(lock.fileno()).st_ino} "
        while not any("->" in line and waiter in line for line in Path("/proc/locks").read_text().splitlines()):
            time.sleep(0.01)
        session.type("echo two > notes")
    with open(project / ".git/ckpt/daemon.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)  # until it has gone
    assert project.git("show", "refs/ckpt/auto:notes") == "two"
