"""Puts our hooks into an agent's settings, and takes them out again so that the file is exactly as it was.

The functions at the top edit the settings' text. `Installation` reads and writes the files, and keeps a receipt of
what was there before.
"""

import json
import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import array, table, text
from git_ckpt.agents.jsonc import Document, Path
from git_ckpt.agents.keeping import RECEIPTS
from git_ckpt.config import loader
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.platform import files, installation, observation, sides

# The containers and required keys that a file had before `install`, which `uninstall` must leave. Each key is a path
# as JSON. Its value is the source text of an empty container, or "" for anything else.
Found = Mapping[str, str]

_OURS = re.compile(r"git-ckpt-hook\b.* agent \w+ \w+$", re.DOTALL)
_OUR_PREFIX = re.compile(r"git-ckpt-observe --shell-line$")
_RECEIPT_FORMAT = 1
_MOST_BYTES = 4 << 20
_BOM = "\ufeff"
_PLUGIN_MARK = "// Written by 'git ckpt install"
_EXCLUDE_MARK = "# git ckpt install: hooks for this machine only"


def command(client: Sequence[str], agent: str, event: str) -> str:
    """A hook's shell line. It does nothing if the client is gone, because some agents deny calls when a hook fails."""
    return f"test ! -x {shlex.quote(client[0])} || exec {shlex.join([*client, 'agent', agent, event])}"


def hooks_in(document: Document, adapter: Adapter) -> dict[str, Any]:
    """The registrations, by event. Raises ValueError for settings that have no place for them."""
    hooks = document.value
    if not isinstance(hooks, dict):
        raise ValueError("it is not a JSON object")
    for key in adapter.hooks_path:
        if not isinstance(hooks := hooks.get(key, {}), dict):
            raise ValueError(f"'{key}' is not an object")
    return hooks


def _is_ours(handler: object) -> bool:
    return _OURS.search(text(table(handler).get("command") or table(handler).get("bash"))) is not None


def _ours(document: Document, adapter: Adapter) -> Iterator[tuple[str, int, Path]]:
    """Our registrations, or only our handlers where the user has put others of theirs into the same group.

    Each comes as its event, the position of its registration, and its path.
    """
    for event, registrations in hooks_in(document, adapter).items():
        for position, each in enumerate(array(registrations)):
            path: tuple[str | int, ...] = (*adapter.hooks_path, event, position)
            handlers = [_is_ours(handler) for handler in array(table(each).get("hooks"))]
            if _is_ours(each) or (handlers and all(handlers)):
                yield event, position, path
            else:
                yield from ((event, position, (*path, "hooks", at)) for at, ours in enumerate(handlers) if ours)


def is_installed(document: Document, adapter: Adapter) -> bool:
    return any(_ours(document, adapter))


def survey(document: Document, adapter: Adapter) -> Found:
    found = {json.dumps([key]): "" for key in adapter.required_settings if key in document.value}
    hooks = hooks_in(document, adapter)
    containers: dict[Path, object] = {(): document.value}
    containers.update(((key,), document.value[key]) for key in ("env", *adapter.hooks_path) if key in document.value)
    containers.update(((*adapter.hooks_path, event), hooks[event]) for event in adapter.events if event in hooks)
    return found | {json.dumps(path): "" if value else document.source(path) for path, value in containers.items()}


def add(document: Document, adapter: Adapter, *clients: Sequence[str]) -> Document:
    """Registers our hook for each event and client once, and removes any outdated registration of ours."""
    missing = [
        (event, adapter.registration(event, command(client, adapter.name, event)))
        for event in adapter.events
        for client in clients
    ]
    for event, position, path in reversed([*_ours(document, adapter)]):
        if (found := (event, hooks_in(document, adapter)[event][position])) in missing:
            missing.remove(found)
        else:
            document = document.remove(path)
    for key, value in {**adapter.required_settings, **{key: {} for key in adapter.hooks_path}}.items():
        if key not in document.value:
            document = document.append((), value, key)
    for event, registration in missing:
        hooks = hooks_in(document, adapter)
        if event not in hooks:
            document = document.append(adapter.hooks_path, [registration], event)
        elif not isinstance(hooks[event], list):
            raise ValueError(f"'{'.'.join([*adapter.hooks_path, event])}' is not a list")
        else:
            document = document.append((*adapter.hooks_path, event), registration)
    return document


def _prefix_in(document: Document, adapter: Adapter) -> str:
    return text(table(document.value.get("env")).get(adapter.shell_prefix_variable))


def is_observed(document: Document, adapter: Adapter) -> bool:
    return _OUR_PREFIX.search(_prefix_in(document, adapter)) is not None


def add_prefix(document: Document, adapter: Adapter) -> Document:
    """Has the agent start its shell commands through the observer."""
    variable = adapter.shell_prefix_variable
    if "env" not in document.value:
        document = document.append((), {}, "env")
    if not isinstance(document.value["env"], dict):
        raise ValueError("'env' is not an object")
    if variable not in document.value["env"]:
        return document.append(("env",), observation.SHELL_PREFIX, variable)
    if not is_observed(document, adapter):
        raise CkptError(
            f"{adapter.title}'s settings already have a {variable}, and there can be only one",
            f"remove it, or start the agent with 'git ckpt run --observe -- {adapter.name}'",
        )
    return document.replace(("env", variable), json.dumps(observation.SHELL_PREFIX))


def remove_prefix(document: Document, adapter: Adapter, found: Found) -> Document:
    if not is_observed(document, adapter):
        return document
    return _tidy(document.remove(("env", adapter.shell_prefix_variable)), ("env",), found)


def remove(document: Document, adapter: Adapter, found: Found) -> Document:
    document = remove_prefix(document, adapter, found)
    ours = [*_ours(document, adapter)]
    for _, _, path in reversed(ours):
        document = document.remove(path)
    for event in dict.fromkeys(event for event, _, _ in ours):
        document = _tidy(document, (*adapter.hooks_path, event), found)
    document = _tidy(document, adapter.hooks_path, found)
    if document.value.keys() <= adapter.required_settings.keys():
        for key in [key for key in document.value if json.dumps([key]) not in found]:
            document = document.remove((key,))
    return _tidy(document, (), found)


def _tidy(document: Document, path: Path, found: Found) -> Document:
    """An emptied container goes if we made it, and is otherwise put back as it was."""
    source = document.source(path)
    was = found.get(json.dumps(path))
    if was and "".join(source.split()) == "".join(was.split()):
        return document.replace(path, was)
    is_empty = not source[1:-1].strip()
    return document.remove(path) if path and was is None and is_empty else document


class Outcome(NamedTuple):
    path: str
    changed: bool
    is_shared: bool = False  # git tracks it, or would
    is_observed: bool = False  # it has the agent's shell commands observed


class Installation:
    """One agent's hooks, in one worktree's settings or, with no repository, in the user's."""

    def __init__(self, adapter: Adapter, repo: Repository | None) -> None:
        self._adapter = adapter
        self._repo = repo
        self.name = adapter.project_file  # in a worktree
        self.path = f"{repo.root}/{adapter.project_file}" if repo else os.path.abspath(adapter.user_file())
        self._receipt = f"{repo.own_dir if repo else loader.user_directory()}/{RECEIPTS}/{adapter.name}.json"

    def is_present(self) -> bool:
        return self.is_in(self._read())

    def is_in(self, text: str | None) -> bool:
        """Whether some version of the file has our hooks."""
        if self._adapter.plugin:
            return (text or "").startswith(_PLUGIN_MARK)
        with self._editing():
            return is_installed(document_of(text), self._adapter)

    def was_made(self) -> bool:
        """Whether `install` has been here, whatever has become of the file."""
        return os.path.exists(self._receipt)

    def made_at(self) -> float:
        """When `install` was here, or 0."""
        return os.path.getmtime(self._receipt) if self.was_made() else 0

    def is_lost(self) -> bool:
        """Whether our hooks were installed, and have gone without an `uninstall`."""
        try:
            return self.was_made() and not self.is_present()
        except (CkptError, OSError):  # the agent cannot read the file either
            return True

    def put_back(self) -> None:
        """Installs the hooks again as they were. The receipt stays, for an undo that brings back the old file."""
        receipt = self._read_receipt()
        self.install(observe=bool(receipt.get("observed")))
        write(self._receipt, json.dumps(receipt))

    def install(self, *, observe: bool | None = None) -> Outcome:
        adapter = self._adapter
        old = self._read()
        if old is None and (harm := adapter.harm_of_creating(self.path)):
            raise CkptError(harm.detail, harm.fix)
        client = installation.client_words()
        receipt: dict[str, Any] = {"version": _RECEIPT_FORMAT, "directories": missing_directories(self.path)}
        is_present = self.is_present()
        observes = False
        others = self._clients_of_other_hosts()
        if adapter.plugin:
            if old is not None and not is_present:
                raise CkptError(f"'{self.path}' exists, and is not our plugin", "move it out of the way")
            new = installation.glue(adapter.plugin).replace('["@CLIENT@"]', json.dumps(client))
        else:
            with self._editing():
                document = document_of(old)
                receipt["found"] = {} if old is None else survey(document, adapter)
                receipt["blank"] = old if _is_blank(old) else None
                document = add(document, adapter, *dict.fromkeys(map(tuple, [*others.values(), client])))
                if others and observe:
                    raise CkptError(
                        f"'{self.path}' is also used on {min(others)}, where this observer is missing",
                        f"run 'git ckpt install {adapter.name} --user --observe' on each side",
                    )
                observes = is_observed(document, adapter) if observe is None else observe
                observes &= bool(adapter.shell_prefix_variable) and observation.is_installed() and not others
                if observes:
                    document = add_prefix(document, adapter)
                else:
                    found = (self._read_receipt() if is_present else receipt).get("found", {})
                    document = remove_prefix(document, adapter, found)
                new = bom_of(old or "") + document.text
        receipt = self._read_receipt() if is_present else receipt
        updated = {**receipt, "observed": observes, "clients": {**others, sides.ours().host: client}}
        if not is_present or (self.was_made() and updated != receipt):
            write(self._receipt, json.dumps(updated))
        if new != old:
            write(self.path, new)
        return Outcome(self.path, new != old, self._keep_private(is_new=old is None), observes)

    def _clients_of_other_hosts(self) -> dict[str, list[str]]:
        """Those that are not here. A host and a container read the same file, and each runs the line that it can."""
        clients = table(self._read_receipt().get("clients"))
        others = {host: list(map(text, array(words))) for host, words in clients.items() if host != sides.ours().host}
        return {host: words for host, words in others.items() if words and not os.path.exists(words[0])}

    def uninstall(self) -> Outcome:
        is_present, receipt = self.is_present(), self._read_receipt()
        files.remove_if_present(self._receipt)  # first, or a hook could put the file back
        if not is_present:
            self._stop_excluding()
            return Outcome(self.path, changed=False)
        old = self._read() or ""
        new = None  # the text that is left, or None if the file should go
        if not self._adapter.plugin:
            with self._editing():
                found = receipt.get("found", {})
                new = bom_of(old) + remove(document_of(old), self._adapter, found).text
            if "".join(new.removeprefix(_BOM).split()) == "{}" and (not found or receipt.get("blank") is not None):
                new = receipt.get("blank")
        if new is None and not os.path.islink(self.path):
            os.unlink(self.path)
            for directory in receipt.get("directories", ()):
                with suppress(OSError):
                    os.rmdir(directory)
        else:
            write(self.path, "{}\n" if new is None else new)
        self._stop_excluding()
        return Outcome(self.path, changed=True)

    def _read(self) -> str | None:
        if not os.path.lexists(self.path):
            return None
        if not os.path.isfile(self.path):
            raise CkptError(f"'{self.path}' is not a regular file")
        with open(self.path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        with self._editing():
            if len(content) > _MOST_BYTES:
                raise ValueError("it is too large to be settings")
            if b"\0" in content:
                raise ValueError("it is not UTF-8 text")
        return as_text(content)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as error:
            raise CkptError(f"cannot parse '{self.path}': {error}", "it was left as it is; mend it first") from None

    def _read_receipt(self) -> dict[str, Any]:
        """Without one, whatever is left empty is taken to have been ours."""
        try:
            receipt = dict(json.loads(files.read_if_present(self._receipt) or b"{}"))
        except (ValueError, TypeError):
            return {}
        if receipt.get("version", 0) > _RECEIPT_FORMAT:
            raise NewerFormatError(self._receipt, receipt["version"])
        return receipt

    def _exclusion(self) -> bytes:
        return f"{_EXCLUDE_MARK}\n/{self.name}\n".encode()

    def _keep_private(self, *, is_new: bool) -> bool:
        """Has git ignore the file, unless it may be meant for the team. Says whether teammates could get it."""
        repo = self._repo
        name = self.name
        if repo is None or repo.git.run("check-ignore", "--", name, accept=(0, 1, 128)):
            return False
        if repo.git.run("ls-files", "--", name) or (self._adapter.is_project_file_shared and not is_new):
            return True
        path = f"{repo.common_dir}/info/exclude"
        lines = files.read_if_present(path) or b""
        if self._exclusion() not in lines:  # at the top, where it cannot run into a last line that has no end
            write(path, os.fsdecode(self._exclusion() + lines))
        return not repo.git.run("check-ignore", "--", name, accept=(0, 1, 128))

    def _stop_excluding(self) -> None:
        if (repo := self._repo) is None:
            return
        from glob import escape, glob

        # All worktrees share the one list.
        receipt = f"ckpt/installed/{os.path.basename(self._receipt)}"
        if not any(glob(f"{escape(repo.common_dir)}/{each}{receipt}") for each in ("", "worktrees/*/")):
            path = f"{repo.common_dir}/info/exclude"
            lines = files.read_if_present(path) or b""
            if self._exclusion() in lines:
                write(path, os.fsdecode(lines.replace(self._exclusion(), b"")))


def bom_of(text: str) -> str:
    return _BOM if text.startswith(_BOM) else ""


def _is_blank(text: str | None) -> bool:
    return not (text or "").removeprefix(_BOM).strip()


def document_of(text: str | None) -> Document:
    return Document("{}\n" if text is None or _is_blank(text) else text.removeprefix(_BOM))


def missing_directories(path: str) -> list[str]:
    """Innermost first."""
    parent = os.path.dirname(path)
    return [] if os.path.lexists(parent) else [parent, *missing_directories(parent)]


def write(path: str, text: str) -> None:
    """Replaces a user's file in one step, keeping its mode, and the link to it that a dotfiles manager made."""
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    temporary = f"{path}.{os.getpid()}.ckpt"
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
            file.write(as_bytes(text))
            file.flush()
            files.flush(file.fileno())
        os.rename(temporary, path)
    finally:
        files.remove_if_present(temporary)
