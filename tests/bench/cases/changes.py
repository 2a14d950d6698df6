"""What a small change to a large ignored file or directory costs, before any `gc` or compression."""

import os
import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from blake3 import blake3

import trees
from daemons import hooked
from disk import disk_use, size_of
from lab import Lab, present
from prepare import commit_everything
from report import Row, under_kilobytes, versus, within
from sandbox import Sandbox
from tools import Ckpt, Restic

CHANGES = 20
ROWS = 100_000
BARE_HASH = "a bare BLAKE3 of it"


def appended_log(lab: Lab) -> list[Row]:
    """The disk for a line appended to a 54 MB log."""
    return _disk(lab, "a line appended to a 54 MB log", partial(_write_log, megabytes=54), _append, kilobytes=100)


def database_rows(lab: Lab) -> list[Row]:
    """The disk for ten scattered rows of a 50 MB SQLite file."""

    def create(data: Path) -> None:
        with closing(sqlite3.connect(data / "app.db")) as db, db:
            db.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT)")
            db.executemany("INSERT INTO notes VALUES (?, ?)", ((id, os.urandom(240).hex()) for id in range(ROWS)))

    def update(data: Path) -> None:
        rows = [(os.urandom(240).hex(), id) for id in random.sample(range(ROWS), 10)]
        with closing(sqlite3.connect(data / "app.db")) as db, db:
            db.executemany("UPDATE notes SET text = ? WHERE id = ?", rows)

    return _disk(lab, "ten scattered rows of a 50 MB SQLite file", create, update, kilobytes=500)


def wide_directory(lab: Lab) -> list[Row]:
    """The disk for one changed file of 5,000 in a directory."""

    def create(data: Path) -> None:
        for number in range(5000):
            (data / f"record{number}.json").write_text(f'{{"id": {number}}}\n')

    def edit(data: Path) -> None:
        trees.edit([data / f"record{random.randrange(5000)}.json"])

    return _disk(lab, "one file of 5,000 in a directory", create, edit, kilobytes=30)


def hook_after_append(lab: Lab) -> list[Row]:
    """A begin hook after a line is appended to a 200 MB log."""
    with lab.temporary_tree() as box:
        data = _ignored_directory(box)
        _write_log(data, 200)
        ckpt = Ckpt(box)
        ckpt.save()
        with hooked(ckpt) as hooks:

            def hook() -> float:
                _append(data)
                return hooks.call()

            times = lab.medians({Ckpt.label: hook, BARE_HASH: partial(_time_to_hash, data / "server.log")})
    return versus("A hook after a line is appended to a 200 MB log", times, {BARE_HASH: within(1.5)})


def _disk(
    lab: Lab, title: str, create: Callable[[Path], None], change: Callable[[Path], None], kilobytes: int
) -> list[Row]:
    """The average of some commands that each make the change, against a backup after each."""
    sizes: dict[str, float] = {}
    with lab.temporary_tree() as box:
        data = _ignored_directory(box)
        create(data)
        ckpt = Ckpt(box)
        ckpt.save()
        ckpt.box.run("git", "ckpt", "gc")  # Or compressing the first version would pass for a saving.
        before = sum(disk_use(box).values())
        for _ in range(CHANGES):
            change(data)
            ckpt.box.run("git", "ckpt", "run", "--", "true")
        ckpt.box.run("git", "ckpt", "log")  # It publishes what is waiting.
        sizes[Ckpt.label] = (sum(disk_use(box).values()) - before) / CHANGES
        if present(Restic):
            restic = Restic(box, data.name)
            restic.save()
            before = size_of(restic.store)
            for _ in range(lab.slow_runs):
                change(data)
                restic.save()
            sizes[Restic.label] = (size_of(restic.store) - before) / lab.slow_runs
    return versus(f"Disk for {title}", sizes, {Restic.label: under_kilobytes(kilobytes)}, "bytes")


def _ignored_directory(box: Sandbox) -> Path:
    (box.cwd / ".gitignore").write_text("data/\n")
    commit_everything(box)
    (box.cwd / "data").mkdir()
    return box.cwd / "data"


def _write_log(data: Path, megabytes: int) -> None:
    with (data / "server.log").open("w") as log:
        log.writelines(f"{os.urandom(100).hex()[1:]}\n" for _ in range(megabytes * 5000))


def _append(data: Path) -> None:
    trees.edit([data / "server.log"])


def _time_to_hash(path: Path) -> float:
    """On one thread, in this process."""
    time.sleep(0.05)  # The end hook is answered before it is done.
    start = time.perf_counter()
    hasher = blake3()
    with path.open("rb", buffering=0) as file:
        while block := file.read(trees.MEBIBYTE):
            hasher.update(block)
    hasher.digest()
    return time.perf_counter() - start
