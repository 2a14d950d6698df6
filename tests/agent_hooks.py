"""Plays an agent's part: its hook calls, through the native client, and the transcript that it keeps."""

import itertools
import json
import os
from contextlib import contextmanager
from pathlib import Path

from git_ckpt.platform.installation import client_words


def hook(project, agent, payload, *event, **options):
    given = payload if isinstance(payload, str | bytes) else json.dumps(payload)
    return project.call(*client_words(), "agent", agent, *event, stdin=given, **options)


def answer(project, agent, payload, *event, **options):
    done = hook(project, agent, payload, *event, **options)
    assert done.stderr == ""
    return json.loads(done.stdout or "{}")


def decision(given):
    given = given.get("hookSpecificOutput", given)
    return given.get("permissionDecision") or given.get("decision") or given.get("permission")


def entries(project, kind=None):
    """Oldest first."""
    return [entry for entry in project.json("log")[::-1] if kind in (None, entry["kind"])]


def before_shell(agent, project, line):
    """Each agent's payload for a shell command that is about to run."""
    common = {"cwd": str(project.root), "session_id": "one"}
    claude = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": line}, **common}
    neutral = {"event": "before", "conversation": "one", **common}
    return {
        "claude": claude,
        "codex": claude,
        "qwen": {**claude, "tool_name": "run_shell_command"},
        "droid": {**claude, "tool_name": "Execute"},
        "gemini": {**claude, "hook_event_name": "BeforeTool", "tool_name": "run_shell_command"},
        "cursor": {"hook_event_name": "beforeShellExecution", "command": line, **common},
        "copilot": {"sessionId": "one", "toolName": "bash", "toolArgs": json.dumps({"command": line}), **common},
        "opencode": {"call": {"tool": "bash", "input": {"command": line}}, **neutral},
        "json": {"call": {"tool": "run", "command": line}, **neutral},
    }[agent]


class Claude:
    """One conversation. As in the real one, a call is in the transcript before its hook, and its result after."""

    _ids = itertools.count(1)

    def __init__(self, project, id="session-1", **options):
        self.project, self.id, self.options = project, id, options
        self.transcript = Path(os.environ["HOME"], ".claude/projects/project", f"{id}.jsonl")
        self.transcript.parent.mkdir(parents=True, exist_ok=True)

    def send(self, event, **fields):
        common = {"session_id": self.id, "cwd": str(self.project.root), "transcript_path": str(self.transcript)}
        given = answer(self.project, "claude", {**common, "hook_event_name": event, **fields}, **self.options)
        return given.get("hookSpecificOutput", {})

    def record(self, kind, content, **fields):
        with self.transcript.open("a") as file:
            file.write(
                json.dumps({"type": kind, "sessionId": self.id, "message": {"content": content}, **fields}) + "\n"
            )

    def prompt(self, text):
        given = self.send("UserPromptSubmit", prompt=text)
        self.record("user", text)
        return given

    def stop(self, text="done"):
        self.record("assistant", [{"type": "text", "text": text}])
        return self.send("Stop")

    def begin(self, tool, input, **fields):
        """Returns the call, for `end`, and leaves the hook's answer in `said`."""
        call = {"tool_name": tool, "tool_input": input, "tool_use_id": f"toolu_{next(self._ids)}", **fields}
        if "agent_id" not in fields:
            self.record("assistant", [{"type": "tool_use", "id": call["tool_use_id"], "name": tool, "input": input}])
        self.said = self.send("PreToolUse", **call)
        return call

    def end(self, call, event="PostToolUse", **fields):
        self.said = self.send(event, **call, **fields)
        if "agent_id" not in call:
            self.record("user", [{"type": "tool_result", "tool_use_id": call["tool_use_id"]}])

    @contextmanager
    def calling(self, tool, input, **fields):
        call = self.begin(tool, input, **fields)
        yield
        self.end(call)

    def write(self, path, content):
        with self.calling("Write", {"file_path": str(self.project / path), "content": content}):
            self.project.write(path, content)

    def shell(self, line, **fields):
        with self.calling("Bash", {"command": line}, **fields):
            self.project.call("sh", "-c", line)


def claude_at_work(project):
    """Turns recording on, and begins a turn."""
    project.ckpt("enable")
    claude = Claude(project)
    claude.prompt("work")
    return claude
