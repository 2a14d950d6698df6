"""What an earlier release stored opens whole."""

import sqlite3
from contextlib import closing

import pytest
from inprocess import in_process, sh  # noqa: F401
from support import ODD_BYTE

from git_ckpt.journal import migration

FORMAT_1 = """
    DROP TABLE changes;
    CREATE TABLE changes (
        entry INTEGER NOT NULL,
        checkpoint INTEGER NOT NULL,
        path BLOB NOT NULL,
        PRIMARY KEY (checkpoint, path, entry)
    ) WITHOUT ROWID;
    CREATE INDEX changes_by_entry ON changes (entry);
    CREATE INDEX changes_by_path ON changes (path);
    DROP TABLE content;
    DROP TABLE outside_files;
    ALTER TABLE entries DROP COLUMN last_begun;
    ALTER TABLE packs DROP COLUMN plain_size;
    ALTER TABLE blobs DROP COLUMN run;
    ALTER TABLE blobs DROP COLUMN whole_size;
    PRAGMA user_version = 1;
"""


def journal(project):
    return closing(sqlite3.connect(project / ".git/ckpt/journal.db", isolation_level=None))


def layout(db):
    names = db.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
    return names, db.execute("PRAGMA table_info(changes)").fetchall(), db.execute("PRAGMA user_version").fetchall()


@pytest.fixture
def history(project):
    """What the journal said and how it was laid out, before it was taken back to format 1."""
    project.ckpt("save", "start")
    project.run("echo new > src/new.py; rm -r node_modules; git add src")
    project.write(b"odd %s\nname" % ODD_BYTE, "")
    project.run("echo more >> README.md")
    said = project.json("log"), project.json("restore", "start", "-n")["changes"]
    with journal(project) as db:
        fresh, rows = layout(db), db.execute("SELECT entry, checkpoint, paths FROM changes").fetchall()
        db.executescript(FORMAT_1)
        for entry, checkpoint, paths in rows:
            db.executemany(
                "INSERT INTO changes VALUES (?, ?, ?)", [(entry, checkpoint, p) for p in paths.split(b"\0")[1:]]
            )
    return said, fresh


def test_a_journal_of_format_1_says_what_it_said(project, history):
    assert (project.json("log"), project.json("restore", "start", "-n")["changes"]) == history[0]
    with journal(project) as db:
        assert layout(db) == history[1]
    project.ckpt("undo")
    project.ckpt("undo")
    assert project.read("node_modules/pad/index.js") == "module.exports = 'pad';\n"
    project.ckpt("fsck")


def test_an_upgrade_that_is_interrupted_changes_nothing(project, history, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with journal(project) as db:
        before = list(db.iterdump())
    with monkeypatch.context() as patch:
        patch.setattr(migration, "encode", interrupt)
        project.ckpt("log", status=130)
    with journal(project) as db:
        assert list(db.iterdump()) == before
    assert project.json("log") == history[0][0]
