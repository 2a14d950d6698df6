"""Captures of `[[state]]`s: their content is in the vault, and the entry that took each describes it.

An entry's `states` has each state as it was when the entry began. A restore's `put_back` has the states that
it restored, as it left them. The environment that a capture is taken in is never stored.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from git_ckpt.capture import budget
from git_ckpt.config.loader import Config
from git_ckpt.effects.command import UNKNOWN, Environment
from git_ckpt.effects.rulebook import Finding
from git_ckpt.journal.effects import EffectStatus
from git_ckpt.journal.entries import Capture, Entry, Moment
from git_ckpt.journal.journal import E, Journal
from git_ckpt.platform import files
from git_ckpt.resources.drivers import StateError, Table, driver_for, is_used_by
from git_ckpt.scope.survey import WORDS
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Reason
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace

_PRESET_RULE = "migration database"
_RECENT_ENTRIES = 8  # that are searched for a dump of the same content
_TOO_LATE = "the command was already running when the hook was served"


def rule_of(table: Table) -> list[str]:
    """The kinds of effect and the ids of rules that say which commands change a state."""
    return table.get("rule", _PRESET_RULE if "preset" in table else "").replace(",", " ").split()


def matches(table: Table, effect: Finding | EffectStatus) -> bool:
    return not {effect.kind, effect.rule}.isdisjoint(rule_of(table))


def matched_effects(journal: Journal, table: Table, entry: int | None = None) -> list[EffectStatus]:
    """The effects that a state's rule matches: those of one entry, or all."""
    return [effect for effect in journal.effects.statuses(entry) if matches(table, effect)]


# Taking a capture. Do it inside a transaction.


def take(ws: Workspace, table: Table, entry: int, environment: Environment, *, is_safety: bool = False) -> Capture:
    """A failure is returned as the capture's `problem`. A safety capture is stored whatever the budget says."""
    taken_back = {effect.entry for effect in matched_effects(ws.journal, table) if effect.by_restore}
    capture = Capture(entry, settled=sorted(taken_back))
    try:
        driver = driver_for(ws, table, environment)
        capture = capture._replace(identity=driver.identity)
        ws.store.progress(f"Capturing {table['name']}", 0, 0)
        if not driver.can_capture:
            return capture._replace(fingerprint=driver.fingerprint(), problem="it has no capture command")
        with driver.scratch() as path:
            capture = capture._replace(fingerprint=driver.capture(path))
            if not is_safety:
                if driver.is_preset and (blob := _equivalent_dump(ws.store.vault, ws.journal, capture)):
                    return capture._replace(blob=blob)
                _check_budget(ws.store, ws.config, os.path.getsize(path))
            return capture._replace(blob=_store(ws.store.vault, path).hex())
    except StateError as error:
        return capture._replace(problem=error.message)


def _equivalent_dump(vault: Vault, journal: Journal, capture: Capture) -> str:
    """The blob of a recent dump of the same content. Two dumps differ in their bytes, so the vault would keep both."""
    for entry in journal.with_states(_RECENT_ENTRIES):
        for other in entry.states.values():
            is_equivalent = (other.identity, other.fingerprint) == (capture.identity, capture.fingerprint)
            if is_equivalent and other.blob and vault.has(bytes.fromhex(other.blob)):
                return other.blob
    return ""


def _check_budget(store: Store, config: Config, size: int) -> None:
    for most, reason in ((config["scope.max_size"], Reason.OVER_BUDGET), budget.room(store, config)):
        if size > max(most, 0):
            raise StateError(f"it was not stored ({WORDS[reason]})")


def _store(vault: Vault, path: str) -> bytes:
    hash, _ = measure(files.chunks(path))
    vault.add_chunks(hash, files.chunks(path))
    if vault.remove_if_damaged(hash):  # it rested on a damaged blob that was there already
        vault.add_chunks(hash, files.chunks(path))
    vault.fresh.add(hash)
    return hash


def _attach(journal: Journal, entry: E, captures: Mapping[str, Capture]) -> E:
    entry = journal.refreshed(entry)
    return journal.update(entry, states={**entry.states, **captures})


def at_save(ws: Workspace, id: int) -> Mapping[str, Capture]:
    """Captures every state, for the entry of an explicit save."""
    entry = ws.journal.get(id)
    assert entry is not None
    with ws.store.transaction():
        captures = {table["name"]: take(ws, table, id, os.environ) for table in ws.config["state"]}
        return _attach(ws.journal, entry, captures).states


def before_command(
    ws: Workspace,
    entry: E,
    environment: Environment | None,
    commands: Sequence[tuple[Finding, Environment]],
    is_late: Callable[[], bool],
) -> E:
    """Captures the states whose rule matches an effect that is journaled for the entry.

    `environment` is the one that the line starts in, or None if that is not known. `commands` has each effect on
    the line, with the environment of the command that causes it.
    """
    captures = {}
    for table in ws.config["state"]:
        if not matched_effects(ws.journal, table, entry.id):
            continue
        ws.store.commit_so_far()  # a dump can take minutes
        try:
            if environment is None:
                raise StateError(_TOO_LATE)
            on_line = [each for finding, each in commands if matches(table, finding)]
            capture = take(ws, table, entry.id, _environment_for(ws, table, environment, on_line))
        except StateError as error:
            capture = Capture(entry.id, problem=error.message)
        captures[table["name"]] = capture._replace(is_late=entry.missed or is_late())
    return _attach(ws.journal, entry, captures) if captures else entry


def _environment_for(ws: Workspace, table: Table, initial: Environment, on_line: Sequence[Environment]) -> Environment:
    """The initial environment, with what the line does to the variables that say where the state is.

    Its other assignments are left out. Nobody may have allowed the line yet, and `PATH` would choose what we run.
    """
    candidates = []
    for environment in on_line or [initial]:
        used = {name: value for name, value in environment.items() if is_used_by(table, name)}
        if unknown := sorted(name for name, value in used.items() if UNKNOWN in value):
            raise StateError(f"the value that the line gives {unknown[0]} cannot be known before it runs")
        candidates.append({name: value for name, value in initial.items() if not is_used_by(table, name)} | used)
    if len({driver_for(ws, table, each).identity for each in candidates}) > 1:
        raise StateError("the line's commands point it at more than one place")
    return candidates[0]


# Describing captures.


class Failure(NamedTuple):
    """A state that could not be captured."""

    name: str
    entry: int  # at which it was tried
    reason: str

    @property
    def message(self) -> str:
        """It is safe to print."""
        text = f"state '{self.name}' was not captured: {self.reason}"
        return "".join(each if each.isprintable() else "?" for each in text)


def failures(config: Config, captures: Mapping[str, Capture]) -> list[Failure]:
    """Those of the captures that a restore could not rely on, in the order of the settings."""
    found = []
    for table in config["state"]:
        if capture := captures.get(table["name"]):
            needs_dump = "preset" in table or "capture" in table
            if not (capture.blob if needs_dump else capture.fingerprint):
                found.append(Failure(table["name"], capture.entry, capture.problem))
            elif capture.is_late:
                reason = "the command began before the capture had finished; raise hooks.deadline"
                found.append(Failure(table["name"], capture.entry, reason))
    return found


def latest_failures(journal: Journal, config: Config) -> list[Failure]:
    """The configured states whose last capture failed. It reads only the journal."""
    entries = journal.with_states() if config["state"] else []
    latest = {name: each._replace(entry=entry.id) for entry in entries for name, each in entry.states.items()}
    return failures(config, latest)


def taken_at(entries: Iterable[Entry], moment: Moment) -> Mapping[str, Capture]:
    """The captures that were taken at just that moment, which are a checkpoint's own."""
    return next((entry.states for entry in entries if moment.is_start and entry.id == moment.entry), {})


def in_scope(journal: Journal, config: Config, moment: Moment | None) -> dict[str, Capture]:
    """What the checkpoint at a moment has of each state. With no moment, what the settings promise."""
    own = dict(taken_at(journal.with_states(), moment)) if moment else {}
    reason = "not captured at this checkpoint" if moment else "compared at every restore"
    return own | {table["name"]: Capture(0, problem=reason) for table in config["state"] if table["name"] not in own}
