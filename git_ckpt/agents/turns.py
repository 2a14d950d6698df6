"""Journals one conversation's prompts and tool calls.

`Turns` keeps the journal in step with an agent's events, which may come twice, late or not at all.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from git_ckpt import gate
from git_ckpt.agents import events, mcp_calls
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import Answer, Call, Event, Json
from git_ckpt.agents.judging import answer_of, directory_of, review, unchecked
from git_ckpt.capture import beyond, recording
from git_ckpt.capture.hook import Hook, number
from git_ckpt.gate import Verdict
from git_ckpt.journal import origins
from git_ckpt.journal.entries import (
    AGENT,
    FOREGROUND,
    HOST,
    SHELL,
    AgentEntry,
    Entry,
    PromptEntry,
    ToolEntry,
    Transcript,
)
from git_ckpt.journal.redact import redact
from git_ckpt.platform import processes
from git_ckpt.store.hashes import hash_of

A = TypeVar("A", bound=AgentEntry)

REQUEST_FORMAT = 1  # of the stored prompt or call
_ECHO_SECONDS = 2
_PROMPT_EXCERPT = 200

_MISSED = Verdict(gate.DENY, reason="no checkpoint was taken in time, and 'hooks.required' is set; try the call again")


def _transcript_of(entry: AgentEntry) -> Transcript:
    return entry.transcript or Transcript()


class Turns:
    """The journal as one event of one conversation sees it. Use it inside a transaction."""

    def __init__(self, hook: Hook, adapter: Adapter, event: Event, conversation: Conversation, pid: int) -> None:
        self._hook = hook
        self._adapter = adapter
        self._ws = hook.ws
        self._journal = hook.ws.journal
        self._event = event
        self._conversation = conversation
        self._pid = pid
        self._owner = processes.agent_process(pid, conversation.lineage)
        # If so, the hook's parent is the agent itself, and not a wrapper that ends with the hook.
        self._has_lasting_parent = conversation.lineage[:1] == [self._owner] and self._owner.startswith(f"{pid}:")
        if not self._has_lasting_parent:
            conversation.lineage = list(processes.lineage(pid))
        self._key = f"agent {event.agent} {event.conversation} "
        self._home_turn = number(hook.fields, "home_turn")
        self._turn = self._current_turn()

    def _current_turn(self) -> PromptEntry | None:
        """A workspace that only a subagent works in, or that a call only reaches into, does not hear the prompts."""
        turn = self._journal.get(self._conversation.turn)
        if not isinstance(turn, PromptEntry):
            return None
        if self._home_turn:
            return turn if (turn.home_turn or turn.id) >= self._home_turn else None
        return None if self._hook.fields.get("visited") == "1" else turn

    @property
    def is_under_way(self) -> bool:
        return self._turn is not None and not _transcript_of(self._turn).stopped

    def _redacted(self, text: str) -> str:
        return redact(text, self._ws.config["journal.redact"])

    def _in_conversation(self, entry: A) -> A:
        """A new entry, with the fields that say whose it is."""
        event = self._event
        return replace(
            entry,
            agent=event.agent,
            conversation=event.conversation,
            subagent=event.subagent,
            directory=recording.directory_in(self._ws.repo, event.directory),
            owner=self._owner,
        )

    def store_transcript(self) -> str:
        """Returns the hash of the transcript as it is now, or "" if there is none."""
        return self._conversation.catch_up(self._ws.store.vault, self._event, self._ws.config["scope.max_size"])

    def _attach(self, entry: A, **fields: Any) -> A:
        return self._journal.update(entry, transcript=_transcript_of(entry)._replace(**fields))

    def _attach_conversation(self, entry: A, request: Json, **fields: Any) -> A:
        """Stores the prompt or call that an entry is for, and the transcript as it stands before it."""
        conversation = self._conversation
        return self._attach(
            entry,
            request=self._ws.store.vault.put(json.dumps({"version": REQUEST_FORMAT, **request}).encode()).hex(),
            before=self.store_transcript(),
            size=conversation.stored.size if self._event.position is None else self._event.position,
            adapter=self._adapter.name,
            path=conversation.path,
            directory=conversation.directory,
            **fields,
        )

    def prompt(self) -> None:
        """Begins a turn, with a checkpoint, unless the prompt only carries on the last one."""
        if self._turn and self._event.is_follow_up:
            if not self.is_under_way:
                self._turn = self._attach(self._turn, stopped=0)
            return
        text = self._redacted(self._event.prompt)
        if self._turn and self._turn.command == text and self._is_echo(self._turn):
            return
        self.close_calls()
        self._begin_turn(text, self._event.prompt, is_first=self._conversation.turn is None)

    def _begin_turn(self, text: str, unmasked: str, *, is_first: bool = False, home_turn: int | None = None) -> None:
        entry = PromptEntry(
            command=text,
            prompt=text[:_PROMPT_EXCERPT],
            may_end_unheard=not self._adapter.reports_interruption,
            home_turn=home_turn,
        )
        entry = self._hook.begin(self._in_conversation(entry), self._pid)
        entry = self._journal.update(entry, ended=entry.began, after=entry.before, turn=entry.id)
        self._turn = self._attach_conversation(entry, {"prompt": unmasked}, is_first=is_first)
        self._conversation.turn = entry.id

    def _join_home_turn(self) -> None:
        """Begins this worktree's part of a turn that was prompted in another."""
        if self._turn is None and (home := self._journal.get(self._home_turn)):
            self._begin_turn(home.command, home.command, home_turn=home.id)

    def _is_echo(self, prompt: PromptEntry) -> bool:
        """Whether a prompt is only being heard again, as when both the user's settings and the project's have us."""
        is_untouched = not _transcript_of(prompt).stopped and self._journal.newest() == prompt
        return is_untouched and time.time() - prompt.began < _ECHO_SECONDS

    def keep(self, transcript: str, **fields: Any) -> None:
        """Attaches the newest transcript to the turn, so that gc keeps it."""
        if self._turn:
            self._turn = self._attach(self._turn, after=transcript, **fields)

    def stop(self) -> None:
        # The turn may have stopped long before the agent was closed.
        if self._turn and not (self._event.kind == events.END and _transcript_of(self._turn).stopped):
            self.keep(self.store_transcript(), stopped=time.time())

    def _files(self, call: Call) -> list[str]:
        """From the workspace's root, or absolute if they lie beyond it."""
        return [path.removeprefix(f"{self._ws.repo.root}/") for path in self._event.files_of(call)]

    def _key_of(self, call: Call) -> str:
        """A call with no id is known by its command or files. The user may still edit the rest of its input."""
        what = call.id or json.dumps([self._event.subagent, call.command or self._files(call) or call.tool])
        return self._key + hash_of(what.encode()).hex()[:24]

    def _entry_of(self, call: Call) -> ToolEntry:
        files = self._files(call)
        turn = self._turn
        entry = ToolEntry(
            source=SHELL if call.kind == events.SHELL else AGENT,
            command=self._redacted(call.command or " ".join([call.tool, *files])),
            key=self._key_of(call),
            turn=turn.id if turn else None,
            prompt=turn.prompt if turn else None,
            role=HOST if mcp_calls.is_ours(call) else FOREGROUND,
            tool=call.tool,
            files=files,
        )
        return self._in_conversation(entry)

    def _is_ours(self, entry: Entry) -> bool:
        return entry.key.startswith(self._key)

    def _running_calls(self) -> list[ToolEntry]:
        return [entry for entry in self._journal.running() if isinstance(entry, ToolEntry) and self._is_ours(entry)]

    def _running(self, call: Call) -> ToolEntry | None:
        key = self._key_of(call)
        return next((entry for entry in self._running_calls() if entry.key == key), None)

    def _open(self, call: Call, verdict: Verdict, opener: Callable[[ToolEntry, int], ToolEntry]) -> ToolEntry:
        self._join_home_turn()
        entry = self._entry_of(call)
        hook = self._hook
        entry = gate.begin(
            self._ws, verdict, entry, lambda entry: opener(entry, self._pid), hook.is_late, hook.environment
        )
        request = {"tool": call.tool, "input": call.input, "id": call.id or None}
        return self._attach_conversation(entry, request, event=self._event.name)

    def before(self, call: Call) -> Answer:
        """Puts a call to the gate, and opens its entry."""
        hook = self._hook
        if self._event.name not in self._adapter.endless_events:
            self._end_endless_calls()
        earlier = self._running(call)
        is_required = self._ws.config["hooks.required"]
        if earlier and self._is_heard_again(earlier, call):  # which must not need a second approval
            is_asked = earlier.gate == gate.ASKED
            return answer_of(Verdict(gate.ASK if is_asked else gate.RUN, (), earlier.gate_reason))
        verdict = _MISSED if is_required and hook.is_late() else review(hook, self._event, call)
        if earlier and verdict.action != gate.DENY:
            if earlier.command == self._entry_of(call).command:  # heard twice, retried, or an identical call
                return answer_of(verdict)
            self._close(earlier)
        if verdict.action == gate.DENY and self._was_just_denied(call):
            return answer_of(verdict)
        if verdict.is_plain and self._can_answer_early():
            hook.answer_early({"turn": str(self._conversation.turn or "")})
        entry = self._open(call, verdict, hook.begin)
        if verdict.action != gate.DENY and is_required and (entry.missed or hook.is_late()):
            verdict = _MISSED
            entry = gate.withdraw(self._ws.store, self._ws.journal, entry)
        if verdict.action == gate.DENY:
            self._journal.update(entry, ended=entry.began, after=entry.before, refused=True)
        elif call.kind == events.SHELL and self._starts_the_observer():
            beyond.observe_call(self._ws, entry, call.command, directory_of(self._event, call), hook.fields.get("PATH"))
        return answer_of(verdict)._replace(warning=gate.capture_warnings(self._ws.config, entry))

    def _can_answer_early(self) -> bool:
        """Whether a plain call may start before it has its entry."""
        may_have_more_to_say = self._hook.fields.get("warning") or self._conversation.may_have_news(self._journal)
        if may_have_more_to_say or self._starts_the_observer() or not self._has_lasting_parent:
            return False
        return self._hook.can_answer_early()

    def _is_heard_again(self, earlier: ToolEntry, call: Call) -> bool:
        """Whether this is a second event for one call, or the same event by way of a second settings file."""
        if _transcript_of(earlier).event != self._event.name:
            return True
        return bool(call.id) and earlier.command == self._entry_of(call).command

    def _was_just_denied(self, call: Call) -> bool:
        last = self._journal.newest() if call.id else None
        return isinstance(last, ToolEntry) and last.key == self._key_of(call) and last.gate == gate.DENIED

    def _starts_the_observer(self) -> bool:
        """Whether the agent's settings have it start shell commands through the observer."""
        return "git-ckpt-observe" in self._hook.fields.get(self._adapter.shell_prefix_variable, "")

    def _end_endless_calls(self) -> None:
        """For calls that never report their end, such as a skill's command. A later event shows that they are over."""
        for entry in self._running_calls() if self._adapter.endless_events else ():
            if entry.subagent == self._event.subagent and _transcript_of(entry).event in self._adapter.endless_events:
                self._hook.end(entry, None)

    def is_running(self, call: Call) -> bool:
        return self._running(call) is not None

    def after(self, call: Call) -> ToolEntry | None:
        """Ends a call's entry, or makes one if its beginning was missed. None for a call that did not run."""
        self._end_endless_calls()
        entry = self._running(call)
        if self._event.was_refused:
            if entry:
                self._close(entry, never_ran=True)
            return None
        if entry is None:
            last = self._journal.newest_of(ToolEntry)
            turn = self._turn.id if self._turn else None
            same = last if last and last.key == self._key_of(call) and last.turn == turn else None
            if same and same.refused and self._event.exit:
                return None  # the agent is reporting our own refusal as a failure
            if same and not same.refused:  # the same end again, or that of an identical call
                entry = self._journal.update(same, ended=None)
            else:
                entry = self._open(call, unchecked(self._hook, self._event, call), self._hook.begin_unseen)
        exit = entry.exit if self._event.exit is None else self._event.exit
        entry = self._hook.end(gate.confirm(self._ws.store, self._ws.journal, entry), exit)
        if exit and call.kind == events.EDIT and len(call.files) == 1:  # a failed edit of one file has written nothing
            gate.withdraw(self._ws.store, self._ws.journal, entry)
        return self._attach(entry, after=self.store_transcript())

    def close_calls(self) -> None:
        """Closes the calls whose end never came, which is how agents tell of one that was refused or interrupted."""
        self._end_endless_calls()
        for entry in self._running_calls():
            is_own = entry.subagent == self._event.subagent
            if is_own or self._event.kind == events.END:
                self._close(entry, never_ran=is_own and self._event.is_complete)

    def _close(self, entry: ToolEntry, *, never_ran: bool = False) -> None:
        """Ends a call that reported no end. `never_ran` is believed only if nothing changed and no hook was missed."""
        entry = self._hook.end(entry, None)
        has_changes = origins.mark_unconfirmed(self._journal, entry, self._is_ours)
        if never_ran and not has_changes and not self._journal.has_missed_from(entry.id):
            entry = gate.withdraw(self._ws.store, self._ws.journal, entry)
            self._journal.update(entry, refused=True)
