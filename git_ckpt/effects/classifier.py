"""Names the effects of a command line without running it. This is recognition, not proof."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from git_ckpt.config import Config
from git_ckpt.effects.command import UNKNOWN, Command, Stream, find_starts
from git_ckpt.effects.patterns import Arguments, matches_word, pattern
from git_ckpt.effects.places import Places, is_scratch
from git_ckpt.effects.rulebook import Index, Table, built_in, is_excepted, listed
from git_ckpt.settings import HARMLESS
from git_ckpt.workspace import Workspace

_MOST_COMMANDS = 2000
_MOST_DEPTH = 12
_MOST_DETAILS = 3

# Where a command runs. A throwaway container's files and packages go with it.
_HERE, _CONTAINER, _THROWAWAY = "here", "container", "throwaway"
_RESTORING = {"restore", "undo", "redo", "revert"}
_MACHINE_KINDS = ("install", "service", "system")


class Finding(NamedTuple):
    kind: str
    rule: str
    reason: str
    details: tuple[str, ...] = ()  # paths from the line, so perhaps secret
    is_delegated: bool = False  # it happens under `git ckpt run`, which journals it
    is_later: bool = False  # it comes only after every restore on the line


class Classified(NamedTuple):
    findings: list[Finding]
    ckpt_commands: frozenset[str] = frozenset()  # the `git ckpt` commands that it runs


UNPARSED = Finding("unknown", "unparsed", "the line cannot be parsed, so its effects are unknown")
_OUTSIDE_WRITE = Finding("outside", "outside-write", "writes outside the workspace")
_OUTSIDE_DELETE = Finding("outside", "outside-delete", "deletes outside the workspace")
_WATCHED_DELETE = Finding("watched", "watched-delete", "deletes a watched path, which no checkpoint stores")
_CONTAINER_WRITE = Finding("container", "container-write", "changes files in a container")
_DOWNLOADED = Finding("install", "downloaded-script", "runs a downloaded script")
_MCP_CALL = Finding("mcp", "mcp-call", "calls an MCP tool that may change something")


class _Within(NamedTuple):
    """What a command was reached through."""

    place: str = _HERE
    depth: int = 0
    is_delegated: bool = False
    is_script: bool = False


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


def classify_tool(ws: Workspace, name: str) -> list[Finding]:
    """The effects of an MCP tool, `SERVER/TOOL` or `mcp__SERVER__TOOL`. Only one that is known to read has none."""
    name = name.removeprefix("mcp__").replace("__", "/", 1)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name if "/" in name else f"/{name}").lower()

    def matching(tables: Iterable[Table]) -> list[Table]:
        globs = ((each.lower().replace("-", "_"), table) for table in tables for each in listed(table, "tools"))
        return [table for glob, table in globs if matches_word(glob, name)]

    own, added = _own_rules(ws.config)
    tables = matching(own.tables) or matching(_not_replaced(built_in().rules.tables, own))[:1]
    findings = [_finding(table) for table in tables] or [_MCP_CALL]
    if any(finding.kind == HARMLESS for finding in findings):
        findings = []
    return list(dict.fromkeys(findings + [_finding(table) for table in matching(added.tables)]))


@lru_cache(1)
def _own_rules(config: Config) -> tuple[Index, Index]:
    return Index(config["rule"]), Index(config.added_rules)


def _not_replaced(tables: Iterable[Table], own: Index) -> Iterator[Table]:
    return (table for table in tables if all(table["id"] != each["id"] for each in own.tables))


def _finding(rule: Table) -> Finding:
    return Finding(rule["kind"], rule["id"], rule.get("reason") or f"matches the rule '{rule['id']}'")


def _only_asks(arguments: Arguments) -> bool:
    """A dry run or a call for help, as most programs spell them."""
    if arguments.words[1:2] == ["help"] or (arguments.words[-1] == "-h" and len(arguments.options) == 1):
        return True
    return pattern("--help|--dry-run|--dryrun|--dry_run|-help").match(arguments) is not None


def _selected(selectors: Sequence[str], arguments: Arguments) -> Iterator[str]:
    """The words that a writer's `writes` or `deletes` picks out: see rules/files.toml."""
    operands = [operand.text for operand in arguments.operands if operand.text]  # BSD's `sed -i ''`
    for selector in selectors:
        if selector[0] == "-":
            yield from arguments.values(selector)
        elif selector[-1] == "=":
            yield from (each.removeprefix(selector) for each in operands if each.startswith(selector))
        elif selector[0].isdigit():
            first = int(selector.rstrip("."))
            yield from operands[first - 1 : None if selector.endswith("..") else first]
        else:
            yield from operands[1:][-1:] if selector == "last" else [selector]


class _Classifier:
    def __init__(self, ws: Workspace, directory: str) -> None:
        self.findings: dict[tuple[str, str, bool], Finding] = {}
        self.ckpt_commands: set[str] = set()
        self._ws = ws
        self._book = built_in()
        config = ws.config
        self._own, self._added = _own_rules(config)
        self._places = Places(ws, config)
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
        from git_ckpt.effects.syntax import Shell

        home = self._places.home
        variables = {"HOME": home, "TMPDIR": "/tmp", "XDG_CONFIG_HOME": f"{home}/.config"}
        variables |= {str(number): word for number, word in enumerate(arguments)}
        variables |= {"@": " ".join(arguments[1:])} if arguments else {}
        if outer.search_path is not None:
            variables["PATH"] = outer.search_path

        def write(target: Command) -> None:
            self._touch(target, target.words, within)

        is_parsed = Shell(partial(self.command, within), write, outer.directory, variables).follow(text, outer.stdin)
        # A recipe that looks wrong is more likely our reading of make's own syntax.
        if not (is_parsed or within.is_script) and self._concerns_us(outer, within):
            self.add(UNPARSED, within)

    def command(self, within: _Within, command: Command) -> None:
        self._budget -= 1
        if self._budget < 0 or within.depth > _MOST_DEPTH:
            raise _TooMuchError
        program, arguments = command.program, self._book.arguments(command)
        inner = within._replace(depth=within.depth + 1)
        if program == "git" and (plain := self._plain_git(command, arguments)):
            return self.command(inner, plain)
        is_ckpt, is_ours = program == "git-ckpt", self._concerns_us(command, within)
        if is_ckpt and not _only_asks(arguments):
            names = [operand.text for operand in arguments.operands[:2]]
            self.ckpt_commands.update(names[:1], [" ".join(names)])
            if _RESTORING.intersection(names[:1]):
                self.findings = {key: each._replace(is_later=False) for key, each in self.findings.items()}

        # No rule in any settings may hold our own commands, which are the way past a rule that holds too much.
        own = [] if is_ckpt else list(self._own.matching(program, arguments))
        for rule in self._added.matching(program, arguments) if is_ours and not is_ckpt else ():
            self.add(_finding(rule), within)
        if any(rule["kind"] == HARMLESS for rule in own):
            return None
        if not _only_asks(arguments):
            rules = _not_replaced(self._book.rules.matching(program, arguments), self._own)
            for rule in (*own, *rules) if is_ours else ():
                if self._applies(rule, command, arguments, within):
                    self.add(_finding(rule), within)
            for writer in self._book.writers.matching(program, arguments):
                self._touch(command, _selected(listed(writer, "writes"), arguments), within)
                self._touch(command, _selected(listed(writer, "deletes"), arguments), within, is_deletion=True)
        return self._look_inside(command, arguments, inner)

    def _plain_git(self, command: Command, arguments: Arguments) -> Command | None:
        """The same command without git's own options or an alias, unless it is that already."""
        if not arguments.operands:
            return None
        name, position, _ = arguments.operands[0]
        rest = command.words[position + 1 :]
        if position > 1:
            for directory in self._book.arguments(command._replace(words=command.words[:position])).values("-C"):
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

    def _applies(self, rule: Table, command: Command, arguments: Arguments, within: _Within) -> bool:
        """The conditions that built-in rules have beyond their patterns."""
        if within.place == _THROWAWAY and rule["kind"] in _MACHINE_KINDS:
            return False
        if rule.get("unless_virtualenv") and self._is_in_virtualenv(command):
            return False
        if rule.get("is_guess") and not self._is_strange(command, arguments):
            return False
        if "outside" in rule:
            paths = map(command.path, _selected([rule["outside"]], arguments))
            if not any(self._places.is_outside(path, follow_last=True) for path in paths):
                return False
        if "query" in rule:
            from git_ckpt.effects.queries import may_write

            return may_write(rule["query"], command, arguments)
        return True

    def _is_strange(self, command: Command, arguments: Arguments) -> bool:
        """Whether nothing is known of a program, and its operands are no files: only then may its words be a hint."""
        paths = (command.path(operand.text) for operand in arguments.operands[:2])
        return not (
            self._book.knows(command.program) or any(UNKNOWN not in path and os.path.lexists(path) for path in paths)
        )

    def _is_in_virtualenv(self, command: Command) -> bool:
        """Whether the program is the workspace's own. With PATH unknown, a `.venv` there is taken to be in use."""
        name, search_path = command.words[0], command.search_path
        if "/" in name:
            return not self._places.is_outside(command.path(name), follow_last=False)
        if search_path is None:
            return any(os.path.exists(f"{self._places.root}/{each}/pyvenv.cfg") for each in (".venv", "venv"))
        for directory in map(command.path, search_path.split(":")):
            if os.path.isfile(f"{directory}/{name}") or ":" not in search_path:
                return not self._places.is_outside(directory, follow_last=True)
        return False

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

    def _look_inside(self, command: Command, arguments: Arguments, within: _Within) -> None:
        """Follows the commands that this one runs."""
        program = command.program
        if program == "find":
            self._find(command, within)
        elif program in ("make", "gmake") and within.place == _HERE:
            self._make(command, arguments, within)
        elif not (program in ("npm", "pnpm", "yarn", "bun") and self._package_script(command, arguments, within)):
            for text, wrapper in self._book.wrappers.candidates(program):
                if (count := pattern(text).match(arguments)) is None:
                    continue
                start = next((operand.position for operand in arguments.operands[count:]), len(command.words))
                # Later options are the inner command's.
                own = self._book.arguments(command._replace(words=command.words[:start]))
                if pattern(text).match(own) is not None and not is_excepted(wrapper, own):
                    return self._unwrap(wrapper, command._replace(words=command.words[start:]), own, within)
        return None

    def _unwrap(self, wrapper: Table, inner: Command, own: Arguments, within: _Within) -> None:
        """See rules/wrappers.toml for what a wrapper's keys mean."""
        words = inner.words
        while words and (words[0] == "-" or re.match(r"\w+=", words[0])):
            words = words[1:]
        for directory in own.values(wrapper.get("chdir", "-")):
            inner = inner._replace(directory=inner.path(directory))
        if wrapper.get("appends_input") and words:
            items = (inner.stdin.text if inner.stdin else UNKNOWN).split()[:_MOST_DETAILS] or [UNKNOWN]
            marks = [*own.values("-I|--replace"), "{}"]
            marked = [word.replace(marks[0], items[0]) for word in words]
            words, inner = (marked if marked != words else words + items), inner._replace(stdin=None)
        inner = inner._replace(words=words, search_path=_search_path(wrapper, inner, own, self._places.root))

        lines = own.values(wrapper.get("line_option", "-"))
        if wrapper.get("line") == "all" and words:
            lines.append(" ".join(words))
        elif wrapper.get("line") == "each":
            lines += words
        elif wrapper.get("line") == "first":
            lines += words[:1]
        elif wrapper.get("reads_input") and not words and inner.stdin:
            lines.append(UNKNOWN + inner.stdin.program if inner.stdin.text == UNKNOWN else inner.stdin.text)
            inner = inner._replace(stdin=Stream())

        is_ours = self._concerns_us(inner, within)
        if "id" in wrapper:
            if is_ours and not self._only_reads(lines or [shlex.join(words)] * bool(words)):
                self.add(_finding(wrapper), within)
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

    def _only_reads(self, lines: Sequence[str]) -> bool:
        """Whether all that another machine is told to run is known to change nothing."""
        from git_ckpt.effects.queries import may_write
        from git_ckpt.effects.syntax import Shell

        verdicts = []

        def run(command: Command) -> None:
            if command.words[0] == "sudo" and command.words[1:]:
                return run(command._replace(words=command.words[1:]))
            arguments = self._book.arguments(command)
            queries = [
                rule["query"] for rule in self._book.rules.matching(command.program, arguments) if "query" in rule
            ]
            is_reader = any(self._book.readers.matching(command.program, arguments))
            return verdicts.append(not may_write(queries[0], command, arguments) if queries else is_reader)

        shell = Shell(run, lambda target: verdicts.append(target.words == ["/dev/null"]), UNKNOWN, {})
        return bool(lines) and all(map(shell.follow, lines)) and all(verdicts)

    def _find(self, command: Command, within: _Within) -> None:
        words, starts = command.words, find_starts(command.words)
        if "-delete" in words:
            self._touch(command, starts, within, is_deletion=True)
        for at, word in enumerate(words[:-1], 1):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                end = next((end for end in range(at + 1, len(words)) if words[end] in (";", "+")), len(words))
                for start in starts:
                    self.command(within, command._replace(words=[each.replace("{}", start) for each in words[at:end]]))

    def _script_lines(self, lines: Iterable[str], command: Command, within: _Within) -> None:
        for text in lines:
            if (command.directory, text) not in self._entered:
                self._entered.add((command.directory, text))
                self.line(text, command, within._replace(is_script=True))

    def _make(self, command: Command, arguments: Arguments, within: _Within) -> None:
        from git_ckpt.effects.scripts import makefile

        if pattern("-n|-q|-t|--just-print|--recon|--question").match(arguments) is not None or _only_asks(arguments):
            return
        for directory in arguments.values("-C|--directory"):
            command = command._replace(directory=command.path(directory))
        if found := makefile(command.directory, arguments.values("-f|--file|--makefile")):
            parts = [operand.text.partition("=") for operand in arguments.operands if not operand.text.isdigit()]
            goals = [name for name, equals, _ in parts if not equals]
            overrides = {name: value for name, equals, value in parts if equals}
            self._script_lines(found.lines(goals, overrides), command, within)

    def _package_script(self, command: Command, arguments: Arguments, within: _Within) -> bool:
        """Returns whether the command names a script."""
        from git_ckpt.effects.scripts import package_scripts

        operands, program = arguments.operands, command.program
        is_explicit = bool(operands) and operands[0].text in ("run", "run-script")
        name, position, _ = operands[is_explicit] if operands[is_explicit:] else ("", 0, False)
        rest = [word for word in command.words[position + 1 :] if word != "--"]
        names = [f"pre{name}", name, f"post{name}"]
        if not is_explicit and name in ("install", "i", "ci", "") and len(operands) <= 1:
            is_wanted = (name or program == "yarn") and "--ignore-scripts" not in command.words
            name, names, rest = "", ["preinstall", "install", "postinstall", "prepare"] if is_wanted else [], []
        elif not is_explicit and program == "npm" and name not in ("test", "start", "stop", "restart"):
            return False
        for directory in arguments.values("--prefix|--cwd|--dir|-C"):
            command = command._replace(directory=command.path(directory))
        directory, scripts = package_scripts(command.directory)
        if name and name not in scripts:
            return False
        lines = (f"{scripts[each]} {shlex.join(rest) * (each == name)}" for each in names if each in scripts)
        self._script_lines(lines, command._replace(directory=directory), within)
        return True


def _search_path(wrapper: Table, inner: Command, own: Arguments, root: str) -> str | None:
    """Where the inner command's programs come from, which decides where `pip` installs."""
    if own.words[0].rpartition("/")[2].startswith(("python", "pypy")):  # `python -m pip` is that Python's pip
        return os.path.dirname(own.words[0]) or inner.search_path
    return {"project": root, "system": "/"}.get(wrapper.get("programs", ""), inner.search_path)
