"""Names the effects of a command line without running it. This is recognition, not proof."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from git_ckpt.config.settings import HARMLESS
from git_ckpt.effects import conditions, scripts, syntax, wrappers
from git_ckpt.effects.command import UNKNOWN, Command, find_starts
from git_ckpt.effects.findings import Finding, not_replaced, own_rules
from git_ckpt.effects.patterns import Arguments
from git_ckpt.effects.places import Places, is_scratch
from git_ckpt.effects.usage import Usage, Wrapping, usage_of
from git_ckpt.workspace import Workspace

_MOST_COMMANDS = 2000
_MOST_DEPTH = 12
_MOST_DETAILS = 3

# Where a command runs. A throwaway container's files and packages go with it.
_HERE, _CONTAINER, _THROWAWAY = "here", "container", "throwaway"
_RESTORING = {"restore", "undo", "redo", "revert"}
_MACHINE_KINDS = ("install", "service", "system")


class Classified(NamedTuple):
    findings: list[Finding]
    ckpt_commands: frozenset[str] = frozenset()  # the `git ckpt` commands that it runs


UNPARSED = Finding("unknown", "unparsed", "the line cannot be parsed, so its effects are unknown")
_OUTSIDE_WRITE = Finding("outside", "outside-write", "writes outside the workspace")
_OUTSIDE_DELETE = Finding("outside", "outside-delete", "deletes outside the workspace")
_WATCHED_DELETE = Finding("watched", "watched-delete", "deletes a watched path, which no checkpoint stores")
_CONTAINER_WRITE = Finding("container", "container-write", "changes files in a container")
_DOWNLOADED = Finding("install", "downloaded-script", "runs a downloaded script")


class _Within(NamedTuple):
    """What a command was reached through."""

    place: str = _HERE
    depth: int = 0
    is_delegated: bool = False
    is_script: bool = False

    def deeper(self) -> "_Within":
        return self._replace(depth=self.depth + 1)


class _TooMuchError(Exception):
    pass


def classify(ws: Workspace, line: str | Sequence[str], directory: str, search_path: str | None = None) -> Classified:
    """The effects of a shell line, or of a program and its arguments, that begins in an absolute directory."""
    classifier = _Classifier(ws, directory)
    try:
        if isinstance(line, str):
            classifier.line(line, Command([], directory, None, search_path), _Within())
        elif line:
            classifier.command(_Within(), Command(list(line), directory, None, search_path))
    except (RecursionError, _TooMuchError, OSError, ValueError, re.error):  # the last three: a word that is no path
        classifier.add(UNPARSED, _Within())
    return Classified(list(classifier.findings.values()), frozenset(classifier.ckpt_commands))


class _Classifier:
    def __init__(self, ws: Workspace, directory: str) -> None:
        self.findings: dict[tuple[str, str, bool], Finding] = {}
        self.ckpt_commands: set[str] = set()
        self._ws = ws
        config = ws.config
        self._own, self._added = own_rules(config)
        self._places = Places(ws.repo, ws.store, ws.journal, config)
        self._is_visit = not self._places.is_inside(directory)
        self._budget = _MOST_COMMANDS
        self._entered: set[tuple[str, str]] = set()  # scripts and recipes, which may call each other

    def add(self, finding: Finding, within: _Within, *details: str) -> None:
        key = finding.kind, finding.rule, within.is_delegated
        is_later = finding is not UNPARSED and not self.ckpt_commands.isdisjoint(_RESTORING)
        earlier = self.findings.get(key) or finding._replace(is_delegated=within.is_delegated, is_later=is_later)
        details = tuple(dict.fromkeys((*earlier.details, *(each.replace(UNKNOWN, "*") for each in details))))
        self.findings[key] = earlier._replace(details=details[:_MOST_DETAILS])

    def _concerns_us(self, command: Command, within: _Within) -> bool:
        """Of a line that began elsewhere, only what it does after coming in is this workspace's."""
        return not self._is_visit or within.place != _HERE or self._places.is_inside(command.directory)

    def line(self, text: str, outer: Command, within: _Within, arguments: Sequence[str] = ()) -> None:
        home = self._places.home
        variables = {"HOME": home, "TMPDIR": "/tmp", "XDG_CONFIG_HOME": f"{home}/.config"}
        variables |= {str(number): word for number, word in enumerate(arguments)}
        variables |= {"@": " ".join(arguments[1:])} if arguments else {}
        if outer.search_path is not None:
            variables["PATH"] = outer.search_path
        actions, is_parsed, is_cut = syntax.follow(text, outer.directory, variables, outer.stdin)
        for command, is_write in actions:
            if is_write:
                self._touch(command, command.words, within)
            else:
                self.command(within, command)
        if is_cut:
            raise _TooMuchError
        # A recipe that looks wrong is more likely our reading of make's own syntax.
        if not (is_parsed or within.is_script) and self._concerns_us(outer, within):
            self.add(UNPARSED, within)

    def command(self, within: _Within, command: Command) -> None:
        self._budget -= 1
        if self._budget < 0 or within.depth > _MOST_DEPTH:
            raise _TooMuchError
        usage = usage_of(command)
        program, arguments = usage.program, usage.arguments
        if program == "git" and (plain := self._plain_git(command, arguments)):
            return self.command(within.deeper(), plain)
        is_ckpt, is_ours = program == "git-ckpt", self._concerns_us(command, within)
        if is_ckpt and not usage.only_asks:
            names = [operand.text for operand in arguments.operands[:2]]
            self.ckpt_commands.update(names[:1], [" ".join(names)])
            if _RESTORING.intersection(names[:1]):
                self.findings = {key: each._replace(is_later=False) for key, each in self.findings.items()}

        # No rule in any settings may hold our own commands, which are the way past a rule that holds too much.
        own = list(self._own.matching(program, arguments)) if self._own.tables and not is_ckpt else []
        for rule in self._added.matching(program, arguments) if self._added.tables and is_ours and not is_ckpt else ():
            self.add(Finding.of(rule), within)
        if own and any(rule["kind"] == HARMLESS for rule in own):
            return None
        if is_ours and (own or usage.rules) and not usage.only_asks:
            for rule in (*own, *not_replaced(usage.rules, self._own)):
                is_thrown_away = within.place == _THROWAWAY and rule["kind"] in _MACHINE_KINDS
                if not is_thrown_away and conditions.applies(rule, command, arguments, self._places):
                    self.add(Finding.of(rule), within)
        self._touch(command, usage.writes, within)
        self._touch(command, usage.deletes, within, is_deletion=True)
        return self._look_inside(command, usage, within)

    def _plain_git(self, command: Command, arguments: Arguments) -> Command | None:
        """The same command without git's own options or an alias, unless it is that already."""
        if not arguments.operands:
            return None
        name, position, _ = arguments.operands[0]
        rest = command.words[position + 1 :]
        if position > 1:
            for directory in usage_of(command._replace(words=command.words[:position])).arguments.values("-C"):
                command = command._replace(directory=command.path(directory))
            return command._replace(words=["git", name, *rest])
        if name == "ckpt":
            return command._replace(words=["git-ckpt", *rest])
        alias = self._ws.repo.settings.get(f"alias.{name.lower()}", "")
        if alias.startswith("!"):
            return command._replace(words=["sh", "-c", f"{alias[1:]} {shlex.join(rest)}"])
        # git ignores an alias that has a command's name.
        is_alias = alias.split()[:1] not in ([], [name]) and name != "push"
        return command._replace(words=["git", *alias.split(), *rest]) if is_alias else None

    def _touch(self, command: Command, words: Iterable[str], within: _Within, *, is_deletion: bool = False) -> None:
        for word in words:
            path = command.path(word)
            if within.place != _HERE:
                if within.place == _CONTAINER and path != UNKNOWN and not is_scratch(path):
                    self.add(_CONTAINER_WRITE, within, path)
            elif self._places.is_outside(path, follow_last=not is_deletion or word.endswith("/")):
                if self._concerns_us(command, within):
                    home = self._places.home + "/"
                    shown = "~/" + path.removeprefix(home) if path.startswith(home) else path
                    self.add(_OUTSIDE_DELETE if is_deletion else _OUTSIDE_WRITE, within, shown)
            elif is_deletion:
                for watched in self._places.watched(path):
                    self.add(_WATCHED_DELETE, within, watched)

    def _look_inside(self, command: Command, usage: Usage, within: _Within) -> None:
        """Follows the commands that this one runs."""
        program = usage.program
        if program == "find":
            self._find(command, within.deeper())
        elif program in ("make", "gmake") and within.place == _HERE and not usage.only_asks:
            self._script(*scripts.of_make(command, usage.arguments), within.deeper())
        elif program in ("npm", "pnpm", "yarn", "bun") and (script := scripts.of_package(command, usage.arguments)):
            self._script(*script, within.deeper())
        elif usage.wrapping:
            self._wrapped(command, usage.wrapping, within.deeper())

    def _wrapped(self, command: Command, wrapping: Wrapping, within: _Within) -> None:
        inner, lines = wrappers.unwrap(command, wrapping, self._places.root)
        wrapper, words = wrapping.wrapper, inner.words
        is_ours = self._concerns_us(inner, within)
        if "id" in wrapper:
            if is_ours and not wrappers.only_reads(lines or [shlex.join(words)] * bool(words)):
                self.add(Finding.of(wrapper), within)
            return
        if "place" in wrapper:
            if not is_ours:
                return
            within, inner = within._replace(place=wrapper["place"]), inner._replace(directory=UNKNOWN, search_path="/")
        within = within._replace(is_delegated=within.is_delegated or wrapper.get("journals", False))
        if is_ours and wrapper.get("is_shell") and {UNKNOWN + "curl", UNKNOWN + "wget"} & {*lines, *words[:1]}:
            self.add(_DOWNLOADED, within)
        for text in lines:
            self.line(text, inner, within, words[1:] if wrapper.get("line") == "first" else ())
        if words and not lines:
            self.command(within, inner)

    def _find(self, command: Command, within: _Within) -> None:
        words, starts = command.words, find_starts(command.words)
        if "-delete" in words:
            self._touch(command, starts, within, is_deletion=True)
        for at, word in enumerate(words[:-1], 1):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                end = next((end for end in range(at + 1, len(words)) if words[end] in (";", "+")), len(words))
                for start in starts:
                    self.command(within, command._replace(words=[each.replace("{}", start) for each in words[at:end]]))

    def _script(self, command: Command, lines: Iterable[str], within: _Within) -> None:
        within = within._replace(is_script=True)
        for text in lines:
            if (command.directory, text) not in self._entered:
                self._entered.add((command.directory, text))
                self.line(text, command, within)
