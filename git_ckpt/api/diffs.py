"""Differences as results: the changed paths, the patch, and what a patch cannot show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Literal, NamedTuple

from git_ckpt import paths
from git_ckpt.api.base import Core
from git_ckpt.api.results import IN_JSON_IF_SET, NOT_IN_JSON, Result
from git_ckpt.api.saving import TIERS
from git_ckpt.escaping import escape
from git_ckpt.paths import as_text
from git_ckpt.store.manifest import Difference

if TYPE_CHECKING:
    from git_ckpt.review.comparison import OwnChanges
    from git_ckpt.review.databases import DatabaseChange

# What goes into a result's `patch`. A folded stat leaves crowded ignored directories to `folded`. None is the fastest.
Format = Literal["patch", "stat", "folded-stat"] | None


class Change(Result):
    path: str
    action: str  # create, modify or delete
    tier: str
    remark: str | None = field(metadata=NOT_IN_JSON)  # what a patch cannot show, such as an empty directory


class SchemaChange(Result):
    type: str  # table, index, view, trigger or pragma
    name: str
    old: str | None  # the SQL that creates it
    new: str | None


class TableChange(Result):
    name: str
    old_rows: int | None  # None if there was no such table
    new_rows: int | None
    added: int
    removed: int
    changed: int  # without a primary key, a changed row counts as one removed and one added


class Database(Result):
    """A SQLite database that changed."""

    path: str
    schema: list[SchemaChange]
    tables: list[TableChange]


class Diff(Result):
    changes: list[Change]
    patch: str
    folded: dict[str, Mapping[str, int]] = field(metadata=NOT_IN_JSON)  # by directory, the files for each action
    databases: list[Database] | None = field(default=None, metadata=IN_JSON_IF_SET)  # `patch` describes them too
    unread: list[str] | None = field(default=None, metadata=IN_JSON_IF_SET)  # paths whose change is not stored any more


class Style(NamedTuple):
    """What a result's `patch` is to hold."""

    patch: bool = False
    stat: bool = False
    fold: bool = False  # crowded ignored directories are left to `folded`
    colour: bool = False
    width: int = 80  # of a stat

    @classmethod
    def of(cls, format: Format, colour: bool, width: int) -> "Style":
        return cls(format == "patch", format in ("stat", "folded-stat"), format == "folded-stat", colour, width)

    @property
    def options(self) -> list[str]:
        """For `git diff-tree`."""
        wanted = {"--patch": self.patch, f"--stat={self.width}": self.stat}
        return [*filter(wanted.get, wanted), "--color=always" if self.colour else "--no-color"]


def describe_changes(changes: Sequence[Difference]) -> list[Change]:
    from git_ckpt.review import patch

    return [
        Change(
            path=as_text(path),
            action=patch.action(old, new),
            tier=TIERS[item.tier],
            remark=patch.remark(path, old, new),
        )
        for path, old, new in changes
        if (item := new or old)
    ]


def describe_diffs(ws: Core, batch: Sequence["OwnChanges"], style: Style) -> list[Diff]:
    """One git process makes the patches of the whole batch."""
    from git_ckpt.review import databases, patch

    diffs = [Diff(changes=describe_changes(own.net()), patch="", folded={}) for own in batch]
    for diff, own in zip(diffs, batch, strict=True):
        diff.unread = list(map(as_text, own.unread)) or None
    if not (style.patch or style.stat):
        return diffs

    parts: list[tuple[Diff, list[Difference], str]] = []  # each with what git is to compare, and the text to follow
    for diff, own in zip(diffs, batch, strict=True):
        folded: dict[str, Counter[str]] = defaultdict(Counter)
        for comparison in own.comparisons:
            changes = list(comparison.changes)
            if style.fold:
                changes, crowded = patch.without_ignored_directories(ws.store.manifests, comparison.states, changes)
                for directory, members in crowded.items():
                    folded[as_text(directory)].update(patch.action(old, new) for _, old, new in members)
            found = databases.compare_all(ws.store, comparison._replace(changes=changes))
            explained = {path for each in found for path in paths.sqlite_unit(each.path)}
            if found:
                diff.databases = [*(diff.databases or ()), *map(_describe_database, found)]
                for change in (each for each in diff.changes if paths.as_bytes(each.path) in explained):
                    change.remark = None
            if style.patch:  # a stat still counts their bytes
                changes = [change for change in changes if change[0] not in explained]
            parts.append((diff, changes, "".join(_database_lines(found, with_sql=style.patch))))
        diff.folded = dict(sorted(folded.items()))

    rendered = patch.render_each(ws.worktree, ws.store, [changes for _, changes, _ in parts], style.options)
    for (diff, _, after), output in zip(parts, rendered, strict=True):
        diff.patch += as_text(output) + after
    return diffs


def _describe_database(database: "DatabaseChange") -> Database:
    return Database(
        path=as_text(database.path),
        schema=[SchemaChange(**each._asdict()) for each in database.schema],
        tables=[TableChange(**each._asdict()) for each in database.tables],
    )


def _database_lines(found: Sequence["DatabaseChange"], *, with_sql: bool) -> Iterator[str]:
    """They begin with `#`, which `git apply` passes over."""
    from git_ckpt.review import databases

    for database in found:
        yield f"# {escape(database.path)}: SQLite database\n"
        yield from (f"#   {escape(line)}\n" for line in databases.describe(database, with_sql=with_sql))
