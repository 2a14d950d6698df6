"""Looks programs up in programs.toml, which says what kind each one is."""

import os
import re
from functools import cache

import tomli

from git_ckpt.effects.rulebook import Index, Table, Usage


@cache
def _tables() -> tuple[Index, dict[str, set[str]]]:
    with open(os.path.join(os.path.dirname(__file__), "programs.toml"), "rb") as file:
        tables = tomli.load(file)
    index = Index({**table, "position": position} for position, table in enumerate(tables["program"]))
    return index, {kind: set(words.split()) for kind, words in tables["names"].items()}


def table_for(usage: Usage) -> Table:
    """The first table that matches a command. It is empty if there is none."""
    matching = _tables()[0].matching(usage.program, usage.arguments)
    return min(matching, key=lambda table: table["position"], default={})


def kind_named(name: str, otherwise: str) -> str:
    """The kind that the words in a script's name suggest."""
    words = re.split(r"[\W_]+", name.lower())
    return next((kind for kind, known in _tables()[1].items() if known.intersection(words)), otherwise)
