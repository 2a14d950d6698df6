"""Runs the commands that each agent's settings register, with a sample tool call, as that agent would."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from git_ckpt.agents import installing
from git_ckpt.agents.adapters import AGENTS, adapter_for
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import AFTER, BEFORE, Json, array, table, text
from git_ckpt.agents.installing import Installation
from git_ckpt.agents.jsonc import Document
from git_ckpt.doctor import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import Probe
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import installation


def check(probe: Probe, repo: Repository | None) -> Iterator[Finding]:
    found = [
        finding
        for name in AGENTS
        for place in dict.fromkeys([repo, None])
        if (finding := _check(probe, adapter_for(name), place))
    ]
    yield from found or [Finding("agents", NOTE, "no agent has our hooks", "git ckpt install AGENT")]


def _check(probe: Probe, adapter: Adapter, repo: Repository | None) -> Finding | None:
    installed, name = Installation(adapter, repo), adapter.name
    where, again = adapter.project_file if repo else installed.path, f"git ckpt install {name}{' --user' * (not repo)}"
    try:
        if not installed.is_present():
            return None
    except (CkptError, OSError) as error:
        if installed.was_made():
            return Finding(name, PROBLEM, str(error), f"mend it, and run: {again}")
        return Finding(name, NOTE, str(error), f"if it should have our hooks, mend it and run: {again}")
    content = Path(installed.path).read_text("utf-8-sig", "surrogateescape")
    if adapter.plugin:
        commands = _of_plugin(adapter, content)
    elif (document := Document(content).value).get("disableAllHooks") is True:
        return Finding(name, PROBLEM, f"{where} turns every hook off", "remove 'disableAllHooks' from it")
    else:
        commands = _of_settings(adapter, document)

    if missing := [event for event in adapter.events if event not in commands]:
        return Finding(name, PROBLEM, f"{where} has no hook for {', '.join(missing)}", again)
    # A repository's settings may have come with a clone, and whatever else they name is not ours to run.
    if repo and not all(_is_this_installation(command, name, event) for event, command in commands.items()):
        return Finding(name, PROBLEM, f"{where} calls another installation, or one that is gone", again)
    if failure := _try(probe, adapter, commands):
        return Finding(name, PROBLEM, f"{where} has our hooks, but {failure}", again)
    return Finding(name, OK, f"a sample tool call was journaled ({where})")


def _of_settings(adapter: Adapter, document: Json) -> dict[str, str]:
    return {
        event: command
        for event in adapter.events
        for registration in array(table(document.get("hooks")).get(event))
        for handler in map(table, (registration, *array(table(registration).get("hooks"))))
        if "git-ckpt-hook" in (command := text(handler.get("command") or handler.get("bash")))
    }


def _of_plugin(adapter: Adapter, content: str) -> dict[str, str]:
    """Only the agent can run its plugin, so this is the client as the plugin would start it."""
    with suppress(ValueError, IndexError):
        client = [*map(text, json.loads(re.findall(r"\.\.\.ARGUMENTS\] = (\[.*\])", content)[0]))]
        return {event: installing.command(client, adapter.name, event) for event in adapter.events}
    return {}


def _is_this_installation(command: str, agent: str, event: str) -> bool:
    with suppress(ValueError, OSError):
        client, python = named = shlex.split(command)[-5:-3]
        ours = installation.client_words()
        pairs = (client, ours[0]), (python, ours[1]), (os.path.dirname(python), os.path.dirname(ours[1]))
        return command == installing.command(named, agent, event) and all(os.path.samefile(*pair) for pair in pairs)
    return False


def _sample(adapter: Adapter, event: str, directory: str, id: str) -> Json:
    """A call of the agent's shell tool. Each adapter finds its own fields here, and ignores the others'."""
    tool, input = next(iter(adapter.shell_tools)), {"command": f"touch {id}"}
    return {
        **dict.fromkeys(("session_id", "sessionId", "conversation_id", "conversation", "tool_use_id"), id),
        **dict.fromkeys(("tool_name", "toolName"), tool),
        **dict.fromkeys(("tool_input", "toolArgs"), input),
        **input,
        "hook_event_name": event,
        "cwd": directory,
        "call": {"id": id, "tool": tool, "input": input},
    }


def _try(probe: Probe, adapter: Adapter, commands: dict[str, str]) -> str | None:
    file, complaints = probe.new_file(), []
    events = [next(name for name, each in adapter.events.items() if each == kind) for kind in (BEFORE, AFTER)]
    for event in events:
        sample = _sample(adapter, event, probe.root, os.path.basename(file))
        complaints.append(probe.fire(["sh", "-c", commands[event]], json.dumps(sample)))
        Path(file).touch()
    if probe.was_journaled(file):
        return None
    return "a sample tool call was not journaled" + next((f" ({each})" for each in complaints if each), "")
