"""The lines that a `package.json` script or a Makefile target would run, read without running anything."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from git_ckpt.effects.command import UNKNOWN, Arguments, Command, read_small
from git_ckpt.effects.rulebook import pattern
from git_ckpt.platform import files

_MOST_BYTES = 1 << 20
_MOST_TARGETS = 64
_MOST_EXPANSIONS = 200
_MOST_LINE = 16_384
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")


class Script(NamedTuple):
    runner: Command  # the command that runs it, moved to the directory where the lines run
    lines: Sequence[str] = ()


def of_package(command: Command, arguments: Arguments) -> Script | None:
    """What npm, pnpm, yarn or bun would run. None if the command names no script."""
    operands = arguments.operands
    says_run = bool(operands) and operands[0].text in ("run", "run-script")
    if says_run:
        operands = operands[1:]
    name = operands[0].text if operands else ""
    is_install = not says_run and name in ("install", "i", "ci", "") and len(operands) <= 1
    if command.program == "npm" and not (says_run or is_install or name in ("test", "start", "stop", "restart")):
        return None

    for directory in arguments.values("--prefix|--cwd|--dir|-C"):
        command = command._replace(directory=command.path(directory))
    directory, scripts = _nearest_scripts(command.directory)
    runner = command._replace(directory=directory)
    if is_install:
        installs = bool(name) or command.program == "yarn"  # only yarn installs when given no command
        if not installs or "--ignore-scripts" in command.words:
            return Script(runner)
        return Script(runner, [scripts[each] for each in _INSTALL_SCRIPTS if each in scripts])
    if not name:
        return Script(runner)
    if name not in scripts:
        return None
    passed_on = [word for word in command.words[operands[0].position + 1 :] if word != "--"]
    lines = [scripts.get(f"pre{name}"), f"{scripts[name]} {shlex.join(passed_on)}", scripts.get(f"post{name}")]
    return Script(runner, [line for line in lines if line])


def of_make(command: Command, arguments: Arguments) -> Script:
    """What make would run."""
    if pattern("-n|-q|-t|--just-print|--recon|--question").matches(arguments):
        return Script(command)
    for directory in arguments.values("-C|--directory"):
        command = command._replace(directory=command.path(directory))
    for name in arguments.values("-f|--file|--makefile") or ("GNUmakefile", "makefile", "Makefile"):
        path = os.path.join(command.directory, name)
        if UNKNOWN not in path and (signature := files.signature(path)):
            words = tuple(operand.text for operand in arguments.operands if not operand.text.isdigit())  # `-j 4`
            return Script(command.with_variables(words), _recipes(_makefile(path, signature), words))
    return Script(command)


def _nearest_scripts(directory: str) -> tuple[str, Mapping[str, str]]:
    """The scripts of the nearest `package.json`, and the directory where they run."""
    while UNKNOWN not in directory:
        path = os.path.join(directory, "package.json")
        if signature := files.signature(path):
            return directory, _scripts(path, signature)
        if directory == "/":
            break
        directory = os.path.dirname(directory)
    return directory, {}


@lru_cache(16)
def _scripts(path: str, signature: files.Signature) -> Mapping[str, str]:
    """`signature` is part of the cache's key, so that a changed file is read again."""
    try:
        scripts = json.loads(read_small(path, _MOST_BYTES) or "")["scripts"]
        return {name: line for name, line in scripts.items() if isinstance(line, str)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


class Makefile:
    """Explicit rules and plain variables. Both sides of a conditional count, and `include` is not followed."""

    def __init__(self, text: str) -> None:
        self._variables = {"MAKE": "make", "RM": "rm -f", "DESTDIR": "", "CURDIR": "$${PWD}"}
        self._prerequisites: dict[str, list[str]] = defaultdict(list)
        self._recipes: dict[str, list[str]] = defaultdict(list)
        targets: list[str] = []
        text = re.sub(r"(?ms)^define\s.*?(?:^endef|\Z)", "", text.replace("\r\n", "\n").replace("\\\n", " "))
        for line in text.split("\n"):
            if line.startswith("\t") and targets:
                for target in targets:
                    self._recipes[target].append(line)
            elif match := re.match(r"\s*(?:export +|override +)?([\w.-]+)\s*(:{0,3}|[?+!])=\s*([^#]*)", line):
                self._assign(*match.groups())
                targets = []  # an assignment ends a rule, so a line that is indented after it is no recipe
            elif match := re.match(r"([^:#=]+)::?([^#;=]*)(?:;(.*)|#.*)?$", line):
                targets = match[1].split()
                for target in targets:
                    self._prerequisites[target].append(match[2])
                    if match[3]:  # `target: ; recipe`
                        self._recipes[target].append(match[3])

    def _assign(self, name: str, operator: str, value: str) -> None:
        if operator == "+":
            value = f"{self._variables.get(name, '')} {value}"
        if operator != "?" or name not in self._variables:
            self._variables[name] = UNKNOWN if operator == "!" else value.strip()

    def lines(self, goals: Sequence[str], overrides: Mapping[str, str]) -> Iterator[str]:
        """The recipes of some targets and of all that they depend on."""
        variables = {**self._variables, **overrides}
        first = next((target for target in self._prerequisites if target[0] != "." and "%" not in target), "")
        pending = list(goals) or [variables.get(".DEFAULT_GOAL", first)]
        seen: set[str] = set()
        while pending and len(seen) < _MOST_TARGETS:
            target = pending.pop(0)
            if target in self._prerequisites and target not in seen:
                seen.add(target)
                pending += _expand(" ".join(self._prerequisites[target]), variables).split()
                for line in self._recipes[target]:
                    yield _expand(line.replace("$@", target), variables).lstrip("@+- \t")


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Works from the innermost reference outwards. One that the file does not define is left to the shell."""
    dollar = "\1"  # stands for an escaped `$$` until the end
    left = _MOST_EXPANSIONS

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2] or ""
        known = variables.get(name, f"$${{{name}}}" if name.isidentifier() else UNKNOWN)
        return known[:_MOST_LINE].replace("$$", dollar)

    text = text.replace("$$", dollar)
    while left and "$" in text:
        text, count = re.subn(r"\$(?:\(([^$()]*)\)|\{([^${}]*)\}|[^({])", value, text[:_MOST_LINE], count=left)
        if not count:
            break
        left -= count
    return text[:_MOST_LINE].replace(dollar, "$")


@lru_cache(64)
def _recipes(makefile: Makefile, words: Sequence[str]) -> Sequence[str]:
    """`words` are goals and assignments. One like `$(build)=drivers` may expand to a goal, or to another Makefile."""
    parts = [word.partition("=") for word in words]
    goals = [name for name, equals, _ in parts if not equals or UNKNOWN in name]
    return list(makefile.lines(goals, {name: value for name, equals, value in parts if equals}))


@lru_cache(16)
def _makefile(path: str, signature: files.Signature) -> Makefile:
    return Makefile(read_small(path, _MOST_BYTES) or "")
