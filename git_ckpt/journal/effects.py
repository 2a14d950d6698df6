"""The effects that entries had beyond the workspace, and which of them still stand."""

import sqlite3
from typing import NamedTuple

from git_ckpt.journal.entries import DESTRUCTIVE, RESTORE, Effect, Moment
from git_ckpt.journal.rows import ENDED


class EffectStatus(NamedTuple):
    entry: int
    kind: str
    rule: str
    settled: int | None  # the entry that took the effect back
    by_restore: bool  # that entry is a restore, and not a compensating action


class EffectLog:
    def __init__(self, db: sqlite3.Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace

    def add(self, effect: Effect) -> None:
        self._db.execute("INSERT OR IGNORE INTO effects VALUES (?, ?, ?, ?, NULL)", effect)

    def remove(self, entry: int) -> None:
        self._db.execute("DELETE FROM effects WHERE entry = ?", (entry,))

    def remove_one(self, effect: Effect) -> None:
        self._db.execute("DELETE FROM effects WHERE entry = ? AND kind = ? AND rule = ?", effect[:3])

    def settle(self, entry: int, kind: str, rule: str, *, by: int | None) -> None:
        """Records that entry `by` took an effect back. With None, the effect stands again."""
        query = "UPDATE effects SET settled = ? WHERE entry = ? AND kind = ? AND rule = ?"
        self._db.execute(query, (by, entry, kind, rule))

    def of_entry(self, entry: int) -> dict[Effect, int | None]:
        """An entry's effects, each with the entry that settled it, if any has."""
        rows = self._db.execute("SELECT entry, kind, rule, reason, settled FROM effects WHERE entry = ?", (entry,))
        return {Effect._make(row[:4]): row[4] for row in rows}

    def statuses(self, entry: int | None = None) -> list[EffectStatus]:
        """Those of one entry's effects, or of every effect in every workspace."""
        query = """
            SELECT entry, effects.kind, rule, settled, entries.kind IS ?1 FROM effects LEFT JOIN entries ON id = settled
            WHERE entry BETWEEN ?2 AND ?3
        """
        return list(map(EffectStatus._make, self._db.execute(query, (RESTORE, entry or 0, entry or 2**62))))

    def standing(self, since: Moment, entry: int | None = None) -> list[Effect]:
        """The unsettled effects of the entries that were running at some time after `since`, or only those of one.

        A compensating action is an effect too, but only for a time after the effect that it took back.
        A destructive command has none once it is undone, or if it failed and changed nothing.
        """
        query = f"""
            SELECT entry, effects.kind, rule, reason FROM effects CROSS JOIN entries ON id = entry
            WHERE entry BETWEEN ?4 AND ?5 AND workspace = ?1 AND settled IS NULL
            AND (ended IS NULL OR {ENDED} > (?2, ?3)) AND entry NOT IN (
                SELECT settled FROM effects CROSS JOIN entries ON id = entry
                WHERE settled NOT NULL AND {ENDED} > (?2, ?3)
            ) AND NOT (
                effects.kind = '{DESTRUCTIVE}' AND (undone NOT NULL OR (coalesce(exit, 0) != 0 AND before IS after))
            ) ORDER BY entry
        """
        values = (self._workspace, *since.order, entry or 0, entry or 2**62)
        return list(map(Effect._make, self._db.execute(query, values)))
