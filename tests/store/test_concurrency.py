"""Many processes at once, in several worktrees. Whatever the order, every acknowledged save restores."""

import os
from concurrent.futures import ThreadPoolExecutor

import faults
from hook_client import Session
from store_support import assert_sound
from support import Project

from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace

ROUNDS = int(os.environ.get("CKPT_ROUNDS", "4"))


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def test_eight_first_saves_at_once(project):
    saved = together(*(lambda name=f"save-{number}": project.json("save", name) for number in range(8)))
    assert sorted(each["id"] for each in saved) == list(range(1, 9))
    assert len(project.json("list")) == 8
    assert_sound(project)


def test_only_one_save_gets_a_name(project):
    done = together(*[lambda: project.ckpt("save", "same", status=None)] * 4)
    assert sorted(each.returncode for each in done) == [0, 1, 1, 1]
    assert all("already exists" in each.stderr for each in done if each.returncode)


def test_eight_saves_while_one_is_killed_holding_the_lock(project, tmp_path):
    project.ckpt("save", "first")
    project.write(".env", "KEY=second\n")
    library, state = faults.build(tmp_path), project.snapshot()
    # Each save writes a commit of its own, and only under the lock.
    others = [lambda name=f"save-{number}": project.ckpt("save", name) for number in range(7)]
    (done, _), *_ = together(
        lambda: faults.run(library, project, ["save", "killed"], "kill", on="tmp_obj_ckpt"), *others
    )
    assert done.returncode == -9
    project.ckpt("save", "later")
    assert len(project.json("list")) == 9
    assert_sound(project)
    project.write(".env", "gone")
    project.ckpt("restore", "save-3")
    assert project.snapshot() == state


def test_a_reader_follows_a_blob_that_a_gc_has_just_moved(project, monkeypatch):
    project.configure("[gc]\nmax_days = 0\n")
    project.run("echo waste > .env")
    project.run("echo wanted > .env")
    with Workspace(discover(str(project.root))) as ws:
        item = ws.store.manifests.lookup(ws.store.state(ws.journal.checkpoints.newest()).manifest, b".env")
        ws.store.vault.finish(None)
        real = os.open

        def open_after_a_gc(path, *rest, **options):
            if str(path).endswith(".pack"):
                monkeypatch.setattr(os, "open", real)
                project.ckpt("gc")
            return real(path, *rest, **options)

        monkeypatch.setattr(os, "open", open_after_a_gc)
        assert ws.store.blobs.read(item) == b"wanted\n"


def test_saves_hooks_restores_and_both_gcs_in_three_worktrees(project, tmp_path):
    project.configure("[gc]\nmax_count = 3\n[hooks]\ndeadline = 100\n")
    project.git("config", "core.filesRefLockTimeout", "20000")  # git waits only 0.1 s for any other writer of a ref
    for name in ("hooked", "restoring"):
        project.git("worktree", "add", "--quiet", str(tmp_path / name))
    hooked, restoring = Project(tmp_path / "hooked"), Project(tmp_path / "restoring")
    project.ckpt("enable")
    expected = []

    def change(where, word):
        where.write(".env", f"KEY={word}\n")
        where.write(f"new/{word}", word)

    def save(where, name):
        where.ckpt("save", name)
        expected.append((where, name, where.snapshot()))

    def saving():
        for number in range(ROUNDS):
            change(project, f"main-{number}")
            save(project, f"main-{number}")

    def typing():
        session = Session(hooked)
        for number in range(4 * ROUNDS):
            assert session.begin("make").stderr == ""
            change(hooked, f"typed-{number}")
            session.end("make")
        save(hooked, "typed")

    def going_back():
        restoring.ckpt("save", "start")
        start = restoring.snapshot()
        for number in range(ROUNDS):
            change(restoring, f"undone-{number}")
            restoring.ckpt("restore", "start")
            assert restoring.snapshot() == start

    def reading():
        for _ in range(ROUNDS):
            hooked.ckpt("log")
            project.ckpt("fsck", "--dry-run")

    def collecting(*words):
        return lambda: [project.call("git", *words) for _ in range(ROUNDS)]

    together(saving, typing, going_back, reading, collecting("gc", "--quiet"), collecting("ckpt", "gc"))

    project.git("gc", "--quiet", "--prune=now")
    assert_sound(project)
    restoring.ckpt("undo")
    assert restoring.read(".env") == f"KEY=undone-{ROUNDS - 1}\n"
    for where, name, state in expected:
        where.call("sh", "-c", "rm -r .env new")
        where.ckpt("restore", name)
        assert where.snapshot() == state
