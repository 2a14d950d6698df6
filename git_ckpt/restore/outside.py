"""The outside files' part in `undo`, `redo` and `revert`.

The restore's own entry records each file as it found it and as it leaves it, like a command's. That is what `redo`
takes back, and what `--continue` and `--abort` go by.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.capture import beyond
from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import Effect, Entry, GatedEntry, RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import History, OutsideFile, Version
from git_ckpt.outside import versions
from git_ckpt.outside.zones import Zone
from git_ckpt.platform import sides
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.outside_apply import OutsideApplier, hold
from git_ckpt.restore.outside_plan import OutsidePlan, Step
from git_ckpt.restore.report import Changed, Gap, Origin, Report, action_of
from git_ckpt.workspace import Workspace

Versions = Mapping[bytes, Version | None]


class OutsideRestore:
    """A companion for `protocol.restore`. Use it in a `with`."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._steps: dict[bytes, Step] = {}
        self._held: dict[bytes, int] = {}
        self._commands: list[GatedEntry] = []  # those whose effects may be settled, or stand again

    def __enter__(self) -> "OutsideRestore":
        return self

    def __exit__(self, *_: object) -> None:
        for fd in self._held.values():
            os.close(fd)

    def plan(self, goal: Goal, entry: RestoreEntry, report: Report) -> Report:
        ws = self._ws
        histories = goal.outside
        if goal.turn and not histories:
            histories = _interrupted(ws.journal, goal.turn, is_abort=goal.verb == "abort")
        if not histories:
            return report
        zones = beyond.zones_of(ws)
        histories, gaps = _on_this_host(ws.journal, histories)
        plan = OutsidePlan(ws.store.vault, beyond.saver_for(ws), zones, histories, resuming=not goal.outside)
        gaps += plan.gaps.values()
        if goal.verb == "revert" and (conflicts := [gap.path for gap in gaps if gap.kind == "conflict" and gap.path]):
            first = goal.taken_back[0]
            raise CkptError(
                f"cannot revert entry {first.id}: later changes conflict with it in {paths.listed(conflicts)}",
                "nothing was changed",
                f"'git ckpt show {goal.subject}:PATH' prints a file as it was before",
            )
        changes = []
        for path, step in plan.steps.items():
            if zones.of(path) is not Zone.INSIDE:
                changes.append(Changed(path, action_of(step.now, step.want), step.origin))
            elif step.is_in_place:  # its name in the workspace is restored with the rest, and its other names here
                try:
                    self._held[path] = hold(step)
                except OSError as error:
                    gaps.append(
                        Gap("denied", path, f"its other hard links stay changed: {error.strerror}", step.origin)
                    )
                    continue
            else:
                continue
            self._steps[path] = step

        wanted = {path: step.want for path, step in self._steps.items()}
        ws.journal.outside_files.set(entry.id, self._records(wanted))
        involved = ws.journal.get_many(id for history in histories.values() for id, _ in history)
        self._commands = sorted(_commands_behind(ws.journal, involved.values()), key=lambda each: each.id)
        gone = {effect for effect, is_back in self._verdicts(wanted) if is_back}
        notes = [f"{paths.quoted(path)} stays as it is: {why.value}." for path, why in plan.harmless.items()]
        return report._replace(
            changes=[*report.changes, *changes],
            gaps=[*report.gaps, *gaps],
            effects=[effect for effect in report.effects if effect not in gone],
            entries={**involved, **report.entries},
            notes=[*report.notes, *notes],
        )

    def _records(self, left: Versions) -> Iterator[OutsideFile]:
        for path, new in left.items():
            step = self._steps[path]
            if new and step.now and step.is_in_place:
                new = new._replace(device=step.now.device, inode=step.now.inode)
            yield OutsideFile(path, step.now, new, is_changed=True)

    def _verdicts(self, left: Versions) -> Iterator[tuple[Effect, bool]]:
        """Each effect that is wholly in outside files, and whether all of those are as they were before it."""
        earlier: dict[bytes, list[Version | None]] = defaultdict(list)
        for command in self._commands:
            is_back = True
            for file in self._ws.journal.outside_files.changed_by(command.id):
                earlier[file.path].append(file.old)
                if is_back and not file.is_harmless:
                    is_back = not file.unsaved and _is_one_of(file.path, earlier[file.path], left)
            for effect in self._ws.journal.effects.of_entry(command.id):
                if effect.rule in command.file_effects:
                    yield effect, is_back

    def noted_in(self, entry: RestoreEntry) -> RestoreEntry:
        return entry

    def carry_out(self, entry: RestoreEntry, report: Report) -> Report:
        if not (self._steps or self._commands):
            return report
        journal = self._ws.journal
        applier = OutsideApplier(self._ws.store.vault, self._held)
        done = applier.run(list(self._steps.values()))
        with self._ws.store.transaction(durable=True):
            # A file that failed may have been begun, so what it held stays in the vault all the same.
            failed = (OutsideFile(path, self._steps[path].now, self._steps[path].want) for path in applier.gaps)
            journal.outside_files.set(entry.id, [*self._records(done), *failed])
            for effect, is_back in self._verdicts(done):
                settled = journal.effects.of_entry(effect.entry)[effect]
                if is_back and not settled:
                    journal.effects.settle(*effect[:3], by=entry.id)
                elif not is_back and isinstance(journal.get(settled), RestoreEntry):
                    journal.effects.settle(*effect[:3], by=None)
        changes = [change for change in report.changes if change.path not in applier.gaps]
        return report._replace(changes=changes, gaps=[*report.gaps, *applier.gaps.values()])


def _on_this_host(journal: Journal, histories: Mapping[bytes, History]) -> tuple[dict[bytes, History], list[Gap]]:
    """Leaves out what was changed on another host, where the same path is another file. Each such file is a gap."""
    entries = journal.get_many(id for history in histories.values() for id, _ in history)
    places = {id: sides.of_owner(entry.owner) for id, entry in entries.items()}
    others = {id: side.host for id, side in places.items() if not side.has_our_files}
    ours: dict[bytes, History] = {}
    gaps = []
    for path, history in histories.items():
        if here := [(id, file) for id, file in history if id not in others]:
            ours[path] = here
        if there := tuple(id for id, file in history if id in others and not file.is_harmless):
            reason = f"it is a file on {others[there[0]]}, where 'git ckpt undo {there[0]}' puts it back"
            gaps.append(Gap("outside", path, reason, Origin(there)))
    return ours, gaps


def _is_one_of(path: bytes, candidates: Iterable[Version | None], left: Versions) -> bool:
    """Whether a path will be as one of some versions. `left` has the paths that the restore changes."""
    with suppress(OSError):
        found = left[path] if path in left else versions.look(path)
        if found and not found.hash and any(each and each.size == found.size for each in candidates):
            found = versions.hashed(path, found)
        return any(versions.is_same_content(found, each) for each in candidates)
    return False


def _interrupted(journal: Journal, first_attempt: int, *, is_abort: bool) -> dict[bytes, History]:
    """What to take back: to abort, the restore's changes, and to finish it, their reverse."""
    return {
        file.path: [(first_attempt, file if is_abort else file._replace(old=file.new, new=file.old))]
        for file in journal.outside_files.of_entry(first_attempt)
    }


def _commands_behind(journal: Journal, entries: Iterable[Entry]) -> list[GatedEntry]:
    """The commands among some entries, and those that the restores among them took back."""
    found: dict[int, Entry] = {}
    pending = list(entries)
    while pending:
        entry = pending.pop()
        if entry.id not in found and isinstance(entry, RestoreEntry):
            pending += journal.get_many(entry.taken_back).values()
        found[entry.id] = entry
    return [
        each for each in found.values() if isinstance(each, GatedEntry) and journal.outside_files.changed_by(each.id)
    ]
