"""The lines that a `package.json` script or a Makefile target would run, read without running anything."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from git_ckpt import files
from git_ckpt.effects.command import UNKNOWN, read_small

_MOST_BYTES = 1 << 20
_MOST_TARGETS = 64
_MOST_EXPANSIONS = 200
_MOST_LINE = 16_384


def package_scripts(directory: str) -> tuple[str, Mapping[str, str]]:
    """The scripts of the nearest `package.json`, and the directory where they run."""
    while UNKNOWN not in directory:
        path = os.path.join(directory, "package.json")
        if signature := files.signature(path):
            return directory, _scripts(path, signature)
        if directory == (directory := os.path.dirname(directory)):
            break
    return directory, {}


@lru_cache(16)
def _scripts(path: str, signature: files.Signature) -> Mapping[str, str]:
    try:
        scripts = json.loads(read_small(path, _MOST_BYTES) or "")["scripts"]
        return {name: line for name, line in scripts.items() if isinstance(line, str)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


class Makefile:
    """Explicit rules and plain variables. Both sides of a conditional count, and `include` is not followed."""

    def __init__(self, text: str) -> None:
        self._variables = {"MAKE": "make", "RM": "rm -f", "DESTDIR": "", "CURDIR": "$${PWD}"}
        self._needs: dict[str, list[str]] = defaultdict(list)
        self._recipes: dict[str, list[str]] = defaultdict(list)
        targets: list[str] = []
        text = re.sub(r"(?ms)^define\s.*?(?:^endef|\Z)", "", text.replace("\r\n", "\n").replace("\\\n", " "))
        for line in text.split("\n"):
            if line.startswith("\t"):
                for target in targets:
                    self._recipes[target].append(line)
            elif match := re.match(r" *(?:export +|override +)?([\w.-]+)\s*(:{0,3}|[?+!])=\s*([^#]*)", line):
                self._assign(*match.groups())
            elif match := re.match(r"([^:#=]+)::?([^#;=]*)(?:;(.*)|#.*)?$", line):
                targets = match[1].split()
                for target in targets:
                    self._needs[target].append(match[2])
                    self._recipes[target] += filter(None, [match[3]])

    def _assign(self, name: str, operator: str, value: str) -> None:
        if operator == "+":
            value = f"{self._variables.get(name, '')} {value}"
        if operator != "?" or name not in self._variables:
            self._variables[name] = UNKNOWN if operator == "!" else value.strip()

    def lines(self, goals: Sequence[str], overrides: Mapping[str, str]) -> Iterator[str]:
        """The recipes of some targets and of all that they depend on."""
        variables = {**self._variables, **overrides}
        first = next((target for target in self._needs if target[0] != "." and "%" not in target), "")
        pending = list(goals) or [variables.get(".DEFAULT_GOAL", first)]
        seen: set[str] = set()
        while pending and len(seen) < _MOST_TARGETS:
            if (target := pending.pop(0)) in self._needs and target not in seen:
                seen.add(target)
                pending += _expand(" ".join(self._needs[target]), variables).split()
                for line in self._recipes[target]:
                    yield _expand(line.replace("$@", target), variables).lstrip("@+- \t")


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Works from the innermost reference outwards. One that the file does not define is left to the shell."""
    dollar = "\1"

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2] or ""
        known = variables.get(name, f"$${{{name}}}" if name.isidentifier() else UNKNOWN)
        return known.replace("$$", dollar)

    text = text.replace("$$", dollar)
    for _ in range(_MOST_EXPANSIONS):
        text, count = re.subn(r"\$(?:\(([^$()]*)\)|\{([^${}]*)\}|[^({])", value, text[:_MOST_LINE], count=1)
        if not count:
            break
    return text.replace(dollar, "$")


def makefile(directory: str, names: Sequence[str]) -> Makefile | None:
    for name in names or ("GNUmakefile", "makefile", "Makefile"):
        path = os.path.join(directory, name)
        if UNKNOWN not in path and (signature := files.signature(path)):
            return _makefile(path, signature)
    return None


@lru_cache(16)
def _makefile(path: str, signature: files.Signature) -> Makefile:
    return Makefile(read_small(path, _MOST_BYTES) or "")
