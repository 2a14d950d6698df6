"""Checkpoints from events as FSEvents gives them: late, merged, dropped, or not at all.

watchdog's real emitter runs on a stand-in for its C module, which reports what a test tells it to.
"""

import os
import queue
import sys
from types import SimpleNamespace

import pytest
from test_watcher import check, ws  # noqa: F401

from git_ckpt.capture.watcher import Watcher
from git_ckpt.git.repository import discover
from git_ckpt.platform.tree_watch import events
from git_ckpt.workspace import Workspace

MUST_SCAN, KERNEL_DROPPED, ROOT_CHANGED, MOUNT = 0x1, 0x4, 0x20, 0x40
CREATED, REMOVED, RENAMED, MODIFIED, CLONED = 0x100, 0x200, 0x800, 0x1000, 0x400000
FILE, DIRECTORY, HARD_LINK = 0x10000, 0x20000, 0x100000


class FSEvents:
    """Holds events back until a marker is removed, and then gives them in one batch, with the marker's last."""

    def __init__(self, root):
        self._root = root
        self._held, self._batches = [], queue.SimpleQueue()
        self.is_silent = False

    def tell(self, path, flags, inode_of=None):
        inode = (self._root / inode_of).lstat().st_ino if inode_of else 1
        self._held.append((os.path.normpath(self._root / path), inode, flags, 0))

    def on_unlink(self, path):
        if b"/marker-" in os.fsencode(path) and not self.is_silent:
            self.tell(os.fsdecode(path), CREATED | REMOVED | FILE)
            self._batches.put(list(zip(*self._held, strict=True)))
            self._held = []

    def stream(self, paths, latency):
        (self.watched,) = paths
        return self

    def run(self, callback, started):
        started()
        while batch := self._batches.get():
            callback(*batch)

    def stop(self):
        self._batches.put(None)


@pytest.fixture
def fsevents(project, monkeypatch):
    stand_in, unlink = FSEvents(project.root), os.unlink
    module = SimpleNamespace(Stream=stand_in.stream)
    monkeypatch.setitem(sys.modules, "_watchdog_fsevents", module)
    monkeypatch.setattr("watchdog.observers.fsevents._fsevents", module)
    from git_ckpt.platform.tree_watch.fsevents import start

    monkeypatch.setenv("GIT_CKPT_WATCHER", "watchdog")
    monkeypatch.setattr(events, "_start", start)
    monkeypatch.setattr(events, "_REPORTS_WRITES_AT_CLOSE", True)
    monkeypatch.setattr(events, "_PATIENCE", 60)
    monkeypatch.setattr(os, "unlink", lambda path, **options: (unlink(path, **options), stand_in.on_unlink(path))[0])
    return stand_in


@pytest.fixture
def watcher(project, ws, fsevents):  # noqa: F811
    watcher = Watcher(ws.repo.root, ws.worktree.own_dir)
    check(project, ws, watcher)
    yield watcher
    watcher.close()


@pytest.fixture
def needs_full_scan(project, ws, watcher):  # noqa: F811
    """A function that takes a checkpoint, which must be right either way."""
    return lambda: not check(project, ws, watcher).is_complete


def test_merged_events_are_enough(project, fsevents, watcher, needs_full_scan):
    assert watcher.has_seen_nothing()
    project.sh("echo saved > src/.tmp; mv src/.tmp src/app.py; cp README.md clone")
    fsevents.tell("src/.tmp", CREATED | MODIFIED | RENAMED | FILE, inode_of="src/app.py")
    fsevents.tell("src/app.py", RENAMED | FILE, inode_of="src/app.py")
    fsevents.tell("clone", CLONED | FILE)
    assert not watcher.has_seen_nothing()
    assert {b"src/.tmp", b"src/app.py"} in watcher.activity().renames
    assert not needs_full_scan()

    project.sh("mv node_modules ../away; echo changed > ../away/pad/index.js; mv ../away node_modules")
    fsevents.tell("node_modules", RENAMED | DIRECTORY, inode_of="node_modules")
    assert not needs_full_scan()

    project.sh("rm -r src; mkdir -p src/deep; echo new > src/deep/new")
    fsevents.tell("src", CREATED | REMOVED | DIRECTORY)
    assert not needs_full_scan()
    project.write("src/deep/new", "still watched\n")
    fsevents.tell("src/deep/new", CREATED | MODIFIED | FILE)
    assert not needs_full_scan()

    for path in (".git/index", "../elsewhere/file", "../project2/file"):
        fsevents.tell(path, MODIFIED | FILE)
    assert watcher.has_seen_nothing()


def test_any_doubt_brings_a_full_scan(project, fsevents, watcher, needs_full_scan):
    doubts = [
        ("src", MUST_SCAN),
        ("/", MUST_SCAN | KERNEL_DROPPED),
        ("", ROOT_CHANGED),
        ("volume", MOUNT),
        ("README.md", 0),
        ("gone", CREATED | MODIFIED | REMOVED | FILE),  # it may have been a link to another
        ("__pycache__/link", MODIFIED | HARD_LINK | FILE),
        ("SRC/util.py", MODIFIED | FILE),
    ]
    for path, flags in doubts:
        project.write("src/app.py", f"{path} {flags}")
        fsevents.tell(path, flags)
        assert needs_full_scan(), path
        assert watcher.has_seen_nothing()


def test_a_marker_proves_nothing_after_a_burst(project, fsevents, watcher, needs_full_scan, monkeypatch):
    monkeypatch.setattr(events, "_BURST_SECONDS", 600)
    for number in range(1000):
        fsevents.tell(f"__pycache__/{number}", CREATED | FILE)
    project.write("src/app.py", "its event has been overtaken\n")
    assert not watcher.has_seen_nothing()
    assert needs_full_scan()
    monkeypatch.setattr(events, "_BURST_SECONDS", 0)
    needs_full_scan()
    assert not needs_full_scan()


def test_a_write_to_a_file_that_stays_open_is_seen(project, watcher, needs_full_scan):
    with open(project / "src/app.py", "ab", buffering=0) as file:
        needs_full_scan()
        for _ in range(2):
            assert watcher.has_seen_nothing()
            file.write(b"no event comes of this\n")
            assert not watcher.has_seen_nothing()
            assert not needs_full_scan()


def test_a_silent_stream_is_waited_for_once_and_never_believed(
    project, fsevents, watcher, needs_full_scan, monkeypatch
):
    fsevents.is_silent = True
    project.write("src/app.py", "unheard\n")
    monkeypatch.setattr(events, "_PATIENCE", 0.01)
    assert not watcher.has_seen_nothing()
    monkeypatch.setattr(events, "_PATIENCE", 1e9)
    assert needs_full_scan()
    project.write("src/app.py", "unheard again\n")
    assert needs_full_scan()


def test_one_stream_covers_a_linked_worktree_and_its_markers(project, fsevents, tmp_path):
    project.git("worktree", "add", "--quiet", "../linked")
    with Workspace(discover(str(tmp_path / "linked"))) as linked:
        watcher = Watcher(linked.repo.root, linked.worktree.own_dir)
        try:
            assert fsevents.watched == str(tmp_path)
            watcher.hints(linked.worktree)
            watcher.watch([b""])
            fsevents.tell("README.md", MODIFIED | FILE)
            assert watcher.has_seen_nothing()
            fsevents.tell("../linked/README.md", MODIFIED | FILE)
            assert watcher.hints(linked.worktree).paths == {b"README.md"}
            watcher.watch([os.fsencode(project / "src")])  # as for `scope.include`
            assert watcher.fd is None
            assert "is outside the workspace" in watcher.why_not
        finally:
            watcher.close()
