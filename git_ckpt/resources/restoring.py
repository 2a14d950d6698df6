"""The `[[state]]`s' part in a restore: each is compared, and on request saved and put back."""

import os
from dataclasses import replace
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.journal.effects import EffectStatus
from git_ckpt.journal.entries import Capture, Entry, RestoreEntry
from git_ckpt.resources import captures
from git_ckpt.resources.drivers import Driver, StateError, driver_for
from git_ckpt.resources.history import History
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.report import Compared, Gap, Report
from git_ckpt.scope import included
from git_ckpt.workspace import Workspace


class _Task(NamedTuple):
    capture: Capture | None  # None: whichever stands for the goal's moment
    puts_back: bool


def _gap(name: str, reason: str) -> Gap:
    return Gap("state", None, f"state '{name}' {reason}")


class States:
    """A companion for `protocol.restore`, which calls `plan`, `noted_in` and `carry_out` in that order.

    Without `put_back`, states are only compared, unless the goal undoes or finishes a restore that put them back.
    """

    def __init__(self, ws: Workspace, *, put_back: bool = False) -> None:
        self._ws = ws
        self._put_back = put_back
        self._tables = {table["name"]: table for table in ws.config["state"]}  # a restore may change the settings
        self._gaps: list[Gap] = []
        self._compared: list[Compared] = []
        self._safety: dict[str, Capture] = {}
        self._entries: list[Entry] = []  # those that have captures
        self._restored_as_files: set[str] = set()
        self._writes: dict[str, tuple[Driver, Capture]] = {}
        self._stands: dict[str, dict[EffectStatus, bool]] = {}  # by state: will each of its effects still stand?

    def plan(self, goal: Goal, entry: RestoreEntry, report: Report) -> Report:
        self._entries = self._ws.journal.with_states()
        tasks = self._tasks(goal)
        if self._put_back and not tasks:
            raise CkptError("there is no state to put back", "a [[state]] in the settings names one")
        for name, task in tasks.items():
            try:
                self._plan_one(name, task, goal, entry, report)
            except StateError as error:
                self._gaps.append(_gap(name, error.message))
        gone = {(each.entry, each.kind, each.rule) for each, stands in self._will_stand().items() if not stands}
        effects = [each for each in report.effects if (each.entry, each.kind, each.rule) not in gone]
        return report._replace(gaps=[*report.gaps, *self._gaps], effects=effects, states=self._compared)

    def _tasks(self, goal: Goal) -> dict[str, _Task]:
        """What the goal asks of each state that it concerns."""
        own = captures.taken_at(self._entries, goal.moment)
        every_state = {name: _Task(own.get(name), self._put_back) for name in (*self._tables, *own)}
        if not (goal.turn or goal.taken_back):  # a plain restore
            return every_state if self._put_back or not goal.only_own_effects else {}

        first = self._ws.journal.get(goal.turn or int(goal.subject.rstrip("^")))
        if isinstance(first, RestoreEntry):  # an earlier restore is finished, or else reversed
            wanted = first.put_back if goal.turn and goal.verb != "abort" else first.states
            written = {name: _Task(wanted[name], True) for name in first.put_back}
            return every_state | written if goal.verb == "restore" else written

        # Commands are taken back. Each state is compared with its earliest capture among them.
        return {name: _Task(each, False) for entry in reversed(goal.taken_back) for name, each in entry.states.items()}

    def _plan_one(self, name: str, task: _Task, goal: Goal, entry: RestoreEntry, report: Report) -> None:
        if name not in self._tables:
            raise StateError("is not in the trusted settings any more, so it is left alone")
        try:
            driver = driver_for(self._ws, self._tables[name], os.environ)
            if task.capture and task.capture.identity and not driver.is_source_of(task.capture):
                hint = f"set the variables that #{task.capture.entry} had"
                raise StateError(f"its url or path was another when it was captured; {hint}")
            if unit := self._as_files(driver, goal, report):  # then the checkpoint itself holds the database
                if task.capture is None:
                    return
                self._restored_as_files.add(name)
                task = task._replace(puts_back=task.puts_back or any(each.path in unit for each in report.changes))
            now = self._current(name, driver, entry, will_replace=task.puts_back)
        except StateError as error:
            if self._put_back:
                raise CkptError(f"cannot put back state '{name}', so nothing was changed: {error.message}") from None
            raise StateError(f"cannot be compared: {error.message}") from None

        self._compare(name, driver, task, goal, now)

    def _compare(self, name: str, driver: Driver, task: _Task, goal: Goal, now: Capture) -> None:
        """Decides whether the state is to be written. Raises the reason if it will not be as the goal wants it."""
        history = History(self._ws.journal, self._entries, name, driver.is_source_of)
        wanted, is_doubtful = task.capture, False
        if wanted is None and goal.since is not None:
            wanted, is_doubtful = history.at(goal.moment, now.fingerprint)
        if wanted is None:
            self._compared.append(Compared(name, "unknown", None))
            if task.puts_back:
                raise StateError("was not captured for this checkpoint, so it is left as it is")
            return
        if not wanted.fingerprint:
            raise StateError(f"could not be captured at #{wanted.entry}: {wanted.problem}")

        outcome, obstacle = "same", None
        if not history.is_same(wanted, now.fingerprint):
            obstacle = self._obstacle(wanted, task, goal, driver.can_capture)
            outcome = "drifted" if obstacle else "restored"
        self._compared.append(Compared(name, outcome, wanted.entry))
        self._judge_effects(name, history, wanted, now, is_as_wanted=task.puts_back and not obstacle)
        if outcome == "restored":
            self._writes[name] = driver, wanted._replace(read_back="")
        if obstacle:
            raise StateError(f"has changed since it was captured at #{wanted.entry}; {obstacle}")
        if wanted.is_late:
            raise StateError(f"was captured late, when #{wanted.entry} may have been running; raise hooks.deadline")
        if is_doubtful:
            raise StateError(f"is as it was at #{wanted.entry}, but may have been otherwise at this checkpoint")

    def _as_files(self, driver: Driver, goal: Goal, report: Report) -> list[bytes]:
        """A SQLite database's files, if they are restored like any others."""
        if not (driver.is_preset and driver.path):
            return []
        path = os.fsencode(driver.path.removeprefix(f"{self._ws.repo.root}/"))
        unit, (_, item) = paths.sqlite_unit(path), self._ws.store.manifests.nearest(goal.state.manifest, path)
        is_stored = included.covers(goal.state, path) and item.is_stored
        return unit if is_stored and not any(gap.path in unit for gap in report.gaps) else []

    def _current(self, name: str, driver: Driver, entry: RestoreEntry, *, will_replace: bool) -> Capture:
        """The state as it is now. If it will be replaced, its content is saved too."""
        if not (will_replace and driver.can_capture):
            return Capture(entry.id, fingerprint=driver.fingerprint())
        now = captures.take(self._ws, self._tables[name], entry.id, os.environ, is_safety=True)
        if not now.blob:
            raise StateError(f"it cannot be saved first: {now.problem}")
        self._safety[name] = now
        return now

    def _obstacle(self, wanted: Capture, task: _Task, goal: Goal, can_capture: bool) -> str | None:
        """Why the wanted capture will not be put back, or None if it will."""
        if not (wanted.blob and can_capture):
            return wanted.problem or "it has no capture command any more"
        if not self._ws.store.vault.has(bytes.fromhex(wanted.blob)):
            return "that capture has expired"
        if not task.puts_back:
            return f"'git ckpt restore {goal.subject} --state' puts it back"
        try:
            for _ in self._ws.store.vault.chunks(bytes.fromhex(wanted.blob)):  # reading it checks it
                pass
        except DamageError as error:
            raise DamageError(f"cannot put a state back, so nothing was changed: {error.message}") from None
        return None

    def _judge_effects(self, name: str, history: History, wanted: Capture, now: Capture, *, is_as_wanted: bool) -> None:
        """Notes which of the commands that changed the state will still stand after the restore."""
        changers = history.commands_that_changed_it(now.fingerprint)
        self._stands[name] = {}
        for effect in captures.matched_effects(self._ws.journal, self._tables[name]):
            was_compensated = effect.settled and not effect.by_restore
            if effect.entry in changers and not was_compensated:
                is_in_capture = effect.entry < wanted.entry and effect.entry not in wanted.settled
                self._stands[name][effect] = is_in_capture if is_as_wanted else not effect.settled

    def _will_stand(self) -> dict[EffectStatus, bool]:
        """An effect on several states stands while it does in any."""
        verdicts: dict[EffectStatus, bool] = {}
        for each in self._stands.values():
            verdicts |= {effect: stands or verdicts.get(effect, False) for effect, stands in each.items()}
        return verdicts

    def noted_in(self, entry: RestoreEntry) -> RestoreEntry:
        """The restore's entry with both ends of each state, so that an interrupted one can go either way."""
        wanted = {name: capture for name, (_, capture) in self._writes.items()}
        return replace(entry, states={**self._safety}, put_back=wanted)

    def carry_out(self, entry: RestoreEntry, report: Report) -> Report:
        ws, done, gaps = self._ws, {}, []
        for name, (driver, wanted) in self._writes.items():
            try:
                entry = self._save_again_if_changed(name, driver, entry)
                done[name] = wanted._replace(read_back=self._write(name, driver, wanted))
            except StateError as error:
                gaps.append(_gap(name, f"could not be put back: {error.message}"))
                self._stands[name] = {effect: not effect.settled for effect in self._stands[name]}
        if done or self._stands:
            with ws.store.transaction(durable=True):
                ws.journal.update(entry, put_back={**entry.put_back, **done})
                for effect, stands in self._will_stand().items():
                    settled_by = None if stands else effect.settled or entry.id
                    ws.journal.effects.settle(effect.entry, effect.kind, effect.rule, by=settled_by)
        failed = self._writes.keys() - done.keys()
        states = [each._replace(outcome="failed") if each.name in failed else each for each in report.states]
        return report._replace(gaps=[*report.gaps, *gaps], states=states)

    def _save_again_if_changed(self, name: str, driver: Driver, entry: RestoreEntry) -> RestoreEntry:
        """The state may have changed while the files were being restored."""
        if name in self._restored_as_files or driver.fingerprint() == self._safety[name].fingerprint:
            return entry
        with self._ws.store.transaction(durable=True):
            saved = {name: self._current(name, driver, entry, will_replace=True)}
            return self._ws.journal.update(entry, states={**entry.states, **saved})

    def _write(self, name: str, driver: Driver, wanted: Capture) -> str:
        """Returns the fingerprint that it has afterwards."""
        self._ws.store.progress(f"Restoring {name}", 0, 0)
        if name in self._restored_as_files and driver.fingerprint() == wanted.fingerprint:
            return wanted.fingerprint
        with driver.scratch() as path:
            with open(path, "wb") as file:  # whole and checked before a command sees any of it
                file.writelines(self._ws.store.vault.chunks(bytes.fromhex(wanted.blob)))
            driver.restore(path)
        found = driver.fingerprint()
        if not driver.reads_back(wanted.fingerprint, found):
            raise StateError("it does not read back as it was captured")
        return found
