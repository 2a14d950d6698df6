"""gc compresses the vault, and converts what earlier releases stored."""

import shutil

import pytest
from inprocess import in_process, sh  # noqa: F401
from old_vault import make_old
from store_support import assert_sound, corrupt, hash_of, in_store, noise, sql, vault_files, vault_size

from git_ckpt.git.repository import discover
from git_ckpt.store import compression, packs, runs
from git_ckpt.workspace import Workspace

SECRET = "KEY=first-secret\n"


def opened(project):
    return Workspace(discover(str(project.root)))


@pytest.fixture
def saved(project, monkeypatch):
    """The project's files, which are saved as `one`. Runs and packs are small, so that there are several."""
    monkeypatch.setattr(compression, "_RUN_SIZE", 20_000)
    monkeypatch.setattr(packs, "_COMPRESSED_PACK_SIZE", 20_000)
    for number in range(200):
        project.write(f"node_modules/many/{number}.js", f"exports.value = '{number}';\n{noise(0, 1000)}")
    project.write("node_modules/bundle.js", noise(1, 100_000))
    project.ckpt("save", "one")
    return project.snapshot()


def assert_restores(project, state, name="one"):
    sh(project, "rm -rf node_modules build .env")
    project.ckpt("restore", name)
    assert project.snapshot() == state
    assert_sound(project)


def is_all_compressed(project):
    return sql(project, "SELECT count(*) FROM blobs WHERE run IS NULL") == [(0,)]


def test_similar_small_files_shrink_together(project, saved):
    before = vault_size(project)
    assert not sql(project, "SELECT 1 FROM blobs WHERE run NOT NULL")
    assert project.json("gc")["size"] == vault_size(project) < before / 3
    assert is_all_compressed(project)
    compressed = [path.read_bytes() for path in vault_files(project)]
    project.ckpt("gc")
    assert [path.read_bytes() for path in vault_files(project)] == compressed
    assert_restores(project, saved)


@pytest.mark.parametrize("lost", [".git/ckpt/journal.db", ".git"])
def test_compressed_packs_serve_a_rebuilt_journal_and_a_recovery(project, saved, lost):
    project.ckpt("gc")
    sh(project, f"rm -rf {lost} {lost}-wal {lost}-shm")
    if lost == ".git":
        project.ckpt("recover")
    else:
        shutil.rmtree(project.root.parent / "home/.local/state")
        project.ckpt("fsck")
    assert_restores(project, saved)
    project.ckpt("purge", ".env")
    assert not in_store(project, SECRET)


def test_a_dropped_blob_leaves_its_run(project, saved):
    project.configure("[gc]\nmax_days = 0\n")
    project.ckpt("gc")
    assert in_store(project, SECRET)
    project.write(".env", "KEY=second\n")
    project.ckpt("save", "two")
    project.ckpt("drop", "one")
    project.ckpt("gc")
    assert not in_store(project, SECRET)
    assert_restores(project, project.snapshot(), "two")


def test_a_damaged_run_is_found_and_mended_from_the_workspace(project, saved):
    project.ckpt("gc")
    corrupt(project, hash_of(project.read("node_modules/many/100.js")))
    assert project.json("fsck", "--dry-run", status=1)["damaged"]
    assert project.json("fsck")["repaired"]
    assert_restores(project, saved)


def test_a_damaged_blob_is_not_compressed(project, saved):
    corrupt(project, hash_of(SECRET))
    project.ckpt("gc")
    assert sql(project, "SELECT hash FROM blobs WHERE run IS NULL") == [(hash_of(SECRET),)]
    assert project.json("fsck")["repaired"]


def while_compressing(project, monkeypatch, work):
    """Does some work after the first blobs have been read, and before they are committed."""
    commit, done = compression._commit, []

    def work_first(*arguments):
        if not done:
            done.append(True)
            work()
        commit(*arguments)

    monkeypatch.setattr(compression, "_commit", work_first)
    with opened(project) as ws:
        compression.compress_new(ws.store)
    assert done


def test_a_save_goes_on_meanwhile_and_keeps_what_it_appends(project, saved, monkeypatch):
    project.write(".env", "KEY=second\n")
    later = project.snapshot()
    while_compressing(project, monkeypatch, lambda: project.ckpt("save", "two"))
    assert_restores(project, saved)
    assert_restores(project, later, "two")


def test_what_is_purged_meanwhile_does_not_come_back(project, saved, monkeypatch):
    monkeypatch.setattr(compression, "_RUN_SIZE", 1 << 20)
    while_compressing(project, monkeypatch, lambda: project.ckpt("purge", ".env"))
    assert not in_store(project, SECRET)
    assert_sound(project)


def test_a_hook_compresses_nothing(project, saved, monkeypatch):
    project.ckpt("gc")
    monkeypatch.setattr(runs, "compress", None)
    project.run("echo more >> node_modules/bundle.js")
    project.ckpt("undo")
    assert project.snapshot() == saved


def test_gc_converts_what_a_release_stored(project, saved):
    states, log = {"one": saved}, noise(2, 4_300_000)
    for name in ("two", "three"):
        project.write("build/log", log := log + name)
        project.write("node_modules/many/7.js", name)
        project.ckpt("save", name)
        states[name] = project.snapshot()
    make_old(project)
    assert vault_size(project) > 8_600_000
    old = (project / ".git/ckpt/vault/packs/old.pack").read_bytes()
    assert_restores(project, states["two"], "two")
    assert (project / ".git/ckpt/vault/packs/old.pack").read_bytes() == old

    assert project.json("gc")["size"] == vault_size(project) < 2_600_000
    assert {path.read_bytes()[:4] for path in vault_files(project)} == {b"CKP2"}
    assert sql(project, "SELECT max(size) FROM blobs") == [(16384,)]
    for name, state in states.items():
        assert_restores(project, state, name)


def test_a_damaged_large_file_is_left_for_fsck(project):
    project.write("build/log", log := noise(2, 4_300_000))
    project.ckpt("save", "one")
    make_old(project)
    corrupt(project, hash_of(log))
    project.ckpt("gc")
    assert project.json("fsck")["repaired"]
    assert_restores(project, project.snapshot())
