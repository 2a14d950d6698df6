"""A checkpoint from the watcher's hints is the one that a full scan gives."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from support import IS_LONG_RUN
from watchers import KINDS, watcher_kind  # noqa: F401

from git_ckpt._native import lib
from git_ckpt.capture import watcher as watching
from git_ckpt.capture.checkpoint import take
from git_ckpt.git.repository import discover
from git_ckpt.store.items import Kind
from git_ckpt.workspace import Workspace

NAMES = ["a", "b", "c", "src", "build", "node_modules", "x.log", "__pycache__", "é\n"]


@pytest.fixture
def ws(project):
    with Workspace(discover(str(project.root))) as ws:
        yield ws


@pytest.fixture
def watcher(ws):
    watcher = watching.Watcher(ws.repo.root, ws.worktree.own_dir)
    yield watcher
    watcher.close()


def check(project, ws, watcher):
    """Takes a checkpoint from hints, and compares it with the disk and with a scan that has no table."""
    hints = watcher.hints(ws.worktree)
    hinted = take(ws, hints)
    items = dict(ws.store.manifests.walk(ws.store.state(hinted).manifest))
    recorded = {
        os.fsdecode(path): ws.store.blobs.read(item)
        for path, item in items.items()
        if item.kind <= Kind.SYMLINK and item.is_stored
    }
    on_disk = {path: content for path, (_, content) in project.snapshot().items() if content is not None}
    assert recorded == {
        path: content for path, content in on_disk.items() if "__pycache__/" not in path or path in recorded
    }

    with Workspace(ws.repo) as fresh, fresh.store.transaction(preview=True):
        fresh.worktree.table.manifest = None
        assert (
            list(fresh.store.manifests.diff(ws.store.state(hinted).manifest, fresh.store.state(take(fresh)).manifest))
            == []
        )
    return hints


def operate(project, chance, held):
    def path():
        return project.root.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))

    def existing():
        return project / chance.choice(sorted(project.snapshot()))

    def write(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(chance.randbytes(4).hex().encode())

    def disguised_write(target):
        times = target.stat()
        write(target)
        os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))

    def swap(a, b):
        a.rename(project / "swap")
        b.rename(a)
        (project / "swap").rename(b)

    def away_and_back(target):
        outside = target.rename(project / "../outside")
        try:
            write(outside / "added while away")
        finally:
            outside.rename(target)

    def recreate(target):
        shutil.rmtree(target)
        write(target / chance.choice(NAMES))

    operations = [
        lambda: write(path()),
        lambda: write(path()),
        lambda: write(existing()),
        lambda: disguised_write(existing()),
        lambda: path().mkdir(parents=True),
        lambda: existing().unlink(),
        lambda: shutil.rmtree(existing()),
        lambda: recreate(existing()),
        lambda: existing().rename(path()),
        lambda: existing().rename(existing()),
        lambda: swap(existing(), existing()),
        lambda: away_and_back(existing()),
        lambda: existing().chmod(chance.choice([0o700, 0o755, 0o750])),
        lambda: path().symlink_to(chance.choice(NAMES)),
        lambda: os.link(existing(), path()),
        lambda: os.truncate(existing(), chance.randint(0, 20)),
        lambda: held.append(os.open(existing(), os.O_WRONLY | os.O_APPEND)),
        lambda: held and os.write(chance.choice(held), b"more"),
        lambda: project.write(".gitignore", "\n".join(chance.sample(["*.log", "build/", "a", "node_modules/"], 2))),
        lambda: project.git("add", "--all", status=None),
    ]
    with suppress(OSError):
        chance.choice(operations)()


SEEDS = range(int(os.environ.get("GIT_CKPT_TEST_SEEDS", 8)))
RUNS = [(kind, seed) for kind in KINDS for seed in (SEEDS if kind == KINDS[0] or IS_LONG_RUN else SEEDS[:2])]


@pytest.mark.parametrize(("watcher_kind", "seed"), RUNS, indirect=["watcher_kind"])
def test_any_sequence_of_file_operations(project, ws, watcher, seed):
    chance, held, from_hints_alone = random.Random(seed), [], 0
    check(project, ws, watcher)
    for _ in range(15):
        for _ in range(chance.randint(1, 8)):
            operate(project, chance, held)
            if chance.random() < 0.3:
                watcher.drain()
        from_hints_alone += check(project, ws, watcher).is_complete
    for fd in held:
        os.close(fd)
    assert from_hints_alone


def test_a_write_through_a_link_that_is_then_removed(project, ws, watcher):
    os.link(project / "README.md", project / "src/alias")
    check(project, ws, watcher)
    project.write("src/alias", "through the other name\n")
    (project / "src/alias").unlink()
    check(project, ws, watcher)


only_inotify = pytest.mark.parametrize("watcher_kind", ["inotify"], indirect=True)


@only_inotify
@pytest.mark.linux("inotify")
def test_an_overflowing_queue_brings_a_full_scan(project, ws, watcher):
    check(project, ws, watcher)
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for _ in range(most // 2 + 1):  # alternating, or the kernel would merge them
        os.utime(project / "README.md")
        os.utime(project / ".env")
    project.write("deep/er/new", "no event is left for this\n")
    assert not check(project, ws, watcher).is_complete
    project.write("deep/er/new", "but it is watched now\n")
    assert check(project, ws, watcher).is_complete


@only_inotify
@pytest.mark.linux("inotify")
def test_reaching_the_watch_limit_brings_full_scans(project, ws, watcher, monkeypatch):
    check(project, ws, watcher)

    class Exhausted:
        ckpt_watch_remove = lib.ckpt_watch_remove

        def ckpt_watch_add(*_):
            return 28  # ENOSPC

    monkeypatch.setattr("git_ckpt.platform.inotify.lib", Exhausted)
    project.write("new/file", "one\n")
    check(project, ws, watcher)
    project.write("new/file", "two\n")
    assert not check(project, ws, watcher).is_complete
    assert "max_user_watches" in watcher.why_not


def test_a_checkpoint_by_another_process_does_not_mislead_it(project, ws, watcher):
    check(project, ws, watcher)
    project.write("brief", "")
    project.write("README.md", "edited\n")
    project.ckpt("save")
    (project / "brief").rename(project / "src/moved")
    assert check(project, ws, watcher).is_complete
