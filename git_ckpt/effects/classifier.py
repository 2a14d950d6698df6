"""Names the effects of a command line or an MCP call without running it. This is recognition, not proof.

`syntax` finds the simple commands in a line. Each is matched against the rules, the paths that it writes are
checked with `places`, and the commands that it runs in turn (`sudo`, `xargs`, `make`) are classified likewise.
A command that no rule covers is left to `guesses`.
"""

import re
import shlex
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from git_ckpt.config.loader import Config
from git_ckpt.config.settings import HARMLESS
from git_ckpt.effects import guesses, scripts, syntax, wrappers
from git_ckpt.effects.command import UNKNOWN, Arguments, Command, Environment, Stream, paths_found_by, word_matcher
from git_ckpt.effects.places import Places, is_scratch
from git_ckpt.effects.rulebook import Finding, Table, Usage, Wrapping, built_in, listed, selected, usage_of, user_rules
from git_ckpt.effects.targets import Target
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import DELETES_REPOSITORY, DESTRUCTIVE

_MOST_COMMANDS = 2000
_MOST_DEPTH = 12
_MOST_DETAILS = 3

# Where a command runs. A throwaway container's files and packages go with it.
_HERE, _CONTAINER, _THROWAWAY = "here", "container", "throwaway"
_KINDS_LOST_WITH_A_CONTAINER = ("install", "service", "system")
_INTERPRETERS = {"python", "pypy", "ipython", "node", "deno", "ruby", "irb", "perl", "php", "lua", "pwsh"}
_RESTORING_COMMANDS = {"restore", "undo", "redo", "revert"}

UNPARSED = Finding("unknown", "unparsed", "the line cannot be parsed, so its effects are unknown")
_OUTSIDE_WRITE = Finding("outside", "outside-write", "writes outside the workspace")
_OUTSIDE_DELETE = Finding("outside", "outside-delete", "deletes outside the workspace")
_WATCHED_DELETE = Finding("watched", "watched-delete", "deletes a watched path, which no checkpoint stores")
_REPOSITORY_DELETE = Finding(DESTRUCTIVE, DELETES_REPOSITORY, "deletes the repository, or a part of it")
_CONTAINER_WRITE = Finding("container", "container-write", "changes files in a container")
_DOWNLOADED = Finding("install", "downloaded-script", "runs a downloaded script")
_MCP_CALL = Finding("mcp", "mcp-call", "calls an MCP tool that may change something")


class Classified(NamedTuple):
    findings: list[Finding]
    ckpt_commands: frozenset[str] = frozenset()  # the `git ckpt` commands that it runs
    is_whole: bool = True  # false if the line was too long or too deep to follow to its end
    environments: Sequence[tuple[Finding, Environment]] = ()  # of each command that a rule matches, if asked for
    targets: Sequence[Target] = ()  # the words that name outside paths, less those that `git ckpt run` sees to
    has_unknown_path: bool = False  # it writes or deletes a path that the line alone does not tell
    awaits_commands: bool = False  # it starts a shell or an interpreter that runs whatever is typed into it


def classify(
    repo: Repository,
    config: Config,
    places: Places,
    line: str | Sequence[str],
    directory: str,
    search_path: str | None = None,
    environment: Environment | None = None,
) -> Classified:
    """The effects of a shell line, or of a program and its arguments, that begins in an absolute directory.

    Given the `environment` that it starts in, the result also has the one that each effect would happen in.
    """
    classifier = _Classifier(repo, config, places, directory)
    is_whole = True
    try:
        if isinstance(line, str):
            classifier.line(line, Command([], directory, None, search_path, environment), _Context())
        elif line:
            classifier.command(Command(list(line), directory, None, search_path, environment), _Context())
    except (RecursionError, _TooMuchError, OSError, ValueError, re.error):  # the last three: a word that is no path
        classifier.add(UNPARSED, _Context())
        is_whole = False
    return Classified(
        list(classifier.findings.values()),
        frozenset(classifier.ckpt_commands),
        is_whole,
        classifier.environments,
        classifier.targets,
        classifier.has_unknown_path,
        classifier.awaits_commands,
    )


def classify_tool(config: Config, name: str) -> list[Finding]:
    """The effects of an MCP tool, `SERVER/TOOL` or `mcp__SERVER__TOOL`. Only one that is known to read has none."""
    name = name.removeprefix("mcp__").replace("__", "/", 1)
    if "/" not in name:
        name = f"/{name}"
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()

    def matching(tables: Iterable[Table]) -> list[Table]:
        globs = ((glob.lower().replace("-", "_"), table) for table in tables for glob in listed(table, "tools"))
        return [table for glob, table in globs if word_matcher(glob)(snake_case)]

    rules = user_rules(config)
    tables = matching(rules.trusted.tables) or matching(rules.not_replaced(built_in().rules.tables))[:1]
    findings = [Finding.of(table) for table in tables] or [_MCP_CALL]
    if any(finding.kind == HARMLESS for finding in findings):
        findings = []
    findings += [Finding.of(table) for table in matching(rules.untrusted.tables)]
    return list(dict.fromkeys(findings))


def _awaits_commands(command: Command, usage: Usage) -> bool:
    is_shell = bool(usage.wrapping and usage.wrapping.wrapper.get("reads_input"))
    if not (is_shell or usage.program in _INTERPRETERS):
        return False
    if command.stdin:
        return command.stdin == Stream()  # what a bare `cat` passes on
    options = {option.name for option in usage.arguments.options}
    has_program = any(each.text != "-" for each in usage.arguments.operands) or options & {"-c", "-e", "-m", "-p"}
    only_asks = usage.only_asks or options & {"-V", "-v", "--version"}
    return bool(options & {"-i", "-s" if is_shell else "--interactive"}) or not (has_program or only_asks)


class _Context(NamedTuple):
    """How a command was reached."""

    place: str = _HERE
    depth: int = 0  # of wrappers and scripts
    is_delegated: bool = False  # through `git ckpt run`
    is_privileged: bool = False  # through `sudo` or the like
    is_script: bool = False  # from package.json or a Makefile

    def deeper(self) -> "_Context":
        return self._replace(depth=self.depth + 1)


class _TooMuchError(Exception):
    """The line is past one of the limits that keep a hook quick."""


class _Classifier:
    """Gathers the findings of one line."""

    def __init__(self, repo: Repository, config: Config, places: Places, directory: str) -> None:
        self.findings: dict[tuple[str, str, bool], Finding] = {}
        self.ckpt_commands: set[str] = set()
        self.environments: list[tuple[Finding, Environment]] = []
        self.targets: list[Target] = []
        self.has_unknown_path = False
        self.awaits_commands = False
        self._repo = repo
        self._user_rules = user_rules(config)
        self._places = places
        self._began_elsewhere = not places.is_inside(directory)
        self._commands_left = _MOST_COMMANDS
        self._scripts_seen: set[Hashable] = set()  # they may call each other

    def add(self, finding: Finding, context: _Context, *details: str) -> None:
        """Each rule gives one finding, with the details of its first few matches."""
        key = finding.kind, finding.rule, context.is_delegated
        if key not in self.findings:
            is_later = finding is not UNPARSED and not self.ckpt_commands.isdisjoint(_RESTORING_COMMANDS)
            self.findings[key] = finding._replace(is_delegated=context.is_delegated, is_later=is_later)
        known = self.findings[key]
        distinct = dict.fromkeys([*known.details, *(each.replace(UNKNOWN, "*") for each in details)])
        self.findings[key] = known._replace(details=tuple(distinct)[:_MOST_DETAILS])

    def _add_rule(self, rule: Table, command: Command, context: _Context) -> None:
        self.add(Finding.of(rule), context)
        if command.environment is not None:
            self.environments.append((Finding.of(rule), command.environment))

    def _concerns_us(self, command: Command, context: _Context) -> bool:
        """A line that began elsewhere concerns this workspace only once it has changed into it."""
        return not self._began_elsewhere or context.place != _HERE or self._places.is_inside(command.directory)

    def line(self, text: str, outer: Command, context: _Context, arguments: Sequence[str] = ()) -> None:
        """Classifies a shell line that `outer` runs. `arguments` are its `$0`, `$1` and so on."""
        home = self._places.home
        variables = {"HOME": home, "TMPDIR": "/tmp", "XDG_CONFIG_HOME": f"{home}/.config"}
        if arguments:
            variables |= {str(number): word for number, word in enumerate(arguments)}
            variables["@"] = " ".join(arguments[1:])
        if outer.search_path is not None:
            variables["PATH"] = outer.search_path
        followed = syntax.follow(text, outer.directory, variables, outer.stdin, outer.environment)
        for command, is_redirection in followed.actions:
            if is_redirection:
                self._check_paths(command, command.words, context, is_redirection=True)
            else:
                self.command(command, context)
        if followed.is_cut:
            raise _TooMuchError
        # If a recipe cannot be parsed, we have more likely misread make's own syntax.
        if not followed.is_parsed and not context.is_script and self._concerns_us(outer, context):
            self.add(UNPARSED, context)

    def command(self, command: Command, context: _Context) -> None:
        self._commands_left -= 1
        if self._commands_left < 0 or context.depth > _MOST_DEPTH:
            raise _TooMuchError
        usage = usage_of(command)
        if usage.program == "git" and (plain := self._plain_git(command, usage.arguments)):
            self.command(plain, context.deeper())
            return

        concerns_us = self._concerns_us(command, context)
        trusted_rules: list[Table] = []
        if usage.program == "git-ckpt":  # no user's rule holds these, since they are the way to mend such a rule
            self._note_ckpt_command(usage, command.words)
        else:
            trusted_rules += self._user_rules.trusted.matching(usage.program, usage.arguments)
            if concerns_us:
                for rule in self._user_rules.untrusted.matching(usage.program, usage.arguments):
                    self._add_rule(rule, command, context)
        if any(rule["kind"] == HARMLESS for rule in trusted_rules):
            return

        if concerns_us and not usage.only_asks:
            built_in_rules = usage.rules if trusted_rules else usage.rules or self._guess(command, usage, context)
            for rule in (*trusted_rules, *self._user_rules.not_replaced(built_in_rules)):
                if self._applies(rule, command, usage.arguments, context):
                    self._add_rule(rule, command, context)
        self.awaits_commands |= _awaits_commands(command, usage)
        self._check_paths(command, usage.writes, context)
        self._check_paths(command, usage.deletes, context, is_deletion=True)
        if context.place == _HERE and usage.program != "git":  # `git clean .` spares it
            self._check_repository(command, usage, context)
        self._follow_inner_commands(command, usage, context)

    def _check_repository(self, command: Command, usage: Usage, context: _Context) -> None:
        """Adds a finding if a command deletes the repository, or moves its `.git` away."""
        moved = [each.text for each in usage.arguments.operands[:-1]] if usage.program == "mv" else []
        for word in (*usage.deletes, *(word for word in moved if word.rstrip("/").endswith(".git"))):
            if self._places.takes_repository(path := command.path(word)):
                self.add(_REPOSITORY_DELETE, context, self._places.shown(path))

    def _guess(self, command: Command, usage: Usage, context: _Context) -> list[Table]:
        """The guess for a command that no rule matches. There is none if a user's rule makes an exception for it."""
        if not usage.needs_guess or self._user_rules.trusted.excepts(usage.program, usage.arguments):
            return []
        guessed = guesses.guess(command, usage.arguments, self._places, is_privileged=context.is_privileged)
        return [guessed] if guessed else []

    def _note_ckpt_command(self, usage: Usage, words: Sequence[str]) -> None:
        if usage.only_asks:
            return
        names = [operand.text for operand in usage.arguments.operands[:2]]
        self.ckpt_commands.update(names[:1], [" ".join(names)])  # both `task` and `task accept`
        if names[:1] == ["recover"] and any(word.partition("=")[0] == "--forget" for word in words):
            self.ckpt_commands.add("recover --forget")
        if _RESTORING_COMMANDS.intersection(names[:1]):
            self.findings = {key: each._replace(is_later=False) for key, each in self.findings.items()}

    def _plain_git(self, command: Command, arguments: Arguments) -> Command | None:
        """The same command without git's own options or an alias. None if it has neither."""
        if not arguments.operands:
            return None
        name, position, _ = arguments.operands[0]
        rest = command.words[position + 1 :]
        if position > 1:
            gits_own = usage_of(command._replace(words=command.words[:position])).arguments
            for directory in gits_own.values("-C"):
                command = command._replace(directory=command.path(directory))
            return command._replace(words=["git", name, *rest])
        if name == "ckpt":
            return command._replace(words=["git-ckpt", *rest])
        alias = self._repo.settings.get(f"alias.{name.lower()}", "")
        if alias.startswith("!"):
            return command._replace(words=["sh", "-c", f"{alias[1:]} {shlex.join(rest)}"])
        expansion = alias.split()
        if not expansion or name in (expansion[0], "push"):  # git ignores an alias that has a command's name
            return None
        return command._replace(words=["git", *expansion, *rest])

    def _applies(self, rule: Table, command: Command, arguments: Arguments, context: _Context) -> bool:
        """Checks the conditions that a rule has beyond its patterns."""
        if context.place == _THROWAWAY and rule["kind"] in _KINDS_LOST_WITH_A_CONTAINER:
            return False
        if rule.get("unless_virtualenv") and self._places.has_own_program(command):
            return False
        if "outside" in rule:
            paths = map(command.path, selected([rule["outside"]], arguments))
            if not any(self._places.is_outside(path, follow_last=True) for path in paths):
                return False
        if "query" in rule:
            from git_ckpt.effects.queries import may_write

            return may_write(rule["query"], command, arguments)
        return True

    def _check_paths(
        self,
        command: Command,
        words: Iterable[str],
        context: _Context,
        *,
        is_deletion: bool = False,
        is_redirection: bool = False,
    ) -> None:
        """Adds a finding for each written or deleted path that no checkpoint could bring back."""
        for word in words:
            path = command.path(word)
            self.has_unknown_path |= UNKNOWN in path
            if context.place != _HERE:
                if context.place == _CONTAINER and path != UNKNOWN and not is_scratch(path):
                    self.add(_CONTAINER_WRITE, context, path)
            elif self._places.is_outside(path, follow_last=not is_deletion or word.endswith("/")):
                if self._concerns_us(command, context):
                    self.add(_OUTSIDE_DELETE if is_deletion else _OUTSIDE_WRITE, context, self._places.shown(path))
                    if not context.is_delegated:
                        self.targets.append(Target(command, word, is_deletion, is_redirection))
            elif is_deletion:
                for watched in self._places.watched(path):
                    self.add(_WATCHED_DELETE, context, watched)

    def _follow_inner_commands(self, command: Command, usage: Usage, context: _Context) -> None:
        program = usage.program
        if program == "find":
            self._follow_find(command, context.deeper())
        elif program in ("make", "gmake") and context.place == _HERE and not usage.only_asks:
            self._follow_script(scripts.of_make(command, usage.arguments), context.deeper())
        elif program in ("npm", "pnpm", "yarn", "bun") and (script := scripts.of_package(command, usage.arguments)):
            self._follow_script(script, context.deeper())
        elif usage.wrapping:
            self._follow_wrapper(command, usage.wrapping, context.deeper())

    def _follow_wrapper(self, command: Command, wrapping: Wrapping, context: _Context) -> None:
        wrapper = wrapping.wrapper
        inner, lines = wrappers.unwrap(command, wrapping, self._places.root)
        concerns_us = self._concerns_us(inner, context)
        if "id" in wrapper:  # it runs on another machine
            if inner.words and not lines:
                lines = [shlex.join(inner.words)]
            if concerns_us and not wrappers.only_reads(lines):
                self.add(Finding.of(wrapper), context)
            return
        if "place" in wrapper:
            if not concerns_us:
                return
            context = context._replace(place=wrapper["place"])
            inner = inner._replace(directory=UNKNOWN, search_path="/")
        if wrapper.get("privileged") and context.place != _THROWAWAY:
            context = context._replace(is_privileged=True)
        if wrapper.get("journals"):
            context = context._replace(is_delegated=True)
        if concerns_us and wrapper.get("is_shell") and syntax.DOWNLOADS.intersection([*lines, *inner.words[:1]]):
            self.add(_DOWNLOADED, context)
        for text in lines:
            self.line(text, inner, context, inner.words[1:] if wrapper.get("line") == "first" else ())
        if inner.words and not lines:
            self.command(inner, context)

    def _follow_find(self, command: Command, context: _Context) -> None:
        words = command.words
        found = paths_found_by(words)
        if "-delete" in words:
            self._check_paths(command, found, context, is_deletion=True)
        for start, action in enumerate(words[:-1], 1):
            if action in ("-exec", "-execdir", "-ok", "-okdir"):
                end = next((at for at in range(start + 1, len(words)) if words[at] in (";", "+")), len(words))
                for path in found:
                    inner = [word.replace("{}", path) for word in words[start:end]]
                    self.command(command._replace(words=inner), context)

    def _follow_script(self, script: scripts.Script, context: _Context) -> None:
        for text in script.lines:
            key = script.runner.directory, text, frozenset((script.runner.environment or {}).items())
            if key not in self._scripts_seen:
                self._scripts_seen.add(key)
                self.line(text, script.runner, context._replace(is_script=True))
