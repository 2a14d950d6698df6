"""Registers our MCP server in an agent's settings, and takes it out again so that the file is exactly as it was."""

import json
import os
import re
from contextlib import suppress
from typing import Any

import tomli

from git_ckpt.agents import mcp_settings
from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.installing import Installation, Outcome, bom_of, document_of, missing_directories, write
from git_ckpt.agents.mcp_calls import SERVER
from git_ckpt.agents.mcp_settings import Settings
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files

_RECEIPT_FORMAT = 1
_RUNS_US = re.compile(r"ckpt\W+(?:args\W+)?mcp\b")

# The text that the whole `file` or its table of `servers` had while it was empty. An edit cannot keep that spacing.
_Empty = dict[str, str]


def _squeezed(text: str) -> str:
    return "".join(text.split())


class _Json:
    @staticmethod
    def parse(text: str) -> Any:
        return document_of(text).value

    @staticmethod
    def add(text: str, settings: Settings) -> str:
        document = document_of(text)
        if settings.key not in document.value:
            return document.append((), {SERVER: settings.server}, settings.key).text
        return document.append((settings.key,), settings.server, SERVER).text

    @staticmethod
    def empty_parts(text: str, settings: Settings) -> _Empty:
        document = document_of(text)
        if not document.value:
            return {"file": text}
        return {"servers": document.source((settings.key,))} if document.value.get(settings.key) == {} else {}

    @staticmethod
    def remove(text: str, settings: Settings, empty: _Empty) -> str:
        document = document_of(text).remove((settings.key, SERVER))
        servers = document.source((settings.key,))
        if "servers" in empty and _squeezed(servers) == _squeezed(empty["servers"]):
            return document.replace((settings.key,), empty["servers"]).text
        if _squeezed(servers) == "{}":
            document = document.remove((settings.key,))
        is_as_found = "file" in empty and _squeezed(document.text) == (_squeezed(empty["file"]) or "{}")
        return empty["file"] if is_as_found else document.text


class _Toml:
    """Our table goes at the end. The result is parsed again, because not every layout allows that."""

    @staticmethod
    def parse(text: str) -> Any:
        return tomli.loads(text)

    @staticmethod
    def add(text: str, settings: Settings) -> str:
        values = (f"{key} = {json.dumps(value)}" for key, value in settings.server.items())
        lines = [*([""] if text else []), f"[{settings.key}.{SERVER}]", *values, ""]
        new = text + ("\r\n" if "\r\n" in text else "\n").join(lines)
        try:
            tomli.loads(new)
        except tomli.TOMLDecodeError:
            raise ValueError(f"'{settings.key}' is an inline table, to which no server can be added") from None
        return new

    @staticmethod
    def empty_parts(text: str, settings: Settings) -> _Empty:
        return {}

    @staticmethod
    def remove(text: str, settings: Settings, empty: _Empty) -> str:
        """The agent may have added tables below ours, for the tools that were approved."""
        table = rf"(?:\r?\n)?^\[{settings.key}\.{SERVER}(?:\.[^\n]*)?\][^\n]*\n?(?:[^\[#\r\n][^\n]*\n?)*"
        new = re.sub(table, lambda found: "\n" if _joins_lines(text, found) else "", text, flags=re.MULTILINE)
        wanted = tomli.loads(text)
        del wanted[settings.key][SERVER]
        with suppress(tomli.TOMLDecodeError):
            if {settings.key: {}, **tomli.loads(new)} == wanted:
                return new
        raise ValueError(f"'{settings.key}.{SERVER}' is not laid out as we wrote it; remove it yourself")


def _joins_lines(text: str, found: re.Match[str]) -> bool:
    """Whether cutting out a table, with the line break before it, would join what stands around it."""
    return found.end() < len(text) and found.start() > 0 and text[found.start() - 1] != "\n"


class Registration(Installation):
    """Our server in one worktree's settings or, with no repository, in the user's.

    One that is there without a receipt is someone's own or the team's, and stays.
    """

    def __init__(self, adapter: Adapter, repo: Repository | None) -> None:
        super().__init__(adapter, repo)
        self._settings = settings = mcp_settings.BY_AGENT[adapter.name]
        self._format = _Toml if settings.project_file.endswith(".toml") else _Json
        self.name = settings.project_file
        self._receipt = self._receipt.removesuffix(".json") + ".mcp.json"
        self.path = f"{repo.root}/{self.name}" if repo else os.path.abspath(settings.user_file())
        self.advice = settings.advice if repo else ""

    def _servers_in(self, text: str | None) -> dict[str, Any]:
        with self._editing():
            document = self._format.parse(_without_bom(text))
            if not isinstance(document, dict):
                raise ValueError("it is not a JSON object")
            if not isinstance(servers := document.get(self._settings.key, {}), dict):
                raise ValueError(f"'{self._settings.key}' is not a table of servers")
            return servers

    def is_in(self, text: str | None) -> bool:
        return _RUNS_US.search(str(self._servers_in(text).get(SERVER))) is not None

    def _with_server(self, old: str | None) -> str:
        if SERVER in self._servers_in(old):
            raise CkptError(f"'{self.path}' already has another server named '{SERVER}'", "rename that one")
        with self._editing():
            return bom_of(old or "") + self._format.add(_without_bom(old), self._settings)

    def check(self) -> None:
        """Raises whatever in the file would keep `install` from editing it."""
        if not self.is_in(old := self._read()):
            self._with_server(old)

    def install(self, *, observe: bool | None = None) -> Outcome:
        old = self._read()
        if self.is_in(old):
            return Outcome(self.path, changed=False)
        new = self._with_server(old)
        receipt = {
            "version": _RECEIPT_FORMAT,
            "directories": missing_directories(self.path),
            "existed": old is not None,
            "empty": self._format.empty_parts(_without_bom(old), self._settings),
        }
        write(self._receipt, json.dumps(receipt))
        write(self.path, new)
        if old is None:
            self._keep_private(is_new=True)
        return Outcome(self.path, changed=True)

    def uninstall(self) -> Outcome:
        if not self.was_made():
            return Outcome(self.path, changed=False)
        old, receipt = self._read(), self._read_receipt()
        if is_present := self.is_in(old):
            with self._editing():
                new = bom_of(old or "") + self._format.remove(
                    _without_bom(old), self._settings, receipt.get("empty", {})
                )
            if receipt.get("existed") or os.path.islink(self.path) or new.strip():
                write(self.path, new)
            else:
                os.unlink(self.path)
                for directory in receipt.get("directories", ()):
                    with suppress(OSError):
                        os.rmdir(directory)
        files.remove_if_present(self._receipt)
        if self.name != self._adapter.project_file:
            self._stop_excluding()
        return Outcome(self.path, changed=is_present)


def _without_bom(text: str | None) -> str:
    return (text or "").removeprefix(bom_of(text or ""))
