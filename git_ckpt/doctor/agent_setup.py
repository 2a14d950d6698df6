"""Finds why an agent that has our hooks may still go unrecorded. It runs no hook, so `status` can afford it."""

import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from git_ckpt.agents import installing, settings, unread
from git_ckpt.agents.adapters import AGENTS, adapter_for
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import Json, array, table, text
from git_ckpt.agents.installing import Installation
from git_ckpt.agents.jsonc import Document
from git_ckpt.agents.registering import Registration
from git_ckpt.doctor.findings import NOTE, PROBLEM, Finding
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import HOST, CommandEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import installation

VERSION = r"\d+\.\d+\.\d+"
_RECENT_COMMANDS = 50


class Setup:
    """One agent's hooks, in a worktree's settings and in the user's."""

    def __init__(self, name: str, repo: Repository | None) -> None:
        self.adapter = adapter_for(name)
        self._repo = repo
        self._in_project = Installation(self.adapter, repo) if repo else None
        self._for_user = Installation(self.adapter, None)
        self._places = [each for each in (self._in_project, self._for_user) if each]
        self.installed = [each for each in self._places if _is_present(each)]

    def _reinstall(self, place: Installation) -> str:
        return f"git ckpt install {self.adapter.name}" + (" --user" if place is self._for_user else "")

    def lost_server(self) -> Iterator[Finding]:
        name = self.adapter.name
        if self._repo and (server := Registration(self.adapter, self._repo)).is_lost():
            fix = f"'git ckpt install {name} --mcp' puts it back"
            yield Finding(name, PROBLEM, f"{server.name} no longer has our MCP server", fix)

    def losses(self) -> Iterator[Finding]:
        name = self.adapter.name
        yield from self.lost_server()
        if self.installed and all(_calls_a_missing_client(self.adapter, place) for place in self.installed):
            fix = f"'{self._reinstall(self.installed[0])}' points them at this one"
            yield Finding(name, PROBLEM, f"{name}'s hooks call an installation of git ckpt that is gone", fix)
        for place in self._places:
            if place not in self.installed and place.was_made():
                fix = f"'{self._reinstall(place)}' puts them back"
                yield Finding(name, PROBLEM, f"{name}'s settings no longer have our hooks", fix)

    def obstacles(self, directory: str, version: str | None, *, was_heard: bool = False) -> list[Finding]:
        """`directory` is where the agent would be started."""
        adapter, root = self.adapter, self._repo.root if self._repo else None
        by_place = [
            [*adapter.obstacles(root, place.path), *adapter.obstacles_of_version(version, place.path)]
            for place in self.installed
        ]
        found = [
            Finding(adapter.name, PROBLEM if each.is_certain else NOTE, each.detail, each.fix)
            for each in min(by_place, key=len, default=[])  # hooks that run from either file are enough
            if not (was_heard and each.is_undecided)
        ]
        if root and directory != root and self._is_only_for_root():
            detail = f"{adapter.title} is not recorded when it is started in a subdirectory, such as this one"
            found.append(Finding(adapter.name, NOTE, detail, self._reinstall(self._for_user)))
        return found

    def _is_only_for_root(self) -> bool:
        return not self.adapter.is_read_from_above and self.installed == [self._in_project]

    def silent_run(self, journal: Journal, last_heard: float) -> Finding | None:
        """A typed line that started the agent and changed files, with no hook of the agent's during it or since."""
        name = self.adapter.name
        since = max([last_heard, *(place.made_at() for place in self.installed)])
        starts_it = re.compile(rf"(?:^|[;&|] *)(?:\w+=\S* +)*{name}(?: |$)(?!-*(?:mcp|init|install|plugin|config)\b)")
        for entry in islice(journal.entries_of(CommandEntry), _RECENT_COMMANDS if self.installed else 0):
            is_unheard = entry.began > since and entry.ended is not None and entry.role != HOST
            if is_unheard and starts_it.search(entry.command) and journal.changes.paths_of(entry.id):
                detail = f"files changed while {name} ran at #{entry.id}, but none of its hooks fired"
                if self._is_only_for_root() and (entry.directory != "." or "cd " in entry.command):
                    return Finding(
                        name, PROBLEM, detail, f"in a subdirectory it needs '{self._reinstall(self._for_user)}'"
                    )
                return Finding(name, PROBLEM, detail, "'git ckpt doctor' looks into it")
        return None


def all_setups(repo: Repository | None) -> list[Setup]:
    return [Setup(name, repo) for name in AGENTS]


def _is_present(place: Installation) -> bool:
    try:
        return place.is_present()
    except (CkptError, OSError):  # the settings cannot be read
        return False


def registered_commands(adapter: Adapter, path: str) -> dict[str, str]:
    """The command of our hook for each event, in a file that has our hooks."""
    content = Path(path).read_text("utf-8-sig", "surrogateescape")
    if adapter.plugin:
        return _commands_of_plugin(adapter, content)
    return _commands_in_settings(adapter, installing.hooks_in(Document(content), adapter))


def _commands_in_settings(adapter: Adapter, hooks: Json) -> dict[str, str]:
    """The command of our hook for each event. Agents put it either in a registration or in its `hooks`.

    Where another side has its line beside this installation's, it is the latter.
    """
    commands: dict[str, str] = {}
    for event in adapter.events:
        for registration in map(table, array(hooks.get(event))):
            for handler in (registration, *map(table, array(registration.get("hooks")))):
                command = text(handler.get("command") or handler.get("bash"))
                if "git-ckpt-hook" in command and installation.PACKAGE not in commands.get(event, ""):
                    commands[event] = command
    return commands


def _commands_of_plugin(adapter: Adapter, content: str) -> dict[str, str]:
    """Only the agent can run its plugin, so this is the client as the plugin would start it."""
    with suppress(ValueError, IndexError):
        client = [*map(text, json.loads(re.findall(r"\.\.\.ARGUMENTS\] = (\[.*\])", content)[0]))]
        return {event: installing.command(client, adapter.name, event) for event in adapter.events}
    return {}


def _calls_a_missing_client(adapter: Adapter, place: Installation) -> bool:
    """Such hooks do nothing and say nothing. An upgrade of Python is enough to move the client."""
    with suppress(ValueError, IndexError, StopIteration, OSError):
        command = next(iter(registered_commands(adapter, place.path).values()))
        return not os.path.exists(shlex.split(command)[-5])  # then come Python and `agent NAME EVENT`
    return False


def version_on_disk(adapter: Adapter) -> str | None:
    """The agent's version, if its npm package or the path of its program gives it away. Running it takes seconds."""
    if (program := shutil.which(adapter.name)) is None:
        return None
    directory = program = os.path.realpath(program)
    for _ in range(2):
        directory = os.path.dirname(directory)
        package = settings.read(f"{directory}/package.json")
        if adapter.name in table(package.get("bin")) and (found := re.match(VERSION, text(package.get("version")))):
            return found[0]
    found = re.search(rf"/{adapter.name}[^/]*/(?:versions/)?({VERSION})(?:/|$)", program)
    return found[1] if found else None


def unread_payloads(repo: Repository) -> Iterator[Finding]:
    for each in unread.recent(repo.own_dir):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time))
        fields = f" (its fields: {', '.join(each.fields)})" if each.fields else ""
        yield Finding(
            each.agent,
            PROBLEM,
            f"{each.agent} sent a hook input in an unknown shape at {when}: {each.reason}{fields}",
            "its protocol may have changed: upgrade git ckpt, and install the agent's hooks again",
        )
