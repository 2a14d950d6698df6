"""The results that several areas share: journal entries, their effects, and gaps."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import field
from typing import TYPE_CHECKING, Any

from git_ckpt import paths
from git_ckpt.api.results import IN_JSON_IF_SET, MERGED_INTO_JSON, NOT_IN_JSON, Result
from git_ckpt.errors import DamageError
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.rows import details_of
from git_ckpt.store.store import Store

if TYPE_CHECKING:
    from git_ckpt.api.diffs import Diff
    from git_ckpt.restore import report

_INTERNAL_DETAILS = (
    "observed",
    "blind_spots",
    "connections",
    "file_effects",
    "passed",
    "private",
    "later",
    "caller",
    "asked_by",
    "left_standing",
    "passed_over",
    "took_unsure",
    "is_label",
    "shows_editor",
    "may_end_unheard",
)


class EntryEffect(Result):
    kind: str
    reason: str
    settled: int | None  # the entry that took it back
    stands: bool  # it is neither settled, nor something that an undo has taken back or can take back with the files


class ChangedRef(Result):
    name: str  # in full; the stash stack is `refs/stash`
    action: str  # create, modify or delete; modify also stands for one that is not known


class OutsideFile(Result):
    """A file outside the workspace that an entry changed."""

    path: str  # absolute
    action: str  # create, modify or delete
    unsaved: str | None  # why it cannot be put back
    is_harmless: bool = field(metadata=NOT_IN_JSON)  # it is not saved, and nobody would want it put back


class EntrySummary(Result):
    """Enough of an entry to name it."""

    id: int
    kind: str
    source: str
    title: str  # what it did, in a few words
    began: float
    background: bool


class Entry(Result):
    """One entry of the journal.

    The keys that only some kinds of entry have, such as `agent`, `tool` or `name`, are in `details`. They can be
    read as attributes too, and so can the keys of `diff`.
    """

    details: Mapping[str, Any] = field(metadata=MERGED_INTO_JSON)
    id: int
    kind: str
    source: str
    command: str | None
    directory: str | None
    began: float
    ended: float | None
    exit: int | None
    paths: list[str]
    index: bool
    head: bool
    refs: list[ChangedRef]
    git_files: list[str]  # `config`, `hooks/NAME` and the like, and `operation` for a merge or rebase
    effects: list[EntryEffect]
    outside_files: list[OutsideFile]
    observed: str  # whether it ran under the observer: full, some or none
    blind_spots: list[str]  # what kept the observer from seeing all of it
    connections: list[str]  # the addresses that the observer saw it connect or send to
    parent: int | None
    turn: int | None
    background: bool
    missed: bool
    undone: int | None
    gone: bool
    title: str = field(metadata=NOT_IN_JSON)  # what it did, in a few words
    is_host: bool = field(metadata=NOT_IN_JSON)  # it only ran other entries, or `git ckpt`
    matching_paths: list[str] | None = field(default=None, metadata=NOT_IN_JSON)  # if only some were asked about
    diff: "Diff | None" = field(default=None, metadata=MERGED_INTO_JSON)  # if `log` was asked for a patch or a stat

    @property
    def is_idle(self) -> bool:
        """Whether it is a command or a tool call that changed nothing, and has nothing else to tell."""
        changes = (self.paths, self.index, self.head, self.refs, self.git_files, self.connections)
        outside = any(not file.is_harmless for file in self.outside_files)
        news = (*changes, outside, self.effects, self.missed, self.details.get("gate"), self.details.get("kept"))
        return self.kind in (stored.COMMAND, stored.TOOL) and not any(news) and (self.ended is not None or self.is_host)

    def __getattr__(self, name: str) -> Any:
        diff = vars(self).get("diff")
        try:
            return getattr(diff, name) if diff and hasattr(diff, name) else vars(self)["details"][name]
        except KeyError:
            raise AttributeError(f"this entry has no '{name}'") from None


class Effect(Result):
    """Something that an entry did beyond the workspace, and that still stands."""

    entry: int
    kind: str
    command: str
    reason: str


class Gap(Result):
    """Something that is not as the checkpoint had it."""

    kind: str
    path: str | None
    reason: str
    entries: list[int] | None = field(default=None, metadata=IN_JSON_IF_SET)  # in a report: those that changed it


def describe_entry(store: Store, journal: Journal, entry: stored.Entry, *, is_gone: bool = False) -> Entry:
    changed = journal.changes.paths_of(entry.id)
    git_state = [paths.git_state_name(path) for path in changed if paths.is_git_state(path)]
    command = entry if isinstance(entry, stored.GatedEntry) else stored.CommandEntry()
    return Entry(
        details={key: value for key, value in details_of(entry).items() if key not in _INTERNAL_DETAILS},
        id=entry.id,
        kind=entry.kind,
        source=entry.source,
        command=entry.command or None,
        directory=entry.directory or None,
        began=entry.began,
        ended=entry.ended,
        exit=entry.exit,
        paths=[paths.as_text(path) for path in changed if not paths.is_git_state(path)],
        index=paths.INDEX in changed,
        head=paths.HEAD in changed,
        refs=_describe_refs(store, journal, entry, [name for name in git_state if name.startswith("refs/")]),
        git_files=[name for name in git_state if not name.startswith("refs/") and name not in ("index", "HEAD")],
        effects=_describe_own_effects(store, journal, entry),
        outside_files=[
            OutsideFile(
                path=paths.as_text(file.path),
                action=file.action,
                unsaved=file.unsaved.value if file.unsaved else None,
                is_harmless=file.is_harmless,
            )
            for file in journal.outside_files.changed_by(entry.id)
        ],
        observed=command.observed or "none",
        blind_spots=list(command.blind_spots),
        connections=list(command.connections),
        parent=entry.parent,
        turn=entry.turn,
        background=entry.role == stored.BACKGROUND,
        missed=bool(entry.missed),
        undone=entry.undone,
        gone=is_gone,
        title=title_of(entry),
        is_host=entry.role == stored.HOST,
    )


def _describe_own_effects(store: Store, journal: Journal, entry: stored.Entry) -> list[EntryEffect]:
    if not (effects := journal.effects.of_entry(entry.id)):
        return []
    from git_ckpt.restore import verdict

    standing = verdict.standing_effects(store, journal, journal.moment_before(entry), entry.id)
    return [
        EntryEffect(kind=each.kind, reason=each.reason, settled=by, stands=each in standing)
        for each, by in effects.items()
    ]


def _describe_refs(store: Store, journal: Journal, entry: stored.Entry, names: list[str]) -> list[ChangedRef]:
    from git_ckpt.review import log

    actions = {}
    with suppress(DamageError):  # the log must be readable when a checkpoint is not
        actions = log.ref_actions(store, journal, entry) if names else {}
    return [ChangedRef(name=name, action=actions.get(name, "modify")) for name in names]


def summarize_entry(entry: stored.Entry) -> EntrySummary:
    return EntrySummary(
        id=entry.id,
        kind=entry.kind,
        source=entry.source,
        title=title_of(entry),
        began=entry.began,
        background=entry.role == stored.BACKGROUND,
    )


def title_of(entry: stored.Entry) -> str:
    if isinstance(entry, stored.OutsideEntry):
        if entry.missed:
            return "not recorded: a checkpoint was missed"
        if entry.editor:
            return f"edited in {entry.editor}"
        if entry.shows_editor:
            return "saved in an editor"
        return "may be your own edits" if entry.may_be_edits else "no recorded command"
    if isinstance(entry, stored.PromptEntry):
        return f'{entry.agent}: "{entry.command}"'
    if isinstance(entry, stored.ToolEntry):
        is_edit = entry.source == stored.AGENT or not entry.command
        return f"{entry.agent}: {entry.tool if is_edit else entry.command}"
    return entry.command


def prompt_of(journal: Journal, entry: stored.AgentEntry) -> str | None:
    """The text of the prompt that an entry follows from. Only its beginning is left once gc has deleted its entry."""
    prompt = journal.get(entry.turn)
    return prompt.command if isinstance(prompt, stored.PromptEntry) else entry.prompt


def describe_effect(effect: stored.Effect, entry: stored.Entry) -> Effect:
    return Effect(entry=effect.entry, kind=effect.kind, command=entry.command, reason=effect.reason)


def standing_effects(store: Store, journal: Journal, since: stored.Moment) -> list[tuple[stored.Effect, stored.Entry]]:
    """The effects after a moment that no restore takes back, each with its entry."""
    from git_ckpt.restore import verdict

    effects = verdict.standing_effects(store, journal, since)
    entries = journal.get_many(effect.entry for effect in effects)
    return [(effect, entries[effect.entry]) for effect in effects]


def describe_gaps(gaps: Iterable["report.Gap"]) -> list[Gap]:
    return [Gap(kind=gap.kind, path=paths.as_text(gap.path) if gap.path else None, reason=gap.reason) for gap in gaps]
