"""Captures of `[[state]]`s: their content is in the vault, and the entry that took each describes it.

An entry's `states` has each state as it was when the entry began. A restore's `put_back` has the states that
it restored, as it left them.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from git_ckpt.capture import budget
from git_ckpt.config.loader import Config
from git_ckpt.journal.effects import EffectStatus
from git_ckpt.journal.entries import RESTORE, SAVE, Capture, Entry, RestoreEntry
from git_ckpt.journal.journal import E, Journal
from git_ckpt.platform import files
from git_ckpt.resources.drivers import Driver, StateError, driver_for
from git_ckpt.scope.survey import WORDS
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Reason
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace

_PRESET_RULE = "migration database"


def rule_of(table: Mapping[str, str]) -> list[str]:
    """The kinds of effect and the ids of rules that say which commands change a state."""
    return table.get("rule", _PRESET_RULE if "preset" in table else "").replace(",", " ").split()


def matched_effects(journal: Journal, table: Mapping[str, str], entry: int | None = None) -> list[EffectStatus]:
    """The effects that a state's rule matches: those of one entry, or all."""
    words = {*rule_of(table)}
    return [each for each in journal.effects.statuses(entry) if words & {each.kind, each.rule}]


def take(ws: Workspace, table: Mapping[str, str], entry: int, *, is_safety: bool = False) -> Capture:
    """Runs inside a transaction. A safety capture is stored whatever the budget says."""
    capture = Capture(
        entry, settled=sorted({each.entry for each in matched_effects(ws.journal, table) if each.by_restore})
    )
    try:
        driver = driver_for(ws, table)
        capture = capture._replace(identity=driver.identity)
        ws.store.progress(f"Capturing {table['name']}", 0, 0)
        if not driver.can_capture:
            return capture._replace(fingerprint=driver.fingerprint(), problem="it has no capture command")
        with driver.scratch() as path:
            capture = capture._replace(fingerprint=driver.capture(path))
            if not is_safety:
                if blob := _stored_already(ws.store.vault, ws.journal, driver, capture):
                    return capture._replace(blob=blob)
                _check_budget(ws.store, ws.config, os.path.getsize(path))
            return capture._replace(blob=_store(ws.store.vault, path).hex())
    except StateError as error:
        return capture._replace(problem=error.message)


def _stored_already(vault: Vault, journal: Journal, driver: Driver, capture: Capture) -> str:
    """Two dumps of one database differ in their bytes, so the vault would keep both."""
    recent = (each for entry in journal.with_states(8) for each in entry.states.values())
    alike = (each.blob for each in recent if each[1:3] == capture[1:3] and each.blob)
    return next((blob for blob in alike if vault.has(bytes.fromhex(blob))), "") if driver.is_preset else ""


def _check_budget(store: Store, config: Config, size: int) -> None:
    for most, reason in ((config["scope.max_size"], Reason.OVER_BUDGET), budget.room(store, config)):
        if size > max(most, 0):
            raise StateError(f"it was not stored ({WORDS[reason]})")


def _store(vault: Vault, path: str) -> bytes:
    hash, size = measure(files.chunks(path))
    vault.remove_if_damaged(hash)
    vault.add_chunks(hash, size, files.chunks(path))
    vault.fresh.add(hash)
    return hash


def _attach(ws: Workspace, entry: E, tables: Collection[Mapping[str, str]], is_late: Callable[[], bool]) -> E:
    with ws.store.transaction():
        captures = {table["name"]: take(ws, table, entry.id)._replace(is_late=is_late()) for table in tables}
        entry = ws.journal.refreshed(entry)
        return ws.journal.update(entry, states={**entry.states, **captures})


def at_save(ws: Workspace, id: int) -> Mapping[str, Capture]:
    """Captures every state, for the entry of an explicit save."""
    entry = ws.journal.get(id)
    assert entry is not None
    return _attach(ws, entry, ws.config["state"], lambda: False).states


def before_command(ws: Workspace, entry: E, is_late: Callable[[], bool]) -> E:
    """Captures the states whose rule matches an effect that is journaled for the entry."""
    tables = [table for table in ws.config["state"] if matched_effects(ws.journal, table, entry.id)]
    return _attach(ws, entry, tables, lambda: entry.missed or is_late()) if tables else entry


def described(captures: Mapping[str, Capture]) -> list[dict[str, object]]:
    return [
        {"name": name, "stored": bool(each.blob), "reason": each.problem or "captured; restore --state puts it back"}
        for name, each in captures.items()
    ]


def at_time(entries: Iterable[Entry], time: float) -> dict[str, Capture]:
    """The captures of the entry that began just then, which are a checkpoint's own."""
    return {name: each for entry in entries if entry.began == time for name, each in entry.states.items()}


def in_scope(journal: Journal, config: Config, time: float | None) -> list[dict[str, object]]:
    """What the checkpoint at a time has of each state. With no time, what the settings promise."""
    own = {} if time is None else at_time(journal.with_states(), time)
    reason = "compared at every restore" if time is None else "not captured at this checkpoint"
    others = (table["name"] for table in config["state"] if table["name"] not in own)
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
            before, after = (
                entry.states.get(name),
                entry.put_back.get(name) if isinstance(entry, RestoreEntry) else None,
            )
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
