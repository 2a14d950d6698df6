"""One worktree is stopped at a fixed point of its work, and another works meanwhile."""

import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest
from forked import ForkedProject
from hook_client import Session
from store_support import assert_sound, in_store

from git_ckpt import api
from git_ckpt.attribution import changes
from git_ckpt.capture import borrowing, checkpoint, contents
from git_ckpt.git.repository import discover
from git_ckpt.resources import drivers
from git_ckpt.restore import apply, preflight, protocol
from git_ckpt.store import database, vault
from git_ckpt.workspace import Workspace


@pytest.fixture
def other(project, tmp_path):
    project.configure("[hooks]\ndeadline = 30\n")
    project.git("worktree", "add", "--quiet", str(tmp_path / "other"))
    project.ckpt("save", "start")
    linked = ForkedProject(tmp_path / "other")
    linked.ckpt("save", "start")
    return linked


@contextmanager
def stopped_at(monkeypatch, owner, name, project, work):
    """Runs `work` on the project's workspace in a thread, which waits at its first call of `owner.name`."""
    arrived, go_on = threading.Event(), threading.Event()
    original = getattr(owner, name)

    def stop(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        arrived.set()
        assert go_on.wait(100)
        return original(*arguments, **options)

    def run():
        try:
            with api.open(project.root) as workspace:
                return work(workspace)
        finally:
            arrived.set()

    monkeypatch.setattr(owner, name, stop)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(run)
        try:
            assert arrived.wait(100)
            assert not done.done(), done.result()
            yield
        finally:
            go_on.set()
        done.result()


def fill(project, count=database.ROWS_AT_ONCE + 20):
    for number in range(count):
        project.write(f"node_modules/many/{number}.js", f"module {number}\n")


def assert_restores(project, name, expected):
    project.sh("rm -rf .env node_modules src")
    project.ckpt("restore", name)
    assert project.snapshot() == expected


def spare_rows(project, table):
    spare = project.json("status")["spare"]["directory"]
    rows = []
    for directory in (project / ".git/ckpt", f"{spare}/store"):
        with closing(sqlite3.connect(f"{directory}/journal.db")) as db:
            rows.append(sorted(db.execute(f"SELECT * FROM {table}"), key=repr))
    return rows


@pytest.mark.parametrize(
    ("owner", "name"),
    [(contents.Contents, "store"), (borrowing, "sync_all"), (changes, "attribute"), (vault.Vault, "prepare")],
)
def test_a_hook_does_not_wait_for_another_worktrees_checkpoint(project, other, monkeypatch, owner, name):
    project.ckpt("enable")
    fill(project)
    project.write("src/new.py", "staged\n")
    project.git("add", "src/new.py")
    with stopped_at(monkeypatch, owner, name, project, lambda workspace: workspace.save("big")):
        # The same content as the other is storing, and a commit, which is published at once.
        Session(other).type("echo module 7 > .env; git commit --quiet --allow-empty -m typed")
        (typed,) = [each for each in other.json("log") if each["kind"] == "command"]
        assert ".env" in typed["paths"] and not typed["missed"]
    assert_restores(project, "big", project.snapshot())
    assert_restores(other, str(typed["id"]), other.snapshot())
    assert_sound(project)
    for table in ("entries", "checkpoints", "blobs", "packs"):
        ours, spare = spare_rows(project, table)
        assert spare == ours


def test_a_save_does_not_wait_for_the_dump_before_another_worktrees_command(project, other, monkeypatch):
    project.configure('[[state]]\nname = "db"\ncapture = "echo rows"\nrestore = "true"\nrule = "migration"\n')
    project.write("manage.py", "")

    def migrate(workspace):
        return workspace.run([sys.executable, "manage.py", "migrate"])

    with stopped_at(monkeypatch, drivers.Driver, "capture", project, migrate):
        other.write(".env", "meanwhile\n")
        other.call("git", "ckpt", "save", "meanwhile")
    assert in_store(project, "rows\n")
    assert_sound(project)


@pytest.mark.parametrize(
    ("owner", "name"), [(preflight, "check_plan"), (apply.Applier, "run"), (protocol, "read_back")]
)
def test_a_save_does_not_wait_for_another_worktrees_restore(project, other, monkeypatch, owner, name):
    wanted = project.snapshot()
    project.sh("rm -r node_modules .env")
    with stopped_at(monkeypatch, owner, name, project, lambda workspace: workspace.restore("start")):
        other.write(".env", "meanwhile\n")
        other.call("git", "ckpt", "save", "meanwhile")
    assert project.snapshot() == wanted
    assert_restores(other, "meanwhile", other.snapshot())


def test_a_large_checkpoint_lets_others_write_between_its_batches_of_rows(project, other):
    fill(project, 3 * database.ROWS_AT_ONCE)
    with Workspace(discover(str(project.root))) as ws:
        written, commit = [ws.store.db.total_changes], ws.store.before_commit
        ws.store.before_commit = lambda: (commit(), written.append(ws.store.db.total_changes))
        checkpoint.take(ws)
    assert len(written) > 6
    assert max(after - before for before, after in pairwise(written)) < 2 * database.ROWS_AT_ONCE


def test_rows_that_went_ahead_of_a_failed_transaction_are_harmless_and_collected(project, other):
    fill(project)
    with Workspace(discover(str(project.root))) as ws:
        before = set(ws.store.vault.sizes())
        with pytest.raises(ZeroDivisionError), ws.store.transaction():
            checkpoint.take(ws)
            raise ZeroDivisionError
        left = set(ws.store.vault.sizes()) - before
        assert len(left) > database.ROWS_AT_ONCE
        assert_sound(project)
        project.sh("rm -r node_modules/many")
        project.ckpt("gc")
        assert left.isdisjoint(ws.store.vault.sizes())


def test_two_transactions_append_to_different_packs_and_one_may_fail(project, other):
    with Workspace(discover(str(project.root))) as first, Workspace(discover(str(other.root))) as second:
        with pytest.raises(ZeroDivisionError), first.store.transaction():
            lost = first.store.vault.put(b"lost" * (1 << 19))
            first.store.vault.put(b"shared")
            with second.store.transaction():
                kept = [second.store.vault.put(content) for content in (b"shared", b"kept")]
            raise ZeroDivisionError
        with first.store.transaction():
            kept.append(first.store.vault.put(b"later"))
        assert [second.store.vault.read(hash) for hash in kept] == [b"shared", b"kept", b"later"]
        assert not second.store.vault.has(lost)


def test_nobody_is_alone_while_another_worktree_is_at_work_and_trying_holds_nobody_up(project, other):
    with Workspace(discover(str(project.root))) as first, Workspace(discover(str(other.root))) as second:
        with first.store.locked():
            with second.store.locked():
                assert not first.store.locks.try_to_be_alone()
                assert not second.store.locks.try_to_be_alone()  # the failed try has kept its share
            assert first.store.locks.try_to_be_alone()
            assert not second.store.try_lock()
        assert second.store.try_lock()


def test_tasks_that_two_worktrees_update_at_once_lose_nothing(project, other):
    project.ckpt("task", "save", "shared", "--goal", "both")
    with ThreadPoolExecutor() as pool:
        words = ("git", "ckpt", "task", "save", "shared", "--decision")
        jobs = [pool.submit(where.call, *words, f"by {at}") for at, where in enumerate([project, other] * 2)]
    assert [job.result().returncode for job in jobs] == [0] * 4
    assert sorted(project.json("task", "resume", "shared")["decisions"]) == [f"by {at}" for at in range(4)]
