"""Reads an agent's own settings, to find what would keep it from running our hooks."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.agents.events import Json, table
from git_ckpt.agents.jsonc import Document


class Obstacle(NamedTuple):
    """A reason why hooks that are installed may not record an agent."""

    detail: str
    fix: str
    is_certain: bool = True  # false if the agent may yet ask its user, or if it depends on how the agent is started
    is_undecided: bool = False  # the agent has yet to ask its user, which a headless run may never do


def read(path: str) -> Json:
    """A JSON or TOML file. One that is missing or broken has no settings."""
    import tomli

    try:
        if not os.path.isfile(path):
            return {}
        with open(path, encoding="utf-8-sig") as file:
            content = file.read()
        if path.endswith(".toml"):
            return tomli.loads(content)
        with suppress(ValueError):  # this is far quicker, and some of these files have megabytes
            return table(json.loads(content))
        return table(Document(content).value)
    except (OSError, ValueError, RecursionError):
        return {}


def lookup(key: str, paths: Iterable[str]) -> tuple[object, str]:
    """The value of a dotted key in the first of some files that has it, and that file."""
    for path in paths:
        value: object = read(path)
        for part in key.split("."):
            value = table(value).get(part)
        if value is not None:
            return value, path
    return None, ""


def switch(key: str, paths: Iterable[str], *, is_off_when: bool = True) -> Iterator[Obstacle]:
    """For a setting that turns all hooks off. Of the files, an earlier one overrides a later."""
    value, path = lookup(key, paths)
    if value is is_off_when:
        yield Obstacle(f"'{key}' in {path} turns every hook off", "remove that setting")


def is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{os.path.realpath(directory).rstrip('/')}/")


def distrust(title: str, is_trusted: bool | None, how: str) -> Iterator[Obstacle]:
    """`is_trusted` is None if the agent's user has yet to decide."""
    if is_trusted is None:
        detail = f"{title} has not been told to trust this folder, and needs that for hooks"
        yield Obstacle(detail, how, is_certain=False, is_undecided=True)
    elif not is_trusted:
        yield Obstacle(f"{title} does not trust this folder, so it runs no hook of ours here", how)
