"""Runs the commands that each agent's settings register, with a sample tool call, as that agent would."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from git_ckpt.agents import installing
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import AFTER, BEFORE, Json
from git_ckpt.agents.installing import Installation
from git_ckpt.doctor import agent_setup
from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import Probe
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files, installation

_VERSION_SECONDS = 20


def check(probe: Probe, repo: Repository | None) -> Iterator[Finding]:
    places = [repo, None] if repo else [None]  # the worktree's settings, and the user's
    found = list(agent_setup.unread_payloads(repo)) if repo else []
    for setup in agent_setup.all_setups(repo):
        its_own = [finding for place in places if (finding := _check(probe, setup.adapter, place))]
        its_own += setup.lost_server()
        if setup.installed:
            version = agent_setup.version_on_disk(setup.adapter) or _reported_version(setup.adapter)
            its_own += setup.obstacles(files.current_directory(), version)
        found += sorted(its_own, key=lambda finding: (OK, NOTE, PROBLEM).index(finding.status))
    yield from found or [Finding("agents", NOTE, "no agent has our hooks", "git ckpt install AGENT")]


def _reported_version(adapter: Adapter) -> str | None:
    if not adapter.tested_version:
        return None
    with suppress(OSError, subprocess.TimeoutExpired):
        words = [adapter.name, "--version"]
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_SECONDS, check=False
        )
        if found := re.search(agent_setup.VERSION, done.stdout.decode(errors="replace")):
            return found[0]
    return None


def _check(probe: Probe, adapter: Adapter, repo: Repository | None) -> Finding | None:
    """None if these settings were never meant to have our hooks."""
    installed = Installation(adapter, repo)
    name = adapter.name
    where = adapter.project_file if repo else installed.path
    reinstall = f"git ckpt install {name}" if repo else f"git ckpt install {name} --user"
    try:
        if not installed.is_present():
            is_lost = installed.was_made()
            return Finding(name, PROBLEM, f"{where} no longer has our hooks", reinstall) if is_lost else None
    except (CkptError, OSError) as error:
        if installed.was_made():
            return Finding(name, PROBLEM, str(error), f"mend it, and run: {reinstall}")
        return Finding(name, NOTE, str(error), f"if it should have our hooks, mend it and run: {reinstall}")
    commands = agent_setup.registered_commands(adapter, installed.path)
    missing = [event for event in adapter.events if event not in commands]
    lack = f"{where} has no hook for {', '.join(missing)}"
    if set(missing).difference(adapter.added_events):
        return Finding(name, PROBLEM, lack, reinstall)
    # A repository's settings may have come with a clone, so we run only a command that is exactly our own.
    if repo and not all(_is_this_installation(command, name, event) for event, command in commands.items()):
        return Finding(name, PROBLEM, f"{where} calls another installation, or one that is gone", reinstall)
    if failure := _fire_sample_call(probe, adapter, commands):
        return Finding(name, PROBLEM, f"{where} has our hooks, but {failure}", reinstall)
    if missing:
        return Finding(name, NOTE, f"a sample tool call was journaled, but {lack}", reinstall)
    but = "; it is read only by an agent that starts at the root" if repo and not adapter.is_read_from_above else ""
    return Finding(name, OK, f"a sample tool call was journaled ({where}{but})")


def _is_this_installation(command: str, agent: str, event: str) -> bool:
    with suppress(ValueError, OSError):
        client, python = shlex.split(command)[-5:-3]  # they are followed by `agent NAME EVENT`
        our_client, our_python = installation.client_words()
        return (
            command == installing.command([client, python], agent, event)
            and os.path.samefile(client, our_client)
            and os.path.samefile(python, our_python)
            # Virtual environments share one interpreter, and differ in the directory that links to it.
            and os.path.samefile(os.path.dirname(python), os.path.dirname(our_python))
        )
    return False


def _sample_payload(adapter: Adapter, directory: str, id: str) -> Json:
    """A call of the agent's shell tool. Each adapter finds its own fields here, and ignores the others'."""
    tool = next(iter(adapter.shell_tools))
    input = {"command": f"touch {id}"}
    return {
        **dict.fromkeys(("session_id", "sessionId", "conversation_id", "conversation", "tool_use_id"), id),
        **dict.fromkeys(("tool_name", "toolName"), tool),
        **dict.fromkeys(("tool_input", "toolArgs"), input),
        **input,
        "cwd": directory,
        "call": {"id": id, "tool": tool, "input": input},
    }


def _fire_sample_call(probe: Probe, adapter: Adapter, commands: dict[str, str]) -> str | None:
    """What went wrong, if anything."""
    file = probe.new_file()
    complaints = []
    events = [next(name for name, each in adapter.events.items() if each == kind) for kind in (BEFORE, AFTER)]
    for event in events:
        sample = _sample_payload(adapter, probe.root, os.path.basename(file))
        complaints.append(probe.fire(["sh", "-c", commands[event]], json.dumps(sample)))
        Path(file).touch()
    if probe.was_journaled(file):
        return None
    return "a sample tool call was not journaled" + next((f" ({each})" for each in complaints if each), "")
