"""Deletes old entries once their checkpoints are gone, and the records of removed worktrees."""

import math

from git_ckpt.journal.checkpoints import Checkpoints
from git_ckpt.store.database import FORGOTTEN_BEFORE, ROWS_AT_ONCE, Facts
from git_ckpt.store.store import Store

_ROWS_OF_AN_ENTRY = (("changes", "entry"), ("effects", "entry"), ("outside_files", "entry"), ("entries", "id"))

_FORGETTABLE = """
    SELECT id, coalesce(ended, began) FROM entries AS e
    WHERE workspace = :workspace AND coalesce(ended, CASE WHEN :is_abandoned THEN began END) <= :horizon
    AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE id IN (e.before, e.after) AND state NOT NULL)
    -- Restoring an older checkpoint must still name the effects that stand.
    AND NOT (coalesce(e.after, e.before, 0) >= :oldest
        AND EXISTS (SELECT 1 FROM effects WHERE entry = e.id
            AND (settled IS NULL OR settled IN (SELECT entry FROM effects))))
"""

# The row after a live checkpoint stays, because it says when the workspace left that state.
_UNUSED_CHECKPOINTS = """
    DELETE FROM checkpoints WHERE workspace = :workspace AND state IS NULL AND time <= :horizon
    AND id NOT IN (SELECT max(id) FROM checkpoints GROUP BY workspace)
    AND id NOT IN (SELECT before FROM entries WHERE before NOT NULL)
    AND id NOT IN (SELECT after FROM entries WHERE after NOT NULL)
    AND id NOT IN (SELECT checkpoint FROM changes)
    AND coalesce(previous, 0) NOT IN (SELECT id FROM checkpoints WHERE state NOT NULL)
"""


def forget(store: Store, workspace: str, horizon: float) -> int:
    """Deletes the entries that ended by the time `horizon` and are no longer needed. Returns how many."""
    db = store.db
    query = "SELECT coalesce(min(id), 1e18) FROM checkpoints WHERE workspace = ? AND state NOT NULL"
    (oldest,) = db.execute(query, (workspace,)).fetchone()
    values = {"workspace": workspace, "horizon": horizon, "oldest": oldest, "is_abandoned": horizon == math.inf}
    ended = db.execute(_FORGETTABLE, values).fetchall()
    facts = Facts(db, workspace)
    for start in range(0, len(ended), ROWS_AT_ONCE):
        some = dict(ended[start : start + ROWS_AT_ONCE])
        with store.transaction():
            for table, column in _ROWS_OF_AN_ENTRY:
                db.executemany(f"DELETE FROM {table} WHERE {column} = ?", ((id,) for id in some))
            facts.set(FORGOTTEN_BEFORE, max(facts.get(FORGOTTEN_BEFORE) or 0, *some.values()))
        store.locks.let_others_in()
    db.execute(_UNUSED_CHECKPOINTS, values)
    return len(ended)


def retire(store: Store, workspace: str, keeping_fact: str) -> None:
    """Deletes what is left of an abandoned workspace. It keeps its name for as long as it has a saved checkpoint."""
    db = store.db
    db.execute("DELETE FROM facts WHERE workspace = ? AND key != ?", (workspace, keeping_fact))
    if not Checkpoints(db, workspace).has_live():
        for table, column in (("checkpoints", "workspace"), ("facts", "workspace"), ("workspaces", "id")):
            db.execute(f"DELETE FROM {table} WHERE {column} = ?", (workspace,))
