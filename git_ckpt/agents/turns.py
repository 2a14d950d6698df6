"""Turns one conversation's prompts and tool calls into entries.

`details["private"]` holds what a rewind needs: the `adapter`, the transcript's `path`, the `directory` to resume
in, and the hashes of the `request` (the prompt or the call, unredacted) and of the transcript `before` and `after`.
A prompt's `after` is the end of its turn, which came at `stopped`.
"""

import json
import os
import time
from collections import defaultdict
from typing import Any

from git_ckpt import processes
from git_ckpt.agents import events
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import Answer, Call, Event
from git_ckpt.capture import record
from git_ckpt.daemon.hook import Hook
from git_ckpt.journal.entries import AGENT, OUTSIDE, PROMPT, SHELL, TOOL, Entry
from git_ckpt.journal.redact import redact
from git_ckpt.store.vault import hash_of

REQUEST_FORMAT = 1
_GO_BETWEENS = {"sh", "dash", "ash", "bash", "zsh", "ksh", "fish", "env", "timeout", "git", "git-ckpt"}
_ECHO_SECONDS = 2
_PROMPT_EXCERPT = 200


def agent_process(pid: int) -> str:
    """The owner of an agent's entries: the hook's nearest ancestor that is not just there to run it."""
    owner = processes.owner_of(pid)
    for owner in processes.lineage(pid):
        if processes.name_of(int(owner.partition(":")[0])) not in _GO_BETWEENS:
            break
    return owner


class Turns:
    """The journal as one event of one conversation sees it. Use it inside a transaction."""

    def __init__(self, hook: Hook, event: Event, conversation: Conversation, pid: int) -> None:
        self._hook, self._ws, self._journal = hook, hook.ws, hook.ws.journal
        self._event, self._conversation, self._pid = event, conversation, pid
        self._key = f"agent {event.agent} {event.conversation} "
        # A workspace that a call only reaches into does not hear the prompts.
        self._turn = None if hook.fields.get("visited") == "1" else self._journal.get(conversation.turn)

    def _redacted(self, text: str) -> str:
        return redact(text, self._ws.config["journal.redact"])

    def _entry(self, kind: str, source: str, command: str, **details: Any) -> Entry:
        event = self._event
        details = {"agent": event.agent, "conversation": event.conversation, **details}
        if event.subagent:
            details["subagent"] = event.subagent
        directory = record.directory_in(self._ws, event.directory)
        return Entry(kind, source, command, directory, owner=agent_process(self._pid), details=details)

    def _attach(self, entry: Entry, **private: Any) -> Entry:
        private = {**entry.details.get("private", {}), **private}
        blobs = sorted({private[key] for key in ("request", "before", "after") if private.get(key)})
        return self._journal.update(entry, details={**entry.details, "private": private, "blobs": blobs})

    def _attach_conversation(self, entry: Entry, request: dict[str, object]) -> Entry:
        conversation = self._conversation
        return self._attach(
            entry,
            request=self._ws.vault.put(json.dumps({"version": REQUEST_FORMAT, **request}).encode()).hex(),
            before=conversation.catch_up(self._ws, self._event),
            size=conversation.stored.size,
            adapter=self._hook.fields["agent"],
            path=conversation.path,
            directory=conversation.directory,
        )

    def prompt(self) -> None:
        text, last = self._redacted(self._event.prompt), self._turn
        if last and last.command == text and self._is_echo(last):
            return
        self.close_calls()
        entry = self._hook.begin(self._entry(PROMPT, AGENT, text, prompt=text[:_PROMPT_EXCERPT]), self._pid)
        entry = self._journal.update(entry, ended=entry.began, after=entry.before, turn=entry.id)
        self._conversation.turn = self._attach_conversation(entry, {"prompt": self._event.prompt}).id

    def _is_echo(self, prompt: Entry) -> bool:
        """Whether a prompt is only being heard again, as when both the user's settings and the project's have us."""
        is_untouched = "stopped" not in prompt.details["private"] and self._journal.newest() == prompt
        return is_untouched and time.time() - prompt.began < _ECHO_SECONDS

    def keep(self, transcript: str, **private: Any) -> None:
        """Has the turn hold on to the newest transcript, which gc would otherwise take."""
        if self._turn:
            self._turn = self._attach(self._turn, after=transcript, **private)

    def stop(self) -> None:
        # An agent that is closed has been idle since its last turn stopped, unless that was interrupted.
        if self._turn and not (self._event.kind == events.END and "stopped" in self._turn.details["private"]):
            self.keep(self._conversation.catch_up(self._ws, self._event), stopped=time.time())

    def _files(self, call: Call) -> list[str]:
        """From the workspace's root, or absolute if they lie beyond it."""
        real = (os.path.realpath(os.path.join(self._event.directory, os.path.expanduser(each))) for each in call.files)
        return [path.removeprefix(f"{self._ws.repo.root}/") for path in dict.fromkeys(real)]

    def _key_of(self, call: Call) -> str:
        """A call that has no id is known by what it does. Not by all of its input, which the user may yet edit."""
        what = call.id or json.dumps([self._event.subagent, call.command or self._files(call) or call.tool])
        return self._key + hash_of(what.encode()).hex()[:24]

    def _entry_of(self, call: Call) -> Entry:
        files, turn = self._files(call), self._turn
        details: dict[str, object] = {"tool": call.tool, "prompt": turn and turn.details["prompt"]}
        if files:
            details["files"] = files
        command = self._redacted(call.command or " ".join([call.tool, *files]))
        entry = self._entry(TOOL, SHELL if call.kind == events.SHELL else AGENT, command, **details)
        return entry._replace(key=self._key_of(call), turn=turn and turn.id)

    def running(self, call: Call) -> Entry | None:
        key = self._key_of(call)
        return next((entry for entry in self._journal.running() if entry.key == key), None)

    def begin(self, call: Call, answer: Answer) -> Entry:
        entry = self._hook.begin(self._entry_of(call), self._pid)
        entry = self._attach_conversation(entry, {"tool": call.tool, "input": call.input, "id": call.id or None})
        return self._attach(entry, asked=self._redacted(answer.reason)) if answer.decision == events.ASK else entry

    def refuse(self, entry: Entry) -> None:
        """Closes a call that we have told the agent not to run."""
        details = {**entry.details, "refused": True}
        self._journal.update(entry, ended=entry.began, after=entry.before, details=details)

    def end(self, call: Call) -> Entry:
        entry = self.running(call)
        if entry is None:
            last = self._journal.newest("kind = ?", TOOL)
            if last and last.key == self._key_of(call) and last.turn == (self._turn and self._turn.id):
                # Either the same end again, or that of a twin which ran beside it.
                entry = self._journal.update(last, ended=None)
            else:
                entry = self._hook.begin_unseen(self._entry_of(call), self._pid)
                entry = self._attach_conversation(
                    entry, {"tool": call.tool, "input": call.input, "id": call.id or None}
                )
        entry = self._hook.end(entry, self._event.exit)
        return self._attach(entry, after=self._conversation.catch_up(self._ws, self._event))

    def close_calls(self) -> None:
        """Closes the calls whose end never came, which is how agents tell of one that was refused or interrupted."""
        for entry in self._journal.running():
            is_ours = self._event.kind == events.END or entry.details.get("subagent", "") == self._event.subagent
            if entry.key.startswith(self._key) and is_ours:
                self._doubt(self._hook.end(entry, None))

    def _doubt(self, entry: Entry) -> None:
        """The call may never have run. It yields to its sibling calls, and what only it would explain is unsure."""
        ws = self._ws
        for id in sorted({change.checkpoint for change in self._journal.changes("entry = ?", entry.id)}):
            candidates = defaultdict(set)
            for change in self._journal.changes("checkpoint = ?", id):
                candidates[change.path].add(change.entry)
            rivals = map(self._journal.get, set().union(*candidates.values()) - {entry.id})
            siblings = {each.id for each in rivals if each and each.key.startswith(self._key)}
            yielded = [(id, path, entry.id) for path, ids in candidates.items() if ids & siblings]
            ws.db.executemany("DELETE FROM changes WHERE checkpoint = ? AND path = ? AND entry = ?", yielded)
            alone = [path for path, ids in candidates.items() if ids == {entry.id}]
            if alone and (checkpoint := ws.checkpoints.get(id)):
                when = checkpoint.time
                outside = Entry(OUTSIDE, OUTSIDE, began=when, ended=when, before=checkpoint.previous, after=id)
                outside = self._journal.add(outside)
                self._journal.add_changes((id, path, outside.id) for path in alone)
