"""A checkpoint that something races is a state that existed, or says in which paths it may not be."""

import itertools
import os
import random
import time

import faults
import pytest
import watchers
from inprocess import gaps, in_process, sh  # noqa: F401
from store_support import noise
from support import IS_LONG_RUN

from git_ckpt.capture import settle
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hints import FULL_SCAN
from git_ckpt.capture.watcher import Watcher
from git_ckpt.git.repository import discover
from git_ckpt.scan import batches
from git_ckpt.scan.table import StatTable
from git_ckpt.store.items import Kind
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree


class Racer:
    """Calls `act(place)` before each directory is listed, and with `READ` before each batch of files is read."""

    READ = "the contents"

    def __init__(self, monkeypatch):
        self.act = lambda place: None
        self.full_scans = 0
        scan, read = StatTable.scan, batches.read

        def scan_one_by_one(table, directories=None):
            self.full_scans += directories is None
            listings = []
            for directory in sorted(table.directories() if directories is None else directories):
                self.act(os.fsdecode(directory))
                listings += scan(table, [directory])
            return listings

        def read_later(*arguments):
            self.act(self.READ)
            return read(*arguments)

        def no_scan_ahead(worktree, early, dry_run=False):
            return worktree._store.locked(dry_run=dry_run)

        monkeypatch.setattr(StatTable, "scan", scan_one_by_one)
        monkeypatch.setattr(batches, "read", read_later)
        monkeypatch.setattr(Worktree, "scanning_ahead", no_scan_ahead)

    def at(self, **actions):
        """Acts every time that one of these directories is about to be listed."""
        self.act = lambda place: actions.get(place or "root", lambda: None)()

    def stop(self):
        self.act = lambda place: None


@pytest.fixture
def racer(monkeypatch):
    return Racer(monkeypatch)


@pytest.fixture
def tree(empty):
    empty.write(".gitignore", "build/\n")
    for path in ("x/file", "x/deep/one", "x/count", "y/deep/two", "y/count", "y/keep", "build/out"):
        empty.write(path, path)
    empty.commit()
    return empty


@pytest.fixture
def ws(tree):
    with Workspace(discover(str(tree.root))) as ws:
        yield ws


@pytest.fixture(params=["full scan", *(watchers.KINDS if IS_LONG_RUN else watchers.KINDS[:1])])
def hints(request, ws, monkeypatch):
    """A function that gives the hints for the next checkpoint."""
    if request.param != "full scan":
        watchers.use(request.param, monkeypatch)
    watcher = Watcher(ws.repo.root, ws.worktree.own_dir)
    yield (lambda: watcher.hints(ws.worktree)) if request.param != "full scan" else (lambda: FULL_SCAN)
    watcher.close()


def on_disk(project):
    return {path: content for path, (_, content) in project.snapshot().items()}


def recorded(ws, checkpoint):
    items = ws.store.manifests.walk(ws.store.state(checkpoint).manifest)
    return {os.fsdecode(path): ws.store.blobs.read(item) if item.kind == Kind.FILE else None for path, item in items}


def flip(project, a, b):
    """Renames whichever of two paths exists to the other."""
    (project / a).rename(project / b) if (project / a).exists() else (project / b).rename(project / a)


def swap(project, a, b):
    """Each step is a function, so that the states between them count as having existed."""
    pairs = ((a, "../spare"), (b, a), ("../spare", b))
    return [lambda old=old, new=new: (project / old).rename(project / new) for old, new in pairs]


def toggle(project, path):
    (project / path).unlink() if (project / path).exists() else project.write(path, "new")


def count_up(project, path):
    project.write(path, project.read(path) + "+")


RACES = {
    "renamed in place": lambda p: [lambda: flip(p, "x/file", "x/other")],
    "renamed across directories": lambda p: [lambda: flip(p, "x/file", "y/file")],
    "directory renamed": lambda p: [lambda: flip(p, "x/deep", "y/deeper")],
    "directories swapped": lambda p: swap(p, "x", "y"),
    "created and deleted": lambda p: [lambda: toggle(p, "x/new"), lambda: toggle(p, "y/new")],
    "written as a pair": lambda p: [lambda: count_up(p, "x/count"), lambda: count_up(p, "y/count")],
}


@pytest.mark.parametrize("race", RACES)
def test_a_race_at_any_two_points_settles_into_a_state_that_existed(tree, ws, hints, racer, race):
    take(ws, hints())
    raced = 0
    for points in itertools.combinations([0, 1, 2, 3, 4, 6], 2):
        for directory in ("x", "y"):  # so that the watcher has both listed, and there is content to read
            count_up(tree, f"{directory}/count")
        existed, counter = [on_disk(tree)], itertools.count()

        def act(_, points=points, existed=existed, counter=counter):
            if next(counter) in points:
                for step in RACES[race](tree):
                    step()
                    existed.append(on_disk(tree))

        racer.act = act
        checkpoint = take(ws, hints())
        racer.stop()
        raced += len(existed) > 1  # a pass with the watcher has fewer points
        assert ws.store.state(checkpoint).unsettled == frozenset()
        assert recorded(ws, checkpoint) in existed, points
        assert recorded(ws, take(ws, hints())) == on_disk(tree), points
    assert raced >= 12


def dodge(tree, racer):
    """Keeps `file` out of whichever of `x` and `y` is about to be listed."""

    def leave(here, there):
        return lambda: (tree / here / "file").exists() and flip(tree, f"{here}/file", f"{there}/file")

    racer.at(x=leave("x", "y"), y=leave("y", "x"))


def test_a_file_that_dodges_every_pass_is_unsettled_under_both_names(tree, ws, hints, racer):
    take(ws, hints())
    count_up(tree, "x/count")
    count_up(tree, "y/count")
    dodge(tree, racer)
    assert ws.store.state(take(ws, hints())).unsettled == {b"x/file", b"y/file"}
    racer.stop()
    checkpoint = take(ws, hints())
    assert (recorded(ws, checkpoint), ws.store.state(checkpoint).unsettled) == (on_disk(tree), frozenset())


def test_a_restore_does_not_delete_what_the_checkpoint_may_have_missed(tree, racer):
    tree.ckpt("save")
    dodge(tree, racer)
    assert tree.json("save", "raced")["unsettled"] == ["x/file", "y/file"]
    racer.stop()
    tree.write("x/later", "")
    assert gaps(tree.json("restore", "raced", "--", "y/keep", "x/count")) == []
    assert gaps(tree.json("restore", "raced", "--", "x", status=3)) == [("unsettled", "x/file")]
    assert gaps(tree.json("restore", "raced", status=3)) == [("unsettled", "x/file"), ("unsettled", "y/file")]
    assert tree.read("x/file") == "x/file" and not (tree / "x/later").exists()


def test_without_inotify_the_names_in_a_busy_directory_are_unknown(tree, racer, monkeypatch):
    monkeypatch.setattr("git_ckpt.platform.inotify.is_local", lambda _: False)
    tree.ckpt("save")
    dodge(tree, racer)
    assert tree.json("save", "raced")["unsettled"] == ["x/.", "y/."]
    racer.stop()
    sh(tree, "touch x/later x/deep/later; echo edited > x/count")
    assert gaps(tree.json("restore", "raced", "--", "x/file", status=3)) == [("unsettled", "x/.")]
    assert gaps(tree.json("restore", "raced", status=3)) == [("unsettled", "x/."), ("unsettled", "y/.")]
    assert sorted(os.listdir(tree / "x")) == ["count", "deep", "file", "later"]
    assert (os.listdir(tree / "x/deep"), tree.read("x/count")) == (["one"], "x/count")


def test_a_directory_that_is_never_in_its_place_is_not_deleted(tree, racer):
    tree.ckpt("save")
    racer.act = lambda place: (
        place in ("x/deep", "x/moved") and (tree / place).exists() and flip(tree, "x/deep", "x/moved")
    )
    assert tree.json("save", "raced")["unsettled"] == ["x/deep", "x/moved"]
    racer.stop()
    before = tree.snapshot()
    tree.ckpt("restore", "raced", status=3)
    assert tree.snapshot() == before


def test_a_pair_that_is_always_rewritten_is_a_gap(tree, racer):
    tree.ckpt("save")
    racer.at(y=lambda: [count_up(tree, f"{each}/count") for each in "xy"])
    assert tree.json("save", "raced")["unsettled"] == ["x/count", "y/count"]


@pytest.mark.parametrize(("times", "unsettled"), [(1, []), (1000, ["x/name-a", "x/name-b"])])
def test_a_rename_between_readdir_and_lstat(tree, tmp_path, times, unsettled):
    tree.write("x/name-a", "precious")
    tree.ckpt("save")
    script = "cd x; mv name-a name-b 2>/dev/null || mv name-b name-a"
    done, _ = faults.run(faults.build(tmp_path), tree, ["save", "raced"], "race", times, "/x/name-", script)
    assert done.returncode == 0 and tree.json("scope", "raced")["unsettled"] == unsettled
    tree.ckpt("restore", "raced", status=3 if unsettled else 0)
    assert [file.read_text() for file in (tree / "x").glob("name-*")] == ["precious"]


def test_a_commit_during_a_pass_is_seen_whole_or_not_at_all(tree, ws, racer):
    first = take(ws)
    commits = iter(["echo new > y/keep; git commit -qam new"])
    racer.at(y=lambda: sh(tree, next(commits, "")))
    state = ws.store.state(checkpoint := take(ws))
    assert recorded(ws, checkpoint)["y/keep"] == b"new\n" and not state.unsettled
    assert state.head.commit == tree.git("rev-parse", "HEAD") != ws.store.state(first).head.commit


def test_a_repeat_in_a_full_vault_keeps_what_the_first_pass_stored(tree, racer):
    for fill in "ab":
        tree.write("build/old", random.Random(fill).randbytes(200_000))
        tree.run("true")
    tree.run("rm build/old")
    tree.ckpt("gc")  # publishes them, so that they may be dropped
    tree.configure('[vault]\nmax_size = "600 KiB"\n')
    tree.write("build/first", noise(1, 70_000))
    growth = iter([1000, 250_000])
    racer.at(build=lambda: (size := next(growth, 0)) and tree.write("build/second", str(size)[1] * size))
    tree.ckpt("save", "raced")
    racer.stop()
    assert tree.json("fsck", "--dry-run")["ok"]
    assert tree.ckpt("show", "raced:build/first").stdout == noise(1, 70_000)


# What must not cost a repeat, or make anything partial


def test_a_change_behind_the_scan_needs_no_second_pass(tree, ws, racer):
    take(ws)
    before, racer.full_scans = on_disk(tree), 0
    settle._wait_for_next_tick(ws.worktree)
    racer.at(y=lambda: sh(tree, "echo late > x/count; rm x/file"))
    checkpoint = take(ws)
    assert (recorded(ws, checkpoint), racer.full_scans) == (before, 1)


@pytest.mark.parametrize("path", ["server.log", "nohup.out", "build/out", "x/.file.swp", "x/__pycache__/a.pyc"])
def test_a_log_or_a_cache_that_keeps_growing_is_not_unsettled(tree, ws, hints, racer, path):
    tree.write(path, "first line")
    take(ws, hints())
    count_up(tree, path)
    racer.act = lambda _: count_up(tree, path)
    assert ws.store.state(take(ws, hints())).unsettled == frozenset()


def rebuild(tree, output):
    tree.write(f"{output}.tmp", str(time.monotonic_ns()))
    (tree / f"{output}.tmp").rename(tree / output)


def test_build_output_costs_a_big_tree_no_second_scan(tree, ws, racer, monkeypatch):
    take(ws)
    monkeypatch.setattr(settle, "_MANY_FILES", 5)
    racer.full_scans = 0
    racer.at(build=lambda: rebuild(tree, "build/out"))
    assert ws.store.state(take(ws)).unsettled == {b"build/.", b"build/out"}
    assert racer.full_scans == 1


@pytest.mark.parametrize("output", ["build/out", "generated"])
def test_a_busy_build_does_not_make_an_unrelated_undo_partial(tree, racer, output):
    rebuild(tree, output)
    tree.ckpt("save")
    racer.act = lambda _: rebuild(tree, output)
    tree.run("rm x/file; touch new")
    report = tree.json("undo")
    assert (report["verdict"], [each["path"] for each in report["changes"]]) == ("exact", ["new", "x/file"])


@pytest.mark.parametrize("output", ["server.log", "build/out"])
def test_what_something_else_writes_before_during_and_after_a_command_is_kept(tree, output):
    tree.write("write", f"echo line >> {output}")
    tree.run("sh write")
    sh(tree, "sh write")
    tree.run("rm x/file; sh write")
    sh(tree, "sh write")
    tree.run("sleep 0; sh write")
    sh(tree, "sh write")
    written = tree.read(output)
    report = tree.json("undo")
    assert (report["verdict"], report["kept"]) == ("exact", [output])
    assert (tree.read("x/file"), tree.read(output)) == ("x/file", written)


@pytest.mark.parametrize(
    ("output", "script", "is_edited_after"),
    [("build/out", "sh write", False), ("build/out", "sh write build", True), ("y/keep", "sh write", True)],
    ids=["only before", "named by the command", "a source"],
)
def test_other_edits_around_a_command_do_not_excuse_its_change(tree, output, script, is_edited_after):
    tree.write("write", f"echo clobbered > {output}")
    tree.ckpt("save")
    tree.write(output, "before")
    tree.run(script)
    if is_edited_after:
        tree.write(output, "after")
        assert gaps(tree.json("undo", status=3)) == [("conflict", output)]
    else:
        assert gaps(tree.json("undo")) == [] and tree.read(output) == "before"


def test_undoing_the_deletion_of_an_unsettled_file_is_a_gap(tree, racer):
    tree.ckpt("save")
    racer.at(build=lambda: (tree / "build/out").exists() and tree.write("build/out", str(time.monotonic_ns())))
    tree.run("rm build/out")
    racer.stop()
    assert gaps(tree.json("undo", status=3)) == [("unsettled", "build/out")]
    assert (tree / "build/out").exists()


# The clock


@pytest.fixture
def shift_clock(monkeypatch):
    """Moves our readings of the file system's clock by some seconds. The files keep their ctimes."""
    real = Worktree.clock
    return lambda seconds: monkeypatch.setattr(Worktree, "clock", lambda self: real(self) + seconds * 10**9)


def test_after_the_clock_steps_back_files_from_the_future_are_read_again_and_are_settled(tree, ws, racer, shift_clock):
    take(ws)
    shift_clock(-3600)
    tree.write("x/file", "y/file")
    racer.full_scans = 0
    checkpoint = take(ws)
    assert (recorded(ws, checkpoint), ws.store.state(checkpoint).unsettled) == (on_disk(tree), frozenset())
    assert racer.full_scans == 1
    assert all(listing.changed for listing in ws.worktree.table.scan([b"x", b"y"]))


def test_a_step_back_during_a_pass_hides_no_race(tree, ws, racer, shift_clock):
    take(ws)
    shift_clock(3600)  # so what is written during the first pass is stamped an hour before its start
    moves = iter([lambda: (shift_clock(0), flip(tree, "x/file", "y/file"))])
    racer.at(y=lambda: next(moves, lambda: None)())
    assert recorded(ws, take(ws)) == on_disk(tree)


def test_timestamps_of_whole_seconds_do_not_leave_a_new_file_unsettled(tree, ws, racer, monkeypatch):
    """There, a file that was written just before the scan is as new as the next scan, too."""
    take(ws)
    real, tick = settle.Evidence, ws.worktree.clock()
    monkeypatch.setattr(settle, "Evidence", lambda _: real(tick))
    monkeypatch.setattr("git_ckpt.platform.inotify.is_local", lambda _: False)
    tree.write("x/deep/new", "")
    checkpoint = take(ws)
    assert (recorded(ws, checkpoint), ws.store.state(checkpoint).unsettled) == (on_disk(tree), frozenset())
