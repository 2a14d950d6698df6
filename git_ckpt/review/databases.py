"""How two versions of a SQLite database differ: its schema, and the rows of each table.

SQLite reads private copies, with their `-wal` or `-journal`, so the result is what a program would have seen.
No row's content leaves this module.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.review.comparison import Comparison
from git_ckpt.sizes import MIB
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.store import Blobs, Store

_LARGEST = 512 * MIB  # of one version
_PAGE = 512  # every database's size is a multiple of it
_SUFFIXES = (b"", b"-wal", b"-journal")  # SQLite rebuilds the `-shm`
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_ROWID_NAMES = ("_rowid_", "rowid", "oid")

Version = dict[bytes, Item]  # by suffix; empty if there is no database


class SchemaChange(NamedTuple):
    type: str  # table, index, view, trigger or pragma
    name: str
    old: str | None  # the SQL that creates it
    new: str | None


class TableChange(NamedTuple):
    name: str
    old_rows: int | None  # None if there was no such table
    new_rows: int | None
    added: int
    removed: int
    changed: int  # without a primary key, a changed row counts as one removed and one added


class DatabaseChange(NamedTuple):
    path: bytes
    schema: list[SchemaChange]
    tables: list[TableChange]


def compare_all(store: Store, comparison: Comparison, largest: int = _LARGEST) -> list[DatabaseChange]:
    """Those of the changed files that are databases. One that SQLite cannot read is left out, to be shown as bytes."""
    changed = {path: (old, new) for path, old, new in comparison.changes}
    suspects = {
        paths.sqlite_unit(path)[0]
        for path, items in changed.items()
        if path.endswith(paths.SQLITE_SUFFIXES) or all(_may_be_database(item) for item in items)
    }

    def version(path: bytes, side: int) -> Version:
        state = (comparison.old, comparison.new)[side] or comparison.new
        items = {
            suffix: changed[name][side] if name in changed else store.manifests.lookup(state.manifest, name)
            for suffix in _SUFFIXES
            for name in [path + suffix]
        }
        return {suffix: item for suffix, item in items.items() if item} if items[b""] else {}

    found = []
    for path in sorted(suspects):
        versions = version(path, 0), version(path, 1)
        with suppress(sqlite3.Error, DamageError, UnicodeError):  # the last is for a name that is not text
            if _are_databases(store.blobs, versions, largest):
                store.progress("Comparing databases", 0, 0)
                found.append(_compare(store.blobs, path, versions))
    return found


def _may_be_database(item: Item | None) -> bool:
    return item is None or (item.kind == Kind.FILE and item.size % _PAGE == 0)


def _are_databases(blobs: Blobs, versions: Sequence[Version], largest: int) -> bool:
    """An empty file is one too, beside a version that is not empty."""
    for version in versions:
        if not all(item.is_stored and item.kind == Kind.FILE for item in version.values()):
            return False
        if sum(item.size for item in version.values()) > largest:
            return False
    files = [version[b""] for version in versions if version and version[b""].size]
    if not (files and all(next(blobs.chunks(item)).startswith(paths.SQLITE_MAGIC) for item in files)):
        return False
    # A journal that ends so names another file, anywhere on the disk, which SQLite deletes after rolling back.
    journals = [version[b"-journal"] for version in versions if b"-journal" in version]
    return not any(blobs.read(item).endswith(_JOURNAL_MAGIC) for item in journals)


def _compare(blobs: Blobs, path: bytes, versions: Sequence[Version]) -> DatabaseChange:
    with tempfile.TemporaryDirectory(prefix="git-ckpt-") as directory, closing(sqlite3.connect("")) as db:
        db.text_factory = paths.as_text
        db.executescript("PRAGMA trusted_schema = OFF")
        for side, version in zip(("old", "new"), versions, strict=True):
            for suffix, item in version.items():
                with Path(directory, side + os.fsdecode(suffix)).open("wb") as file:
                    file.writelines(blobs.chunks(item))
            db.execute(f"ATTACH ? AS {side}", (f"{directory}/{side}",))
        old, new = _schema(db, "old"), _schema(db, "new")
        schema = [
            SchemaChange(*key, old.get(key), new.get(key))
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        ]
        altered = {each.name for each in schema if each.type == "table"}
        tables = [each for each in _tables(db) if each.added or each.removed or each.changed or each.name in altered]
        return DatabaseChange(path, schema, tables)


def _schema(db: sqlite3.Connection, side: str) -> dict[tuple[str, str], str]:
    query = f"SELECT type, name, sql FROM {side}.sqlite_master WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*'"
    schema = {(type, name): sql for type, name, sql in db.execute(query)}
    for pragma in ("user_version", "application_id"):
        if value := db.execute(f"PRAGMA {side}.{pragma}").fetchone()[0]:
            schema["pragma", pragma] = f"PRAGMA {pragma} = {value}"
    return schema


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _row_counts(db: sqlite3.Connection, side: str) -> dict[str, int]:
    """A virtual table has no page of its own. Its rows are in ordinary tables."""
    query = f"SELECT name FROM {side}.sqlite_master WHERE type = 'table' AND rootpage AND name NOT GLOB 'sqlite_*'"
    return {
        name: db.execute(f"SELECT count(*) FROM {side}.{_quoted(name)} NOT INDEXED").fetchone()[0]
        for (name,) in db.execute(query).fetchall()
    }


def _tables(db: sqlite3.Connection) -> Iterator[TableChange]:
    old, new = _row_counts(db, "old"), _row_counts(db, "new")
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield TableChange(name, old.get(name), new.get(name), new.get(name, 0), old.get(name, 0), 0)
        else:
            yield TableChange(name, old[name], new[name], *_count_changes(db, name, old[name], new[name]))


def _count_changes(db: sqlite3.Connection, table: str, old_rows: int, new_rows: int) -> tuple[int, int, int]:
    """How many rows were added, removed and changed, going by the columns that both versions have."""
    old, new = (
        dict(db.execute("SELECT name, pk FROM pragma_table_info(?, ?)", (table, side))) for side in ("old", "new")
    )
    shared = [name for name in old if name in new]
    if not shared:  # every column was renamed, or replaced
        return max(new_rows - old_rows, 0), max(old_rows - new_rows, 0), 0
    old_key, new_key = ([name for name in columns if columns[name]] for columns in (old, new))
    key = old_key if set(old_key) == set(new_key) else []

    def values(row: str) -> str:
        """Without the columns' affinities and collations, under which different values can be equal."""
        return ", ".join(f"+{row}.{_quoted(name)} COLLATE BINARY" for name in shared)

    # Most rows are unchanged and still in their place. Setting those aside first leaves few to sort.
    if all(_has_rowid(db, side, table) for side in ("old", "new")):
        place = [name for name in _ROWID_NAMES if name not in old | new][:1]
    else:
        place = list(map(_quoted, key))
    same_place = " AND ".join(f"b.{name} = a.{name}" for name in place) or "0"
    selections = [
        f"SELECT {sign}, {values('a')} FROM {side}.{_quoted(table)} AS a NOT INDEXED WHERE NOT EXISTS"
        f" (SELECT 1 FROM {other}.{_quoted(table)} AS b WHERE {same_place} AND ({values('a')}) IS ({values('b')}))"
        for sign, side, other in ((1, "old", "new"), (-1, "new", "old"))
    ]
    names = {name: f"c{position}" for position, name in enumerate(shared)}

    def only_in_old(columns: Sequence[str]) -> str:
        group = ", ".join(names[name] for name in columns)
        return f"(SELECT total(max(surplus, 0)) FROM (SELECT sum(sign) AS surplus FROM differing GROUP BY {group}))"

    differing = f"differing (sign, {', '.join(names.values())}) AS ({' UNION ALL '.join(selections)})"
    query = f"WITH {differing} SELECT {only_in_old(key or shared)}, {only_in_old(shared)}"
    removed, removed_or_changed = map(int, db.execute(query).fetchone())
    return new_rows - old_rows + removed, removed, removed_or_changed - removed


def _has_rowid(db: sqlite3.Connection, side: str, table: str) -> bool:
    """For a table that has one, SQLite has no index of that name."""
    return not db.execute("SELECT 1 FROM pragma_index_info(?, ?)", (table, side)).fetchone()


def describe(database: DatabaseChange, *, with_sql: bool) -> Iterator[str]:
    """Lines for a person, without the database's name."""
    rows = {table.name: _describe_rows(table) for table in database.tables}
    for type, name, old, new in database.schema:
        what = "altered" if old and new else "created" if new else "dropped"
        counts = rows.pop(name, None) if type == "table" else None
        yield f"{type} {name}: " + ", ".join(filter(None, ("changed" if type == "pragma" else what, counts)))
        for sign, sql in (("-", old), ("+", new)) if with_sql and new else ():
            yield from (f"  {sign} {line.expandtabs(4)}" for line in (sql or "").splitlines())
    yield from (f"table {name}: {counts}" for name, counts in rows.items())
    if not (database.schema or database.tables):
        yield "the same schema and rows"


def _describe_rows(table: TableChange) -> str:
    last = table.old_rows if table.new_rows is None else table.new_rows
    total = f"{last:,} {'row' if last == 1 else 'rows'}"
    amounts = {"added": table.added, "removed": table.removed, "changed": table.changed}
    changes = ", ".join(f"{amount:,} {word}" for word, amount in amounts.items() if amount)
    if table.old_rows is None or table.new_rows is None or not changes:
        return total
    return f"{total} ({changes})" if table.old_rows == last else f"{table.old_rows:,} -> {total} ({changes})"
