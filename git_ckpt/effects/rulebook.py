"""The rules under `rules/` and the user's own, indexed by program."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import tomli

from git_ckpt.effects.command import Command
from git_ckpt.effects.patterns import Arguments, is_glob, matches_word, pattern

Table = Mapping[str, Any]

_DIRECTORY = os.path.join(os.path.dirname(__file__), "rules")


def listed(table: Table, key: str) -> list[str]:
    value = table.get(key, [])
    return [value] if isinstance(value, str) else value


class Index:
    """Tables that each have `match`, and perhaps `unless`."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self.tables = list(tables)
        self._named: dict[str, list[tuple[str, Table]]] = defaultdict(list)
        self._globbed: list[tuple[str, str, Table]] = []
        self.candidates = lru_cache(1024)(self._find_candidates)
        for table in self.tables:
            for text in listed(table, "match"):
                programs, *rest = text.split(None, 1)
                if "/" in programs:  # a command is known by its name, wherever it lies
                    programs = "|".join(map(os.path.basename, programs.split("|")))
                if is_glob(programs):
                    self._globbed.append((programs, "".join(rest), table))
                else:
                    for program in programs.split("|"):
                        self._named[program].append(("".join(rest), table))

    def names(self, program: str) -> bool:
        return program in self._named

    def _find_candidates(self, program: str) -> list[tuple[str, Table]]:
        globbed = [(text, table) for programs, text, table in self._globbed if matches_word(programs, program)]
        return self._named.get(program, []) + globbed

    def matching(self, program: str, arguments: Arguments) -> Iterator[Table]:
        last = None
        for text, table in self.candidates(program):
            if table is not last and pattern(text).match(arguments) is not None:
                last = table
                if not is_excepted(table, arguments):
                    yield table


def is_excepted(table: Table, arguments: Arguments) -> bool:
    return any(pattern(text).match(arguments) is not None for text in listed(table, "unless"))


class Rulebook:
    def __init__(self) -> None:
        sections: dict[str, list[Table]] = defaultdict(list)
        for name in sorted(os.listdir(_DIRECTORY)):
            if name.endswith(".toml"):
                with open(os.path.join(_DIRECTORY, name), "rb") as file:
                    for section, tables in tomli.load(file).items():
                        sections[section] += tables
        self.rules, self.wrappers = Index(sections["rule"]), Index(sections["wrapper"])
        self.writers, self.readers = Index(sections["writer"]), Index(sections["reader"])
        self._ordinary = Index(sections["ordinary"])
        self._takes = {
            program: frozenset(options.split())
            for table in sections["takes"]
            for programs, options in table.items()
            for program in programs.split("|")
        }

    def knows(self, program: str) -> bool:
        indexes = (self.rules, self.wrappers, self.writers, self.readers, self._ordinary)
        return program in self._takes or any(index.names(program) for index in indexes)

    def arguments(self, command: Command) -> Arguments:
        return Arguments(command.words, self._takes.get(command.program, ()))


built_in = cache(Rulebook)
