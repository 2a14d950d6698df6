"""Captures of `[[state]]`s: their content is in the vault, and the entry that took each describes it.

An entry's `details["states"]` has each state as it was when the entry began. A restore's `details["beyond"]`
has those that it put back, as it left them.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from git_ckpt.capture import contents
from git_ckpt.journal.entries import RESTORE, SAVE, Entry
from git_ckpt.platform import files
from git_ckpt.resources.drivers import Driver, StateError, driver_for
from git_ckpt.scope.survey import WORDS
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Reason
from git_ckpt.workspace import Workspace

BEFORE, PUT_BACK = "states", "beyond"
_PRESET_RULE = "migration database"


class Capture(NamedTuple):
    entry: int  # it holds nothing that this entry or a later one did
    identity: str = ""
    fingerprint: str = ""  # empty if it could not be read
    blob: str = ""  # empty if it is not stored
    problem: str = ""  # why either is empty
    is_late: bool = False  # its command may have been running already
    settled: Sequence[int] = ()  # earlier entries whose effects on it a restore had taken back
    read_back: str = ""  # the fingerprint that it had once it was put back


def of_entry(entry: Entry | None, key: str = BEFORE) -> dict[str, Capture]:
    found = entry.details.get(key, {}) if entry else {}
    return {name: Capture(**{k: v for k, v in each.items() if k in Capture._fields}) for name, each in found.items()}


def as_details(details: Mapping[str, Any], key: str, captures: Mapping[str, Capture]) -> dict[str, Any]:
    """An entry's details with some captures in them, and their blobs listed so that gc keeps them."""
    if not captures:
        return dict(details)
    described = {name: {k: v for k, v in each._asdict().items() if v} for name, each in captures.items()}
    blobs = {*details.get("blobs", ()), *(each.blob for each in captures.values() if each.blob)}
    return {**details, key: {**details.get(key, {}), **described}, "blobs": sorted(blobs)}


def entries_with_captures(ws: Workspace, most: int = -1) -> list[Entry]:
    """Oldest first, and of every workspace, since they may share a database."""
    query = f"""SELECT id FROM entries WHERE details LIKE '%"{BEFORE}"%' ORDER BY id DESC LIMIT ?"""
    return [entry for (id,) in ws.db.execute(query, (most,)).fetchall()[::-1] if (entry := ws.journal.get(id))]


def rule_of(table: Mapping[str, str]) -> list[str]:
    """The kinds of effect and the ids of rules that say which commands change a state."""
    return table.get("rule", _PRESET_RULE if "preset" in table else "").replace(",", " ").split()


class Matched(NamedTuple):
    """An effect that a state's rule matches."""

    entry: int
    kind: str
    rule: str
    settled: int | None
    by_restore: bool  # that, and not a compensation, is what settled it


def matched_effects(ws: Workspace, table: Mapping[str, str], entry: int | None = None) -> list[Matched]:
    query = """
        SELECT entry, effects.kind, rule, settled, entries.kind IS ?1 FROM effects LEFT JOIN entries ON id = settled
        WHERE entry BETWEEN ?2 AND ?3
    """
    words = {*rule_of(table)}
    rows = map(Matched._make, ws.db.execute(query, (RESTORE, entry or 0, entry or 2**62)))
    return [each for each in rows if words & {each.kind, each.rule}]


def take(ws: Workspace, table: Mapping[str, str], entry: int, *, is_safety: bool = False) -> Capture:
    """Runs inside a transaction. A safety capture is stored whatever the budget says."""
    capture = Capture(entry, settled=sorted({each.entry for each in matched_effects(ws, table) if each.by_restore}))
    try:
        driver = driver_for(ws, table)
        capture = capture._replace(identity=driver.identity)
        ws.progress(f"Capturing {table['name']}", 0, 0)
        if not driver.can_capture:
            return capture._replace(fingerprint=driver.fingerprint(), problem="it has no capture command")
        with driver.scratch() as path:
            capture = capture._replace(fingerprint=driver.capture(path))
            if not is_safety:
                if blob := _stored_already(ws, driver, capture):
                    return capture._replace(blob=blob)
                _check_budget(ws, os.path.getsize(path))
            return capture._replace(blob=_store(ws, path).hex())
    except StateError as error:
        return capture._replace(problem=error.message)


def _stored_already(ws: Workspace, driver: Driver, capture: Capture) -> str:
    """Two dumps of one database differ in their bytes, so the vault would keep both."""
    recent = (each for entry in entries_with_captures(ws, 8) for each in of_entry(entry).values())
    alike = (each.blob for each in recent if each[1:3] == capture[1:3] and each.blob)
    return next((blob for blob in alike if ws.vault.has(bytes.fromhex(blob))), "") if driver.is_preset else ""


def _check_budget(ws: Workspace, size: int) -> None:
    for most, reason in ((ws.config["scope.max_size"], Reason.OVER_BUDGET), contents.room(ws)):
        if size > max(most, 0):
            raise StateError(f"it was not stored ({WORDS[reason]})")


def _store(ws: Workspace, path: str) -> bytes:
    hash, size = measure(files.chunks(path))
    ws.vault.remove_if_damaged(hash)
    ws.vault.add_chunks(hash, size, files.chunks(path))
    ws.vault.fresh.add(hash)
    return hash


def _attach(ws: Workspace, id: int, tables: Collection[Mapping[str, str]], is_late: Callable[[], bool]) -> Entry:
    with ws.transaction():
        captures = {table["name"]: take(ws, table, id)._replace(is_late=is_late()) for table in tables}
        entry = ws.journal.get(id)
        assert entry is not None
        return ws.journal.update(entry, details=as_details(entry.details, BEFORE, captures))


def at_save(ws: Workspace, id: int) -> dict[str, Capture]:
    """Captures every state, for the entry of an explicit save."""
    return of_entry(_attach(ws, id, ws.config["state"], lambda: False))


def before_command(ws: Workspace, entry: Entry, is_late: Callable[[], bool]) -> Entry:
    """Captures the states whose rule matches an effect that is journaled for the entry."""
    tables = [table for table in ws.config["state"] if matched_effects(ws, table, entry.id)]
    return _attach(ws, entry.id, tables, lambda: bool(entry.missed) or is_late()) if tables else entry


def described(captures: Mapping[str, Capture]) -> list[dict[str, object]]:
    return [
        {"name": name, "stored": bool(each.blob), "reason": each.problem or "captured; restore --state puts it back"}
        for name, each in captures.items()
    ]


def at_time(entries: Iterable[Entry], time: float) -> dict[str, Capture]:
    """The captures of the entry that began just then, which are a checkpoint's own."""
    return {name: each for entry in entries if entry.began == time for name, each in of_entry(entry).items()}


def in_scope(ws: Workspace, time: float | None) -> list[dict[str, object]]:
    """What the checkpoint at a time has of each state. With no time, what the settings promise."""
    own = {} if time is None else at_time(entries_with_captures(ws), time)
    reason = "compared at every restore" if time is None else "not captured at this checkpoint"
    others = (table["name"] for table in ws.config["state"] if table["name"] not in own)
    return described(own | dict.fromkeys(others, Capture(0, problem=reason)))


# What the journal knows of one state over time, and so which capture belongs to a checkpoint.


class Sighting(NamedTuple):
    time: float
    capture: Capture
    is_before_change: bool  # a matching command or a restore of it came next


class History:
    def __init__(self, entries: Sequence[Entry], name: str, identity: str) -> None:
        self._sightings: list[Sighting] = []
        self._commands: set[int] = set()
        for entry in entries:
            before, after = of_entry(entry).get(name), of_entry(entry, PUT_BACK).get(name)
            if before is None or before.identity != identity:
                continue
            if entry.kind not in (SAVE, RESTORE):
                before = before._replace(entry=entry.id)  # an isolated run's was taken under another number
                self._commands.add(entry.id)
            self._sightings.append(Sighting(entry.began, before, entry.id in self._commands or bool(after)))
            if after and after.read_back and entry.ended:
                self._sightings.append(Sighting(entry.ended, after, False))

    def is_same(self, capture: Capture, fingerprint: str) -> bool:
        alike = (each.capture for each in self._sightings if each.capture.fingerprint == capture.fingerprint)
        return bool(fingerprint) and fingerprint in (capture.fingerprint, *(each.read_back for each in alike))

    def changers(self, now: str) -> set[int]:
        """The matching commands after which the state was next seen to differ. Others acted on something else."""
        captures = [*(each.capture for each in self._sightings), Capture(0, fingerprint=now)]
        return {
            before.entry
            for before, after in pairwise(captures)
            if before.entry in self._commands and not before.read_back and before.fingerprint != after.fingerprint
        }

    def at(self, time: float, now: str) -> tuple[Capture | None, bool]:
        """The capture that stands for a moment, and whether there is reason to doubt that it does.

        No matching command ran between a moment and the first capture after it, or that would have its own.
        """
        earlier = [each for each in self._sightings if each.time < time]
        prior, following = earlier[-1] if earlier else None, next(iter(self._sightings[len(earlier) :]), None)
        if following and following.time == time:
            return following.capture, False
        if prior is None:
            return (following.capture, following.capture.entry not in self._commands) if following else (None, False)
        if prior.is_before_change or not prior.capture.fingerprint:
            return following.capture if following else None, False
        has_changed = not self.is_same(prior.capture, following.capture.fingerprint if following else now)
        is_next_better = following and following.capture.entry in self._commands and following.capture.blob
        return following.capture if following and is_next_better else prior.capture, has_changed
