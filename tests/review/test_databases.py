"""A SQLite file's diff."""

import re
import sqlite3
import struct
from contextlib import closing

import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt import api

START = """
    CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE);
    CREATE TABLE old (a);
    CREATE TABLE same (a);
    INSERT INTO users (name) VALUES ('ann'), ('bob'), ('cy');
    INSERT INTO old VALUES (1);
"""


def execute(scene, script, path="dev.db"):
    with scene.workspace.record("sql") as step, closing(sqlite3.connect(scene.project / path)) as db:
        db.create_collation("own", lambda a, b: (a > b) - (a < b))
        db.executescript(script)
    return step.id


def test_it_names_tables_schema_and_rows(scene):
    created = execute(scene, START)
    migrated = execute(
        scene,
        """
        ALTER TABLE users ADD COLUMN age;
        DELETE FROM users WHERE id = 1;
        UPDATE users SET name = 'BOB' WHERE id = 2;
        INSERT INTO users (name) VALUES ('secret-di'), ('secret-ed');
        DROP TABLE old;
        CREATE TABLE "new\n\x1b""one" (a);
        CREATE INDEX by_name ON users (name);
        PRAGMA user_version = 2;
        """,
    )
    assert scene.project.ckpt("diff", created, migrated).stdout == (
        "# dev.db: SQLite database\n"
        "#   index by_name: created\n"
        "#     + CREATE INDEX by_name ON users (name)\n"
        "#   pragma user_version: changed\n"
        "#     + PRAGMA user_version = 2\n"
        '#   table new\\n\\e"one: created, 0 rows\n'
        '#     + CREATE TABLE "new\n'
        '#     + \\e""one" (a)\n'
        "#   table old: dropped, 1 row\n"
        "#   table users: altered, 3 -> 4 rows (2 added, 1 removed, 1 changed)\n"
        "#     - CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE)\n"
        "#     + CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE, age)\n"
    )
    [database] = scene.project.json("log", "-p", "-1")[0]["databases"]
    assert database["tables"][-1] == {
        "name": "users",
        "old_rows": 3,
        "new_rows": 4,
        "added": 2,
        "removed": 1,
        "changed": 1,
    }
    stat = scene.project.ckpt("show", created, "--stat").stdout
    assert "dev.db | Bin 0 -> " in stat and stat.endswith("#   table users: created, 3 rows\n")
    scene.project.write("dev.db", "")
    assert "#   table users: dropped, 4 rows\n" in scene.workspace.diff(migrated).patch


def test_rows_are_counted_in_every_kind_of_table(scene):
    wide = ", ".join(f"c{number}" for number in range(1200))
    cases = {  # the definition, the rows, the change, and how many it adds, removes and changes
        "keyless": ("(a)", "(1), (1), (2)", "DELETE FROM T WHERE rowid = 1; UPDATE T SET a = 3 WHERE a = 2", (1, 2, 0)),
        "renumbered": ("(a)", "(1), (2)", "UPDATE T SET rowid = rowid + 5", None),
        "pairs": (
            "(a, b, c, PRIMARY KEY (a, b)) WITHOUT ROWID",
            "(1, 1, 1), (1, 2, 1)",
            "UPDATE T SET c = b",
            (0, 0, 1),
        ),
        "typed": ("(a PRIMARY KEY, b)", "(1, 1), (2, NULL), (NULL, 3)", "UPDATE T SET b = '1' WHERE a = 1", (0, 0, 1)),
        "shadowing": ("(rowid, oid, _rowid_)", "(1, 1, 1)", "INSERT INTO T SELECT * FROM T", (1, 0, 0)),
        "collated": ("(a TEXT PRIMARY KEY COLLATE own, b)", "('x', 1), ('y', 1)", "UPDATE T SET b = 2", (0, 0, 2)),
        "wide": (f"({wide})", f"({', '.join('0' * 1200)})", "UPDATE T SET c1199 = x'ff'", (1, 1, 0)),
        "rekeyed": ("(a PRIMARY KEY) WITHOUT ROWID", "(1)", "DROP TABLE T; CREATE TABLE T AS SELECT 2 a", (1, 1, 0)),
    }
    execute(
        scene, "".join(f"CREATE TABLE {name} {c[0]}; INSERT INTO {name} VALUES {c[1]};" for name, c in cases.items())
    )
    changed = execute(
        scene,
        ";".join(re.sub(r"\bT\b", name, case[2]) for name, case in cases.items()),
    )
    [database] = scene.workspace.show(changed).databases
    counts = {table.name: (table.added, table.removed, table.changed) for table in database.tables}
    assert counts == {name: case[3] for name, case in cases.items() if case[3]}


def test_rows_that_are_still_in_the_wal_count(scene):
    with closing(sqlite3.connect(scene.project / "dev.db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; {START}")
        scene.workspace.save("open")
        db.execute("DELETE FROM users")
        # Another process, since closing a file would take this one's locks on it.
        for paths in ([], ["--", "dev.db"]):
            diff = scene.project.call("git", "ckpt", "diff", "open", *paths).stdout
            assert diff == "# dev.db: SQLite database\n#   table users: 3 -> 0 rows (3 removed)\n"
        scene.workspace.save("emptied")
    assert scene.workspace.diff("emptied").patch == "# dev.db: SQLite database\n#   the same schema and rows\n"


@pytest.mark.parametrize("content", [b"SQLite format 3\0".ljust(4096, b"\xff"), bytes(4096)], ids=["damaged", "other"])
def test_what_sqlite_cannot_read_is_binary(scene, content):
    execute(scene, START)
    scene.project.write("dev.db", content)
    scene.project.write("my-journal", "dear diary\n")
    diff = scene.workspace.diff(1)
    assert "Binary files a/dev.db and b/dev.db differ" in diff.patch and "+dear diary" in diff.patch
    assert "databases" not in api.to_json(diff)


def test_a_journal_that_names_another_file_is_never_rolled_back(scene, tmp_path):
    other = tmp_path / "other"
    other.write_text("mine")
    execute(scene, START)
    magic, name = bytes.fromhex("d9d505f920a163d7"), bytes(other)
    header = (magic + struct.pack(">5I", 0, 0, 4, 512, 4096)).ljust(512, b"\0")
    scene.project.write("dev.db-journal", header + bytes(4) + name + struct.pack(">2I", len(name), sum(name)) + magic)
    assert "Binary files /dev/null and b/dev.db-journal differ" in scene.workspace.diff(1).patch
    assert other.read_text() == "mine"
