"""`status`: whether the workspace is protected, what `undo` would take, and what stands."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt import paths
from git_ckpt.api.base import Base, Core, explaining_errors
from git_ckpt.api.budget_status import BudgetStatus, describe_budget
from git_ckpt.api.entries import Effect, EntrySummary, describe_effect, standing_effects, summarize_entry
from git_ckpt.api.results import IN_JSON_IF_SET, NOT_IN_JSON, Result
from git_ckpt.api.saving import Saved, describe_contents
from git_ckpt.api.sides_status import SidesStatus, describe_sides
from git_ckpt.api.spare_status import SpareStatus, describe_spare
from git_ckpt.config.enabling import enabled_since
from git_ckpt.errors import CkptError, NothingToUndoError, UnclearUndoError
from git_ckpt.git.repository import Repository
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Journal
from git_ckpt.sizes import format_size

if TYPE_CHECKING:
    from git_ckpt.store.state import State

_RECENT_ENTRIES = 20  # a missed checkpoint is a problem for this long


class AgentStatus(Result):
    name: str
    installed: bool  # its settings, here or for the user, have our hooks
    last_heard: float | None  # when its newest prompt or tool call began
    notes: list[str] | None = field(default=None, metadata=IN_JSON_IF_SET)  # on when it may go unrecorded


class EditorStatus(Result):
    name: str
    installed: bool  # `install` has set it up
    last_heard: float | None  # when it last announced a change here


class RecordingStatus(Result):
    terminal: bool  # the commands of the terminal that asks are being recorded
    agents: list[AgentStatus]  # those that are installed, or have been heard from
    editors: list[EditorStatus]  # the same
    last_checkpoint: float | None


class UndoPreview(Result):
    """What `undo` would take, or why it would take nothing."""

    entries: list[EntrySummary]
    paths: list[str]
    git_state: list[str]  # `index`, `HEAD`, refs and git's own files
    readings: list[int]  # if it would refuse to choose, the entries that it could mean
    refusal: str | None
    hints: list[str]


class RunningEntry(Result):
    entry: int
    command: str
    began: float
    title: str = field(metadata=NOT_IN_JSON)


class Status(Result):
    enabled: bool  # hooks act in this repository
    recording: RecordingStatus
    undo: list[int]  # the entries that `undo` would take back
    undo_preview: UndoPreview
    saved: Saved | None  # the last save
    changed: list[str]  # the paths that differ from it
    effects: list[Effect]
    running: list[RunningEntry]
    disk: dict[str, int]
    problems: list[str]
    spare: SpareStatus | None = None  # None if there is no store yet
    budget: BudgetStatus | None = None  # the same
    sides: SidesStatus | None = None  # the same


class BriefStatus(Result):
    workspace: str | None  # its root; None if there is no repository here
    enabled: bool
    has_journal: bool  # if not, `log` and `follow` would make one
    lost: str | None  # where there is no repository, a sentence about the one that `recover` can bring back


class StatusMethods(Base):
    @explaining_errors()
    def brief_status(self) -> BriefStatus:
        """For a status bar. It takes no lock, scans nothing and writes nothing, and works outside a repository."""
        if self._repo_if_any() is None:
            from git_ckpt.recovery import finding

            loss = finding.at(self._asked_directory, None)
            return BriefStatus(workspace=None, enabled=False, has_journal=False, lost=loss.describe() if loss else None)
        repo = self._journaling_repo()
        is_enabled = enabled_since(repo) is not None
        return BriefStatus(
            workspace=repo.root, enabled=is_enabled, has_journal=os.path.isdir(repo.store_dir), lost=None
        )

    def status(self) -> Status:
        """It changes no file, and in a repository that has no store it makes none."""
        self._mention_lost_repository(repo := self._journaling_repo())
        if not os.path.isdir(repo.store_dir):
            return _status_without_checkpoints(repo, self.directory)
        with self._open(lenient=True, follow_hooks=True, mention_settings=False, mention_interrupted=False) as ws:
            with self._looking(ws, scan=True):
                tip = ws.journal.checkpoints.tip()
                if tip is None or tip.state is None:
                    status = _status_without_checkpoints(repo, self.directory)
                else:
                    status = _status(ws, self.directory, ws.store.state(tip), tip.time)
            status.problems += _problems_with_set_up(ws)
            status.spare = describe_spare(ws)
            status.budget = describe_budget(ws)
            status.sides = describe_sides(ws)
        if problem := status.spare.problem:
            status.problems.append(f"the spare cannot be written, so deleting .git would lose checkpoints: {problem}")
        return status


def _status_without_checkpoints(repo: Repository, directory: str) -> Status:
    agents, problems = _agents(repo, directory, None)
    return Status(
        enabled=enabled_since(repo) is not None,
        recording=RecordingStatus(terminal=False, agents=agents, editors=_editors({}), last_checkpoint=None),
        undo=[],
        undo_preview=_refusal(CkptError("there is no checkpoint yet")),
        saved=None,
        changed=[],
        effects=[],
        running=[],
        disk={},
        problems=problems,
    )


def _status(ws: Core, directory: str, current: "State", last_checkpoint: float) -> Status:
    from git_ckpt.restore.picking import find_caller
    from git_ckpt.scope import survey

    agents, problems = _agents(ws.repo, directory, ws.journal)
    preview = _preview_undo(ws, current)
    saved, changed = _since_last_save(ws, current)
    return Status(
        enabled=enabled_since(ws.repo) is not None,
        recording=RecordingStatus(
            terminal=find_caller(ws.journal).is_terminal,
            agents=agents,
            editors=_editors(ws.journal.last_heard_from_editors()),
            last_checkpoint=last_checkpoint,
        ),
        undo=[entry.id for entry in preview.entries],
        undo_preview=preview,
        saved=saved,
        changed=changed,
        effects=[describe_effect(*each) for each in standing_effects(ws.store, ws.journal, stored.BEGINNING)],
        running=[
            RunningEntry(entry=each.id, command=each.command, began=each.began, title=summarize_entry(each).title)
            for each in _running(ws.journal.running())
        ],
        disk=survey.disk_use(ws.worktree, ws.store, ws.journal),
        problems=[*problems, *_problems_with_checkpoints(ws, current)],
    )


def _running(entries: Sequence[stored.Entry]) -> list[stored.Entry]:
    """Without the line that runs this very process."""
    from git_ckpt.journal.callers import owners_around_us

    ours = set(owners_around_us(entries))
    return [entry for entry in entries if entry.owner not in ours and entry.kind != stored.RESTORE]


def _agents(repo: Repository, directory: str, journal: Journal | None) -> tuple[list[AgentStatus], list[str]]:
    """The agents, and the problems with their hooks. `directory` is where the caller is."""
    from git_ckpt.doctor import agent_setup
    from git_ckpt.doctor.findings import PROBLEM

    last_heard = journal.last_heard_from_agents() if journal else {}
    installed, findings = set(), list(agent_setup.unread_payloads(repo))
    for setup in agent_setup.all_setups(repo):
        name = setup.adapter.name
        findings += setup.losses()
        if setup.installed:
            installed.add(name)
            version = agent_setup.version_on_disk(setup.adapter)
            findings += setup.obstacles(directory, version, was_heard=name in last_heard)
        if journal and (silent := setup.silent_run(journal, last_heard.get(name, 0))):
            findings.append(silent)

    def said(name: str | None, *, is_problem: bool) -> list[str]:
        chosen = (each for each in findings if name in (None, each.check) and (each.status == PROBLEM) == is_problem)
        return [f"{each.detail}; {each.fix}" for each in chosen]

    agents = [
        AgentStatus(
            name=name,
            installed=name in installed,
            last_heard=last_heard.get(name),
            notes=said(name, is_problem=False) or None,
        )
        for name in sorted(installed | last_heard.keys())
    ]
    return agents, said(None, is_problem=True)


def _editors(last_heard: dict[str, float]) -> list[EditorStatus]:
    from git_ckpt.editors import VSCODE, vim, vscode

    installed = {name for name in vim.TITLES if vim.Plugin(name).is_present()}
    if vscode.is_set_up():
        installed.add(VSCODE)
    return [
        EditorStatus(name=name, installed=name in installed, last_heard=last_heard.get(name))
        for name in sorted(installed | last_heard.keys())
    ]


def _preview_undo(ws: Core, current: "State") -> UndoPreview:
    from git_ckpt.restore import intent, undo
    from git_ckpt.restore.git_plan import GitPlan

    if intent.load(ws.journal):
        return _refusal(CkptError("an earlier restore has to be finished or aborted first"))
    try:
        goal = undo.undo(ws, current)
    except NothingToUndoError:
        return _refusal(CkptError("there is nothing to undo"))
    except CkptError as error:
        return _refusal(error)
    plan = GitPlan(ws.worktree, ws.store, current, goal.state)
    differs = {"index": goal.state.staged != current.staged, "HEAD": goal.state.head != current.head}
    return UndoPreview(
        entries=list(map(summarize_entry, goal.taken_back)),
        paths=[paths.as_text(path) for path, _, _ in ws.store.manifests.changes(current.manifest, goal.state.manifest)],
        git_state=[*filter(differs.get, differs), *plan.ref_actions(), *plan.file_actions(), *goal.returning],
        readings=[],
        refusal=None,
        hints=[],
    )


def _refusal(error: CkptError) -> UndoPreview:
    readings = list(error.readings) if isinstance(error, UnclearUndoError) else []
    message = error.message.replace(", so nothing was changed", "")
    return UndoPreview(entries=[], paths=[], git_state=[], readings=readings, refusal=message, hints=list(error.hints))


def _since_last_save(ws: Core, current: "State") -> tuple[Saved | None, list[str]]:
    from git_ckpt.capture import recording
    from git_ckpt.restore import revisions
    from git_ckpt.scope import included

    saves = recording.list_saved(ws.store, ws.journal)
    if not saves:
        return None, []
    changes = included.changes(ws.store.manifests, revisions.resolve(ws, saves[0].ref).state, current)
    return Saved(**saves[0]._asdict()), [paths.as_text(path) for path, _, _ in changes]


def _problems_with_set_up(ws: Core) -> Iterator[str]:
    from git_ckpt.doctor import repository
    from git_ckpt.doctor.findings import PROBLEM

    for finding in repository.check_quickly(ws):
        if finding.status == PROBLEM:
            yield f"{finding.detail}; {finding.fix}"


def _problems_with_checkpoints(ws: Core, current: "State") -> Iterator[str]:
    from git_ckpt.resources import captures
    from git_ckpt.review import log

    yield from (failure.message for failure in captures.latest_failures(ws.journal, ws.config))
    if missed := [entry for entry in log.entries(ws.journal, most=_RECENT_ENTRIES) if entry.missed]:
        yield f"a checkpoint was missed at #{missed[0].id}; 'git ckpt doctor' looks into it"
    not_stored = describe_contents(ws, current).not_stored
    for each in not_stored[:2]:
        yield f"'{each.path}' ({format_size(each.bytes)}) is not stored: {each.reason}"
    if not_stored[2:]:
        yield f"{len(not_stored) - 2:,} more paths are not stored; 'git ckpt scope' lists them"
