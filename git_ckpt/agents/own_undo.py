"""What an agent may take back through the MCP server, which runs outside its sandbox.

It gets the changes that surely were its own conversation's, to the workspace's files, the index, HEAD and refs. All
else is *withheld*: it is reported as a gap, and the entry stays open for a person's undo.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from git_ckpt import paths
from git_ckpt.agents import mcp_settings
from git_ckpt.errors import CkptError, NothingToUndoError, UnclearUndoError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.process import nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import HOST, AgentEntry, Entry, RestoreEntry, ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.restore import picking, revisions, undo
from git_ckpt.restore.actions import Action, Steps, action_of
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.report import Gap, Report
from git_ckpt.restore.verdict import standing_effects
from git_ckpt.store.items import Reason
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

WITHHELD = "withheld"  # a kind of gap

_ALLOWED_GIT_STATE = (paths.INDEX, paths.HEAD, paths.OPERATION)
_REFS = paths.of_git_state("refs/")
_OUTSIDE = "it is outside the workspace"
_RUNS_COMMANDS = "git or an agent takes hooks or settings from it"
_NESTED = "it is a nested repository, which has hooks and settings of its own"
_NOT_STATE = "it is part of the git directory"


def is_own(entry: Entry, call: ToolEntry) -> bool:
    """Whether an entry is the caller's. A conversation answers for its subagents, but they only for themselves."""
    if isinstance(entry, RestoreEntry):
        return entry.caller == call.caller_name and not call.subagent
    if not isinstance(entry, AgentEntry):
        return False
    return entry.caller_name == call.caller_name and call.subagent in ("", entry.subagent)


def last_step(store: Store, journal: Journal, call: ToolEntry) -> Entry:
    """The caller's newest call that did something. One that cannot be taken back is not passed over."""
    steps = _own_steps(store, journal, call)
    last = next(steps, None)
    if last is None:
        raise NothingToUndoError("nothing to undo: none of your calls has a change that is left to take back")
    if isinstance(last, ToolEntry) and last.subagent != call.subagent:
        raise UnclearUndoError(
            f"the last change, #{last.id}, is a subagent's, so nothing was changed",
            [last.id],
            "name the entry you mean",
        )
    return last


def _own_steps(store: Store, journal: Journal, call: ToolEntry) -> Iterator[Entry]:
    for entry in journal.undoable_entries():
        is_undo = isinstance(entry, RestoreEntry) and (entry.is_undo_or_redo or entry.ended is None)
        if is_undo or entry.role == HOST or not is_own(entry, call):
            continue
        action = picking.remaining_action(store, journal, [entry])
        has_effects = standing_effects(store, journal, journal.moment_before(entry), entry.id)
        if action.has_changes or action.unsure or has_effects or picking.lost_paths(store, journal, action):
            yield entry


def goal(
    ws: Workspace, current: State, call: ToolEntry, *, entry: int | None, whole_turn: bool, pathspec: Pathspec
) -> Goal:
    """Takes back `entry`, or else the caller's last step. With `whole_turn`, all of the turn that it is in."""
    if entry is None:
        _require_caller_here(ws.store, current, call)
    named = last_step(ws.store, ws.journal, call) if entry is None else revisions.entry_named(ws.journal, str(entry))
    entries = _entries_meant(ws, call, named, whole_turn=whole_turn)
    if pathspec:
        action = action_of(ws.journal, entries).limited_to(
            lambda path: not paths.is_git_state(path) and pathspec.matches(path)
        )
    else:
        action = picking.remaining_action(ws.store, ws.journal, entries)
    action = _without_disputed(ws.journal, action, call)
    action, gaps = _withholding(action, _Limits(ws, current, action).why_not)
    if not action.steps:
        raise _nothing_for_agents(ws, action, gaps)
    for name in dict.fromkeys(name for each in entries for name in each.states):
        gaps.append(Gap(WITHHELD, None, f"state '{name}' is left as it is, and was not compared with its capture"))
    found = undo.taking_back(ws, current, "undo", action)
    marks = {each.id: True for each in entries} if action.is_whole else {}
    return found._replace(marks=marks, only_own_effects=True, gaps=[*found.gaps, *gaps])


def _require_caller_here(store: Store, current: State, call: ToolEntry) -> None:
    """The calls of an agent that has moved to another worktree are journaled there."""
    directory = paths.as_bytes(call.directory)
    is_above = paths.is_within(directory, b"..")
    if is_above or (
        directory != b"." and store.manifests.nearest(current.manifest, directory)[1].reason == Reason.WORKTREE
    ):
        raise CkptError(
            f"you are working in '{call.directory}', which is not part of the workspace that this server is for",
            "run 'git ckpt undo' there, or name an entry of this workspace",
        )


def _entries_meant(ws: Workspace, call: ToolEntry, named: Entry, *, whole_turn: bool) -> list[Entry]:
    if isinstance(named, RestoreEntry) and named.is_undo_or_redo:
        raise CkptError(f"entry {named.id} is itself 'git ckpt {named.verb}', which this tool does not reverse")
    if not (is_own(named, call) or ws.config["mcp.undo_others"]):
        raise CkptError(
            f"entry {named.id} is not yours, so nothing was changed",
            f"a person can take it back with 'git ckpt undo {named.id}'",
        )
    entries = [named]
    if named.turn and (whole_turn or named.turn == named.id):
        entries = ws.journal.of_turn(named.turn)
    if is_own(named, call):  # a subagent shares its turn with others
        entries = [each for each in entries if is_own(each, call)]
    entries = [each for each in entries if not each.undone and picking.can_be_undone(each)]
    if not entries:
        raise CkptError(f"entry {named.id} is {'undone already' if named.undone else 'still running'}")
    return entries


def _without_disputed(journal: Journal, action: Action, call: ToolEntry) -> Action:
    """Changes that someone else may have made become unsure, which an agent's undo always keeps."""
    ids = {entry.id for entry in action.entries}
    steps: Steps = {}
    unsure: Steps = defaultdict(set, {at: set(changed) for at, changed in action.unsure.items()})
    for at, changed in action.steps.items():
        disputed = {
            path
            for _, id, theirs in journal.changes.at(at)
            if id not in ids and not ((other := journal.get(id)) and is_own(other, call))
            for path in changed.intersection(theirs)
        }
        if disputed:
            unsure[at] |= disputed
        if changed - disputed:
            steps[at] = changed - disputed
    return replace(action, steps=steps, unsure=unsure, is_whole=action.is_whole and steps == action.steps)


def _withholding(action: Action, why_not: Callable[[bytes], tuple[bytes, str] | None]) -> tuple[Action, list[Gap]]:
    withheld = {path: reason for path in action.paths if (reason := why_not(path))}
    outside = [path for path, history in action.outside.items() if any(not file.is_harmless for _, file in history)]
    reasons = dict([*withheld.values(), *((path, _OUTSIDE) for path in outside)])
    gaps = [Gap(WITHHELD, path, f"only a person can take this back: {why}") for path, why in sorted(reasons.items())]
    rest = replace(action, outside={}).limited_to(lambda path: path not in withheld)
    return replace(rest, is_whole=rest.is_whole and not outside), gaps


class _Limits:
    """The paths that an agent's undo never writes."""

    def __init__(self, ws: Workspace, current: State, action: Action) -> None:
        root = f"{ws.repo.root}/"
        places = {spelling for each in _places_with_commands(ws.repo) for spelling in (each, os.path.realpath(each))}
        self._tops = {os.fsencode(each.removeprefix(root)): _RUNS_COMMANDS for each in places if each.startswith(root)}
        # A link at one of these would decide what is found below it.
        self._on_the_way = {directory for top in self._tops for directory in paths.ancestors(top)}
        for path in action.paths:
            if path.endswith(b"/.git") and not ws.store.manifests.lookup(current.manifest, path):
                self._tops[paths.parent(path)] = _NESTED

    def why_not(self, path: bytes) -> tuple[bytes, str] | None:
        """The topmost path that is withheld along with this one, and the reason."""
        if paths.is_beyond(path):
            return path, _OUTSIDE
        if paths.is_git_state(path):
            return None if path in _ALLOWED_GIT_STATE or path.startswith(_REFS) else (path, _NOT_STATE)
        if path in self._on_the_way:
            return path, _RUNS_COMMANDS
        return next(((top, self._tops[top]) for top in (path, *paths.ancestors(path)) if top in self._tops), None)


def _places_with_commands(repo: Repository) -> Iterator[str]:
    """Where git and the agents look for hooks and settings. Many of these can be, or lead, inside the workspace."""
    configured = repo.git.run("config", "-z", "--type=path", "--get-all", "core.hooksPath", accept=(0, 1))
    for name in (f"{repo.common_dir}/hooks", *map(os.fsdecode, nul_split(configured))):
        directory = os.path.normpath(os.path.join(repo.root, name))
        yield directory
        if os.path.isdir(directory):
            yield from (f"{directory}/{hook}" for hook in files.names_in(directory))
    yield from map(os.path.normpath, repo.settings_files if repo.settings else ())
    yield from (f"{repo.root}/{name}" for name in mcp_settings.agents_project_files())


def _nothing_for_agents(ws: Workspace, action: Action, gaps: Sequence[Gap]) -> CkptError:
    first = action.first
    reasons = [f"{paths.quoted(gap.path or b'')}: {gap.reason}" for gap in gaps[:5]]
    if action.unsure:
        reasons.append(f"someone else may have made the changes to {paths.listed(action.unsure_paths)}")
    if reasons:
        reasons.append(f"a person can run 'git ckpt undo {'--unsure ' if action.unsure else ''}{first.id}'")
    if lost := picking.lost_paths(ws.store, ws.journal, action):
        reasons.append(f"it deleted {paths.listed(lost)}, which no checkpoint stores")
    ids = {entry.id for entry in action.entries}
    effects = standing_effects(ws.store, ws.journal, ws.journal.moment_before(first))
    reasons += [f"its effect still stands: {each.reason} ({each.kind})" for each in effects if each.entry in ids][:5]
    return CkptError(
        f"entry {first.id} has no change that you can take back, so nothing was changed",
        *reasons,
        "to take back another call, name its entry",
    )


class AskedBy:
    """A companion for `protocol.restore`, which only records whose restore it is."""

    def __init__(self, call: ToolEntry) -> None:
        self._call = call

    def plan(self, goal: Goal, entry: RestoreEntry, report: Report) -> Report:
        return report

    def noted_in(self, entry: RestoreEntry) -> RestoreEntry:
        return replace(entry, caller=self._call.caller_name, asked_by=self._call.id)

    def carry_out(self, entry: RestoreEntry, report: Report) -> Report:
        return report
