"""Puts our hooks into the text of an agent's settings, and takes them out again."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from git_ckpt.agents.adapters.base import Adapter
from git_ckpt.agents.events import array, table, text
from git_ckpt.agents.jsonc import Document, Path

# What a file held before we came, which is therefore not ours to remove: for each path, its text if it was empty.
Found = Mapping[str, str]

_OURS = re.compile(r"git-ckpt-hook\b.* agent \w+ \w+$", re.DOTALL)


def command(client: Sequence[str], agent: str, event: str) -> str:
    """Some agents deny every call while a hook cannot be run, so it does nothing once we are uninstalled."""
    return f"test ! -x {shlex.quote(client[0])} || exec {shlex.join([*client, 'agent', agent, event])}"


def check_shape(document: Document) -> None:
    """Raises ValueError for settings that have no place for hooks."""
    if not isinstance(document.value, dict):
        raise ValueError("it is not a JSON object")
    if not isinstance(document.value.get("hooks", {}), dict):
        raise ValueError("'hooks' is not an object")


def _is_ours(handler: object) -> bool:
    return _OURS.search(text(table(handler).get("command") or table(handler).get("bash"))) is not None


def _ours(document: Document) -> Iterator[Path]:
    """Our registrations, or only our handlers where the user has put others of theirs into the same group."""
    for event, registrations in document.value.get("hooks", {}).items():
        for position, each in enumerate(array(registrations)):
            handlers = [_is_ours(handler) for handler in array(table(each).get("hooks"))]
            if _is_ours(each) or (handlers and all(handlers)):
                yield "hooks", event, position
            else:
                yield from (("hooks", event, position, "hooks", at) for at, ours in enumerate(handlers) if ours)


def is_installed(document: Document) -> bool:
    return any(_ours(document))


def survey(document: Document, adapter: Adapter) -> Found:
    found = {json.dumps([key]): "" for key in adapter.required_settings if key in document.value}
    hooks = document.value.get("hooks")
    containers: dict[Path, object] = {(): document.value}
    if hooks is not None:
        containers[("hooks",)] = hooks
        containers.update((("hooks", event), hooks[event]) for event in adapter.events if event in hooks)
    return found | {json.dumps(path): "" if value else document.source(path) for path, value in containers.items()}


def add(document: Document, adapter: Adapter, client: Sequence[str]) -> Document:
    wanted = {event: adapter.registration(event, command(client, adapter.name, event)) for event in adapter.events}
    current = set()
    for path in reversed([*_ours(document)]):
        event = str(path[1])
        if event not in current and document.value["hooks"][event][path[2]] == wanted.get(event):
            current.add(event)
        else:
            document = document.remove(path)
    for key, value in {**adapter.required_settings, "hooks": {}}.items():
        if key not in document.value:
            document = document.append((), value, key)
    for event, registration in wanted.items():
        if event not in document.value["hooks"]:
            document = document.append(("hooks",), [registration], event)
        elif not isinstance(document.value["hooks"][event], list):
            raise ValueError(f"'hooks.{event}' is not a list")
        elif event not in current:
            document = document.append(("hooks", event), registration)
    return document


def remove(document: Document, adapter: Adapter, found: Found) -> Document:
    ours = [*_ours(document)]
    for path in reversed(ours):
        document = document.remove(path)
    for path in (*dict.fromkeys(path[:2] for path in ours), ("hooks",)):
        document = _tidy(document, path, found)
    if document.value.keys() <= adapter.required_settings.keys():
        for key in [key for key in document.value if json.dumps([key]) not in found]:
            document = document.remove((key,))
    return _tidy(document, (), found)


def _tidy(document: Document, path: Path, found: Found) -> Document:
    """An emptied container goes if we made it, and is otherwise put back as it was."""
    source, was = document.source(path), found.get(json.dumps(path))
    if was and "".join(source.split()) == "".join(was.split()):
        return document.replace(path, was)
    return document.remove(path) if path and was is None and not source[1:-1].strip() else document
