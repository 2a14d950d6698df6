"""The operations that an agent gets through the MCP server.

The server runs outside the agent's sandbox, so this is a class of its own, with nothing else in reach. Its methods run
no configured command, write neither git's hooks and config nor a path outside the workspace, drop no checkpoint, and
return no content of ignored files.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from git_ckpt.api.base import Base, Core
from git_ckpt.api.blaming import Blame, BlamingMethods
from git_ckpt.api.diffs import Change, Style, describe_changes, describe_diffs
from git_ckpt.api.entries import Effect, describe_effect, describe_entry, standing_effects, summarize_entry, title_of
from git_ckpt.api.restoring import Report, describe_report
from git_ckpt.api.results import Result
from git_ckpt.api.saving import TIERS, Contents, PathScope, Saved, describe_contents
from git_ckpt.config.enabling import enabled_since
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git.repository import Repository
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Selection
from git_ckpt.paths import as_text, git_state_name, is_git_state, quoted
from git_ckpt.store.state import State

if TYPE_CHECKING:
    from git_ckpt.agents.secrecy import Secrecy
    from git_ckpt.restore.revisions import Target

_MOST_PATCHED = 200  # files in one diff


class Step(Result):
    """A journal entry that did something."""

    id: int
    kind: str
    source: str
    title: str
    began: float
    is_own: bool  # the caller can take it back
    is_running: bool
    turn: int | None
    undone: int | None
    paths: list[str]  # also those outside the workspace
    git_state: list[str]  # `index`, `HEAD`, refs and git's own files
    effects: list[str]  # the kinds of those that stand


class AgentOverview(Result):
    enabled: bool  # hooks act in this repository
    is_known: bool  # a hook announced this call, so `undo` would know whose it is
    last_step: Step | None  # what a plain `undo` is about
    saved: Saved | None  # the last save
    effects: list[Effect]
    contents: Contents


class AgentDiff(Result):
    subject: str  # what was compared, in words
    changes: list[Change]
    private: list[str]  # the changed paths whose content is not shown
    unread: list[str]  # those whose change is not stored any more
    patch: str
    unpatched: int  # how many other paths it leaves out, because there are too many


class AgentScope(Result):
    contents: Contents
    paths: list[PathScope]
    not_covered: list[str]


class AgentSave(Result):
    saved: Saved
    contents: Contents
    uncaptured: list[str]  # the names of the `[[state]]`s


class _View(NamedTuple):
    ws: Core
    current: State
    secrecy: "Secrecy"
    call: stored.ToolEntry | None  # the one that is being served


class _Blaming(BlamingMethods):
    """Shares an open workspace, and with it the lock."""

    def __init__(self, ws: Core) -> None:
        super().__init__(ws.repo.root)
        self._found, self._shared = ws.repo, ws

    def _core_for(self, repo: Repository, lenient: bool) -> Core:
        return self._shared


class AgentWorkspace(Base):
    """A workspace as an agent may use it. Each method is one MCP tool, and must run below the agent's process."""

    def _core_for(self, repo: Repository, lenient: bool) -> Core:
        ws = super()._core_for(repo, lenient)
        ws.store.refs.may_configure = False
        return ws

    @contextmanager
    def _viewing(self, tool: str) -> Iterator[_View]:
        """Journals what has changed, and holds the lock so that the newest checkpoint stays the newest."""
        from git_ckpt.agents import mcp_calls
        from git_ckpt.agents.secrecy import Secrecy

        with self._open(lenient=True, follow_hooks=True) as ws, ws.store.locked():
            self._update_journal(ws, scan=True)
            tip = ws.journal.checkpoints.tip()
            if tip is None:
                raise CkptError("there is no checkpoint yet", "'save' takes one; 'git ckpt install' records each call")
            current = ws.store.state(tip)
            yield _View(ws, current, Secrecy(ws, current), mcp_calls.find(ws.store.vault, ws.journal, tool, {}))

    def status(self) -> AgentOverview:
        from git_ckpt.agents import own_undo
        from git_ckpt.capture import recording

        with self._viewing("status") as view:
            ws, last = view.ws, None
            with suppress(CkptError):
                last = own_undo.last_step(ws.store, ws.journal, view.call) if view.call else None
            saves = recording.list_saved(ws.store, ws.journal)
            effects = standing_effects(ws.store, ws.journal, stored.BEGINNING)
            return AgentOverview(
                enabled=enabled_since(ws.repo) is not None,
                is_known=view.call is not None,
                last_step=_describe_step(view, last) if last else None,
                saved=Saved(**saves[0]._asdict()) if saves else None,
                effects=[describe_effect(effect, view.secrecy.masked(entry)) for effect, entry in effects],
                contents=describe_contents(ws, view.current),
            )

    def log(self, paths: Sequence[str] = (), *, before: int | None = None, max_count: int = 20) -> list[Step]:
        """Newest first, without the commands and calls that did nothing."""
        from git_ckpt.review import log

        with self._viewing("log") as view:
            journal, pathspec = view.ws.journal, self._pathspec(view.ws, paths)
            entries = journal.entries_matching(Selection(before), log.changing(journal, pathspec) if pathspec else None)
            return list(islice(filter(None, (_describe_step(view, each) for each in entries)), max_count))

    def diff(self, *, entry: int | None = None, since: str | None = None, paths: Sequence[str] = ()) -> AgentDiff:
        """What an entry or a prompt's turn changed, or what has changed since a checkpoint.

        By default that is the beginning of the caller's turn, or else the last save.
        """
        from git_ckpt.restore import revisions
        from git_ckpt.review import patch
        from git_ckpt.review.comparison import Comparison, OwnChanges, own_changes, with_calls, without_lost

        if entry is not None and since:
            raise UsageError("give either an entry or a checkpoint, and not both")
        with self._viewing("diff") as view, view.ws.store.transaction(preview=True):
            ws, pathspec = view.ws, self._pathspec(view.ws, paths)
            if entry is None:
                target = _resolve(ws, since or str((view.call and view.call.turn) or "latest"))
                subject = f"since {target.label}"
                changes = patch.differences(ws.store.manifests, target.state, view.current, pathspec)
                found = OwnChanges([Comparison(target.state, view.current, changes)])
            else:
                named = revisions.entry_named(ws.journal, str(entry))
                subject = f"by #{named.id} {title_of(view.secrecy.masked(named))}"
                found = own_changes(ws.store, ws.journal, with_calls(ws.journal, named), pathspec)
                found = without_lost(ws.store, [found])[0]
            private = view.secrecy.private_among([change for each in found.comparisons for change in each.changes])
            public = [path for path, _, _ in found.net() if path not in private]
            wanted = set(public[:_MOST_PATCHED])
            shown = found.limited_to(lambda change: change[0] in wanted)
            return AgentDiff(
                subject=subject,
                changes=describe_changes(found.net()),
                private=sorted(map(as_text, private)),
                unread=list(map(as_text, found.unread)),
                patch=describe_diffs(ws, [shown], Style(patch=True))[0].patch,
                unpatched=len(public) - len(wanted),
            )

    def blame(self, path: str) -> Blame:
        """It reads the newest checkpoint and not the disk, where a link could lead anywhere."""
        with self._viewing("blame") as view:
            ws, target = view.ws, _resolve(view.ws, "now")
            name = self._locate(ws, path)
            item = ws.store.manifests.lookup(target.state.manifest, name)
            if view.secrecy.private_among([(name, None, item)]):
                raise CkptError(
                    f"{quoted(name)} is ignored or kept in the vault, so its lines are not shown",
                    "'log' with its path lists who changed it",
                )
            if item is None:
                raise CkptError(f"there is no file {quoted(name)}", "'log' with its path lists who changed it")
            blame = _Blaming(ws).blame(as_text(name), target.label)
            named = ws.journal.get_many(each.id for each in blame.entries)
            blame.entries = [summarize_entry(view.secrecy.masked(named[id])) for id in sorted(named)]
            return blame

    def scope(self, paths: Sequence[str] = ()) -> AgentScope:
        from git_ckpt.scope import survey

        with self._viewing("scope") as (ws, current, _, _):
            explained = survey.explain(ws.repo, ws.store, ws.config, current, self._pathspec(ws, paths))
            return AgentScope(
                contents=describe_contents(ws, current),
                paths=[
                    PathScope(path=as_text(path), tier="absent" if tier is None else TIERS[tier], reason=reason)
                    for path, tier, reason in explained
                ],
                not_covered=[*survey.NEVER_COVERED],
            )

    def save(self, name: str | None = None, message: str = "") -> AgentSave:
        """It never replaces a checkpoint, and captures no `[[state]]`."""
        from git_ckpt.capture import recording

        with self._open(follow_hooks=True) as ws, ws.store.locked():
            saved = recording.save(ws, name, message)
            return AgentSave(
                saved=Saved(**saved._asdict()),
                contents=describe_contents(ws, ws.store.state(ws.journal.checkpoints.newest())),
                uncaptured=[table["name"] for table in ws.config["state"]],
            )

    def undo(
        self, *, entry: int | None = None, turn: bool = False, paths: Sequence[str] = (), dry_run: bool = False
    ) -> Report:
        """Takes back one of the caller's own entries, by default its last. With `turn`, the whole turn around it."""
        from git_ckpt.agents import mcp_calls, own_undo
        from git_ckpt.agents.secrecy import Secrecy
        from git_ckpt.restore import protocol

        with self._open(lenient=True, follow_hooks=True, mention_interrupted=False) as ws:
            arguments = {"entry": entry, "turn": turn, "paths": list(paths), "dry_run": dry_run}
            call = mcp_calls.find(ws.store.vault, ws.journal, "undo", arguments)
            if call is None:
                raise CkptError(
                    "no hook says which conversation this call is from, so nothing was changed",
                    "a person can run 'git ckpt undo', and 'git ckpt doctor' checks the hooks",
                )
            pathspec = self._pathspec(ws, paths)
            aim = partial(own_undo.goal, ws, call=call, entry=entry, whole_turn=turn, pathspec=pathspec)
            report = protocol.restore(ws, aim, dry_run=dry_run, companions=[own_undo.AskedBy(call)])
            masked = Secrecy(ws, ws.store.state(ws.journal.checkpoints.newest())).masked
            entries = {id: masked(each) for id, each in report.entries.items()}
            return describe_report(report._replace(entries=entries, taken_back=list(map(masked, report.taken_back))))


def _resolve(ws: Core, name: str) -> "Target":
    from git_ckpt.restore import revisions

    target = revisions.resolve(ws, name)
    if target.fetched or (target.checkpoint and target.checkpoint.workspace != ws.journal.workspace):
        raise CkptError(f"'{name}' is not a checkpoint of this workspace")
    return target


def _describe_step(view: _View, entry: stored.Entry) -> Step | None:
    """None for a command or a call that did nothing."""
    from git_ckpt.agents import own_undo

    journal = view.ws.journal
    described = describe_entry(view.ws.store, journal, entry)
    if described.is_idle:
        return None
    return Step(
        id=entry.id,
        kind=entry.kind,
        source=entry.source,
        title=title_of(view.secrecy.masked(entry)),
        began=entry.began,
        is_own=view.call is not None and own_undo.is_own(entry, view.call),
        is_running=entry.ended is None,
        turn=entry.turn if isinstance(entry, stored.ToolEntry) else None,
        undone=entry.undone,
        paths=[*described.paths, *(file.path for file in described.outside_files if not file.is_harmless)],
        git_state=[git_state_name(path) for path in journal.changes.paths_of(entry.id) if is_git_state(path)],
        effects=[effect.kind for effect in described.effects if effect.stands],
    )
