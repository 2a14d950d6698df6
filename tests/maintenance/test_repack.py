"""gc packs our objects in git with deltas and prunes them, and leaves alone all that is git's."""

import os
import random
import time

import pytest
from inprocess import in_process  # noqa: F401
from store_support import assert_sound, disk_use, is_kept, loose_object

from git_ckpt import api
from git_ckpt.git import packing
from git_ckpt.maintenance import repack


def record(project, path, *contents):
    """A command for each content. Returns their entries."""
    entries = []
    with api.open(project.root) as workspace:
        for content in contents:
            with workspace.record("write") as step:
                project.write(path, content)
            entries.append(step.id)
    return entries


def growing(count, size=200_000):
    start = random.Random(0).randbytes(size // 2).hex()
    return [start + "a line\n" * number for number in range(count)]


def object_files(project):
    return {path for path in (project / ".git/objects").rglob("*") if path.is_file()}


def has_object(project, content):
    oid = project.git("hash-object", "--stdin", stdin=content)
    return project.call("git", "cat-file", "-e", oid, status=None).returncode == 0


def everything(project, home):
    return disk_use(project / ".git/objects", project / ".git/ckpt/vault", *home.rglob("spares/*/objects"))


@pytest.fixture
def dropping(project):
    """A project whose next gc drops the checkpoint that had `passing`, which is in a pack of ours by now."""
    record(project, "notes", "passing", "latest")
    project.ckpt("gc")
    project.configure("[gc]\nmax_count = 1\nauto = false\n")
    return project


def test_an_appended_line_costs_a_line(project, home):
    versions = growing(7)
    record(project, "log", *versions[:2])
    project.ckpt("gc")
    before = everything(project, home)
    entries = record(project, "log", *versions[2:])
    assert everything(project, home) - before > 5 * 100_000

    project.ckpt("gc")

    assert everything(project, home) - before < 5 * 3000 and not any(is_kept(project, each) for each in versions)
    project.call("rm", "-rf", ".git")
    project.ckpt("recover")
    project.ckpt("restore", entries[0])
    assert project.read("log") == versions[2]
    assert_sound(project)


def test_whole_copies_are_packed_unasked_before_they_pile_up(project, home, monkeypatch):
    monkeypatch.setattr("git_ckpt.maintenance.schedule.MOST_UNPACKED_SIZE", 300_000)
    project.configure("[gc]\nauto = false\n")
    for content in growing(10):
        record(project, "log", content)
        assert disk_use(project / ".git/objects", *home.rglob("spares/*/objects")) < 600_000


def test_a_pack_without_deltas_gets_them_even_if_an_earlier_release_wrote_it(project):
    record(project, "log", *growing(4))
    ours = project.git("rev-list", "--objects", "--no-object-names", "--reflog", "--not", "HEAD")
    project.git("pack-objects", "--quiet", "--window=0", ".git/objects/pack/pack", stdin=ours)
    project.git("prune-packed")
    project.ckpt("gc")
    assert disk_use(project / ".git/objects") < 150_000
    assert_sound(project)


def test_files_of_gits_own_are_not_touched(project):
    project.git("repack", "--quiet", "-d")
    project.write("staged", "staged once")
    project.git("add", "staged")
    project.git("hash-object", "-w", "--stdin", stdin="dangling")
    theirs = object_files(project)
    record(project, "notes", "passing")
    project.git("rm", "--quiet", "--force", "staged")
    record(project, "notes", "latest")
    project.configure("[gc]\nmax_count = 1\n")

    project.ckpt("gc")

    assert theirs <= object_files(project) and not has_object(project, "passing")
    assert_sound(project)


@pytest.mark.parametrize(
    "use",
    [
        "git add notes",
        "git add notes && git commit -qm mine && git reset -q HEAD~",
        "git stash -qu",
        "git worktree add -q ../side && cp notes ../side && git -C ../side add notes",
    ],
)
def test_an_object_of_ours_that_git_has_come_to_use_stays(dropping, monkeypatch, use):
    dropping.call("sh", "-ec", f"printf passing > notes; {use}; printf latest > notes")
    monkeypatch.setattr(repack, "GRACE_SECONDS", 0)
    dropping.ckpt("gc")
    assert has_object(dropping, "passing")
    assert_sound(dropping)


def test_an_object_that_git_may_be_about_to_use_stays_for_a_while(dropping, monkeypatch):
    dropping.git("hash-object", "-w", "--stdin", stdin="passing")
    dropping.ckpt("gc")
    assert has_object(dropping, "passing")
    later = time.time() + packing.GRACE_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: later)
    dropping.ckpt("gc")
    assert not has_object(dropping, "passing")


def test_git_may_use_an_object_just_before_it_is_removed(dropping, monkeypatch):
    remove = packing.ObjectFiles.remove_unless_touched

    def stage_and_remove(*arguments):
        dropping.call("sh", "-ec", "printf passing > again; git add again")
        return remove(*arguments)

    monkeypatch.setattr(packing.ObjectFiles, "remove_unless_touched", stage_and_remove)
    dropping.ckpt("gc")
    assert dropping.git("show", ":again") == "passing"
    assert_sound(dropping)


@pytest.mark.parametrize(
    "script",
    [
        "git config gc.pruneExpire never",
        "git config core.repositoryFormatVersion 1 && git config extensions.preciousObjects true",
        "git multi-pack-index write",
        'for pack in .git/objects/pack/*.pack; do touch "${pack%pack}keep"; done',
        f'printf "{os.getpid()} $(uname -n)" > .git/gc.pid',
        "touch .git/index.lock",
    ],
    ids=["never", "precious", "multi-pack-index", "keep", "running gc", "running add"],
)
def test_nothing_is_pruned_that_git_wants_kept(dropping, script):
    dropping.call("sh", "-ec", script)
    assert dropping.json("gc")["dropped"] and has_object(dropping, "passing")
    assert_sound(dropping)


def test_a_commit_in_the_commit_graph_stays(dropping):
    old = dropping.git("rev-parse", "refs/ckpt/auto@{1}")
    dropping.git("commit-graph", "write", "--stdin-commits", stdin=old)
    dropping.ckpt("gc")
    dropping.git("commit-graph", "verify")
    assert not has_object(dropping, "passing")
    assert_sound(dropping)


@pytest.mark.parametrize("step", ["objects_in", "write_packs", "install", "remove", "remove_unless_touched"])
def test_git_gc_may_run_at_any_step(dropping, monkeypatch, step):
    record(dropping, "notes", "loose", "newest")
    original, calls = getattr(packing.ObjectFiles, step), []

    def after_git_gc(*arguments, **options):
        if not calls:
            calls.append(dropping.git("gc", "--quiet", "--prune=now"))
        return original(*arguments, **options)

    monkeypatch.setattr(packing.ObjectFiles, step, after_git_gc)
    dropping.ckpt("gc")
    assert calls and dropping.git("show", "refs/ckpt/auto:notes") == "newest"
    assert_sound(dropping)


def test_a_large_blob_is_published_loose_so_that_git_gc_finds_its_deltas(project):
    for number in range(250):
        project.write(f"many/{number}", str(number))
    record(project, "log", "line\n" * 300_000)
    assert loose_object(project, "refs/ckpt/auto:log").exists()
    assert not loose_object(project, "refs/ckpt/auto:many/0").exists()
