"""The kinds of journal entry, and the fields that each kind has.

Like a commit, an entry is both a change and a state: it names the checkpoints before and after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import ClassVar, NamedTuple

from git_ckpt.paths import as_bytes
from git_ckpt.records import FrozenRecord

# Kinds.
SAVE, COMMAND, TOOL, PROMPT, RESTORE, OUTSIDE = "save", "command", "tool", "prompt", "restore", "outside"
# Sources. The fourth is OUTSIDE.
AGENT, SHELL, CKPT = "agent", "shell", "ckpt"
# Roles. A host only runs other entries, or only runs `git ckpt`, so no change is ever credited to it.
FOREGROUND, BACKGROUND, HOST = "", "background", "host"
# The kind of effect that undoing its entry takes back, and some of its rules.
DESTRUCTIVE = "destructive"
REWRITES_HISTORY, EXPIRES_REFLOGS, DELETES_REPOSITORY = "git-rewrite", "git-reflog-expire", "repository-delete"


class Capture(NamedTuple):
    """One `[[state]]`, such as a database, as an entry found it. The dump itself is in the vault."""

    entry: int  # the capture holds nothing that this entry or a later one did
    identity: str = ""  # says which database it is
    fingerprint: str = ""  # empty if it could not be read
    blob: str = ""  # empty if it is not stored
    problem: str = ""  # why the fingerprint or the blob is empty
    is_late: bool = False  # the entry's command may have been running already
    settled: Sequence[int] = ()  # earlier entries whose effects on it a restore had taken back
    read_back: str = ""  # the fingerprint that it had after a restore put it back


class Transcript(NamedTuple):
    """What is needed to rewind an agent's conversation to an entry. The hashes name blobs in the vault."""

    adapter: str = ""
    path: str = ""  # the agent's own transcript file
    directory: str = ""  # where the conversation can be resumed
    request: str = ""  # the prompt or the tool call, with nothing masked
    before: str = ""  # the transcript when the entry began
    size: int = 0  # of `before`
    after: str = ""  # the transcript when the call ended, or when the prompt's turn did
    stopped: float = 0  # when the prompt's turn ended
    is_first: bool = False  # the prompt began the conversation
    event: str = ""  # the agent's name for the hook that opened the call


class Moment(NamedTuple):
    """A place in the journal. Entry numbers give the order, because the clock can step."""

    entry: int  # the newest entry that had begun
    time: float
    is_start: bool = False  # it is the very beginning of that entry

    @property
    def order(self) -> tuple[int, float]:
        """The clock only decides between things that happened with no entry beginning in between."""
        return self.entry, 0 if self.is_start else self.time


BEGINNING = Moment(0, 0)
END = Moment(2**62, 0)


class Effect(NamedTuple):
    """Something that an entry did beyond the workspace, such as a push."""

    entry: int
    kind: str
    rule: str
    reason: str


class Entry(FrozenRecord):
    """The fields that every kind of entry has."""

    kind: ClassVar[str]

    id: int = 0
    workspace: str = ""
    source: str = CKPT
    command: str = ""  # with secrets already masked
    directory: str = ""  # where it began, relative to the workspace's root
    began: float = 0
    ended: float | None = None
    exit: int | None = None
    before: int | None = None  # checkpoint ids
    after: int | None = None
    owner: str = ""  # the process whose death ends the entry
    key: str = ""  # how the end hook will name the entry
    parent: int | None = None  # the entry that this one runs inside
    role: str = FOREGROUND
    turn: int | None = None  # entries with the same turn are undone together
    hooked: bool = False  # a hook recorded it
    missed: bool = False  # its first or last checkpoint was not taken in time
    undone: int | None = None  # the undo that took it back

    states: Mapping[str, Capture] = field(default_factory=dict)  # by name, as they were when it began
    commit: str | None = None  # if a ref was made for the checkpoint after it
    task: str | None = None  # the task that the ref belongs to

    @property
    def named_paths(self) -> list[bytes]:
        """The paths that the entry said beforehand that it would write."""
        return []

    @property
    def blobs(self) -> set[str]:
        """The hashes of the vault blobs that gc must keep for as long as it keeps this entry's checkpoints."""
        return {capture.blob for capture in self.states.values() if capture.blob}


class SaveEntry(Entry):
    kind = SAVE

    name: str | None = None
    message: str = ""
    dropped: bool = False


class OutsideEntry(Entry):
    """Changes that no recorded command made. With `missed`, it marks a hook that got no checkpoint."""

    kind = OUTSIDE

    source: str = OUTSIDE
    may_be_edits: bool = False  # a person may have made them, so undoing a command that shares them keeps them
    shows_editor: bool = False  # an editor's temporary files came and went with them
    editor: str = ""  # the editor that announced them


class GatedEntry(Entry):
    """Something that runs, and so passes through the approval gate."""

    gate: str = ""  # the gate's decision; empty if it had none to make
    gate_reason: str = ""
    approved_at: float | None = None
    later: Sequence[str] = ()  # the rules of the effects that come after a restore on the same line
    observed: str = ""  # full, some or none; empty if it was not to run under the observer
    blind_spots: Sequence[str] = ()  # why it was not observed in full
    connections: Sequence[str] = ()  # the addresses that the observer saw it connect or send to
    file_effects: Sequence[str] = ()  # the rules of the effects that are wholly in its outside files


class CommandEntry(GatedEntry):
    """A line typed into a hooked shell, or a program that `git ckpt` ran."""

    kind = COMMAND

    source: str = SHELL
    is_label: bool = False  # `command` is a program's own name for what it did, and no shell line
    unread: bool = False  # the shell did not give the hook the line's text
    passed: int = 0  # how many unrelated entries began while it ran, counted up to 2
    isolated: bool = False  # it ran in a throwaway fork
    kept: str = ""  # the name under which an isolated run's unapplied changes are saved
    confined: Mapping[str, object] | None = None  # what `run --confine` enforced
    compensates: int | None = None  # the entry whose effect it settles


class AgentEntry(Entry):
    source: str = AGENT
    agent: str = ""
    conversation: str = ""
    subagent: str = ""
    prompt: str | None = None  # the beginning of the turn's prompt
    transcript: Transcript | None = None

    @property
    def caller_name(self) -> str:
        """Its conversation, as the `caller` of a restore names it."""
        return f"conversation {self.agent} {self.conversation}"

    @property
    def blobs(self) -> set[str]:
        stored = self.transcript or Transcript()
        return super().blobs | {hash for hash in (stored.request, stored.before, stored.after) if hash}


class PromptEntry(AgentEntry):
    """The beginning of an agent's turn. Its `command` is the prompt."""

    kind = PROMPT

    may_end_unheard: bool = False  # its agent sends no event when the user interrupts a turn
    home_turn: int | None = None  # the turn that this is a part of, in the worktree where the agent was started


class ToolEntry(AgentEntry, GatedEntry):
    """One of an agent's tool calls."""

    kind = TOOL

    tool: str = ""
    files: Sequence[str] = ()  # what an edit tool said that it would write
    refused: bool = False  # the call was not allowed to run

    @property
    def named_paths(self) -> list[bytes]:
        return [as_bytes(path) for path in self.files]


class RestoreEntry(Entry):
    """A restore, undo, redo or revert."""

    kind = RESTORE

    verb: str = ""
    subject: str = ""  # the checkpoint that it aimed for
    caller: str = ""  # the terminal or conversation that ran it
    asked_by: int | None = None  # the agent's call to our MCP server that it carried out
    taken_back: Sequence[int] = ()
    left_standing: Sequence[int] = ()  # the entries whose effects its report named
    is_partial: bool = False  # an undo of only some of its entries' paths
    took_unsure: bool = False  # it also took back changes that may have been a person's edits
    passed_over: Sequence[int] = ()  # entries that an undo could not take back, and that the next one goes past
    put_back: Mapping[str, Capture] = field(default_factory=dict)  # the `[[state]]`s that it restored

    @property
    def is_undo_or_redo(self) -> bool:
        return self.verb in ("undo", "redo")

    @property
    def blobs(self) -> set[str]:
        return super().blobs | {capture.blob for capture in self.put_back.values() if capture.blob}
