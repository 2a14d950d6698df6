"""Recording what a Python program does: a step of its own, or an agent's turn with its tool calls."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from git_ckpt.api.base import Ask, Base, Core, Path
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.journal.entries import CommandEntry, PromptEntry, ToolEntry

# Passes on one event, as docs/reference/agent-events.md defines them. Returns the answer and the entry's number.
_Send = Callable[[dict[str, Any]], tuple[dict[str, str], int]]


class CallDeniedError(CkptError):
    """The gate did not let a tool call run. The message is meant for the model."""


class Recording:
    """An entry that is being recorded."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.exit: int | None = None  # may be set; otherwise it becomes 0, or 1 if the block raises
        self.context = ""  # after a tool call: what the model should be told, such as that files were restored


@contextmanager
def _setting_exit(recording: Recording) -> Iterator[None]:
    try:
        yield
    except BaseException:
        recording.exit = recording.exit or 1
        raise
    recording.exit = recording.exit or 0


class Turn:
    """A prompt and the tool calls that follow from it. `undo` takes them back together."""

    def __init__(self, id: int, context: str, send: _Send, ask: Ask) -> None:
        self.id = id  # the prompt's entry
        self.context = context  # what the model should be told along with the prompt
        self._send: _Send | None = send
        self._ask = ask

    @contextmanager
    def tool(
        self, name: str, *, command: str = "", files: Sequence[Path] = (), input: object = None
    ) -> Iterator[Recording]:
        """Records the block as one tool call. If the gate holds it, `CallDeniedError` is raised instead of running it.

        Give a shell tool's `command`, so that its effects are known, or the `files` that an edit will write.
        """
        if (send := self._send) is None:
            raise UsageError("this turn has ended")
        if not name:
            raise UsageError("a tool call needs the tool's name")
        written = [os.fspath(path) for path in ([files] if isinstance(files, str) else files)]
        call = {"tool": name, "id": os.urandom(8).hex(), "command": command, "files": written}
        event = {"call": call if input is None else {**call, "input": input}}
        if not (command or files):
            # The journal passes over tools with the names of known readers, but this call is to be recorded.
            event["call"] = {**event["call"], "kind": "mcp" if name.startswith("mcp__") else "other"}

        answer, id = send({"event": "before", **event})
        if answer.get("decision") == "deny":
            raise CallDeniedError(answer["reason"])
        if answer.get("decision") == "ask" and not self._ask(answer["reason"]):
            send({"event": "after", "refused": True, **event})
            raise CallDeniedError(f"this call was not approved: {answer['reason']}")
        recording = Recording(id)
        try:
            with _setting_exit(recording):
                yield recording
        finally:
            answer, _ = send({"event": "after", "exit": recording.exit, **event})
            recording.context = answer.get("context", "")


class RecordingMethods(Base):
    """No lock is held inside these blocks, and any method may be called there. Their exceptions pass unchanged."""

    @contextmanager
    def record(self, label: str) -> Iterator[Recording]:
        """Records the block as one entry, with a checkpoint on each side. `label` is its command in the log."""
        from git_ckpt.capture import recording
        from git_ckpt.journal.redact import redact

        if not label.strip():
            raise UsageError("a recording needs a label")
        with self._open() as ws, ws.store.transaction(durable=True):
            entry = CommandEntry(
                command=redact(label, ws.config["journal.redact"]),
                directory=recording.directory_in(ws.repo, self.directory),
                is_label=True,
            )
            entry = recording.begin(ws, entry, os.getpid())
        step = Recording(entry.id)
        try:
            with _setting_exit(step):
                yield step
        finally:
            with self._open(lenient=True) as ws:  # the block may have broken the settings, and must be undoable
                recording.end(ws, entry, step.exit)
                self._publish(ws)

    @contextmanager
    def turn(
        self, prompt: str, *, agent: str = "python", conversation: str | None = None, transcript: Path | None = None
    ) -> Iterator[Turn]:
        """Records a prompt. Record each of its tool calls inside the block, with `turn.tool`.

        `conversation` is any id that the turns of one conversation share; by default, this process has one.
        `transcript` is the file that the harness appends the conversation to, for `restore --conversation`.
        """
        whose = {
            "agent": agent,
            "conversation": conversation or _own_conversation(),
            "transcript": os.fspath(transcript or ""),
            "cwd": self.directory,
            "can_ask": self._can_ask,
        }

        def send(event: dict[str, Any]) -> tuple[dict[str, str], int]:
            return self._send_event({**whose, **event})

        answer, id = send({"event": "prompt", "prompt": prompt})
        turn = Turn(id, answer.get("context", ""), send, self._ask)
        try:
            yield turn
        finally:
            turn._send = None
            send({"event": "stop"})

    def _send_event(self, event: dict[str, Any]) -> tuple[dict[str, str], int]:
        """Does in this process what the daemon does for `git ckpt hook json`."""
        from git_ckpt.agents import serve
        from git_ckpt.capture.hook import Hook

        fields = {"agent": "json", "payload": json.dumps(event, default=repr), "PATH": os.environ.get("PATH", "")}
        with self._open(lenient=event["event"] in ("after", "stop")) as ws:
            with ws.store.locked():
                reply = serve.answer(Hook(ws, fields))
                entry = ws.journal.newest_of(PromptEntry if event["event"] == "prompt" else ToolEntry)
            if event["event"] == "stop":
                self._publish(ws)
        return json.loads(reply.get("output", "{}")), entry.id if entry else 0

    def _publish(self, ws: Core) -> None:
        from git_ckpt.capture.publish import publish

        publish(ws.repo, ws.store, ws.journal)
        self._collect_garbage_if_due(ws)


def _own_conversation() -> str:
    from git_ckpt.platform import processes

    return processes.owner_of(os.getpid())
