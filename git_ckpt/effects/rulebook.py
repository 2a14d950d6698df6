"""The rules under `rules/` and the user's own: their patterns, and what they say about one command's words.

docs/reference/effects.md defines the patterns. Nothing here looks at the workspace, so results can be cached.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import tomli

from git_ckpt.config.loader import Config
from git_ckpt.effects.command import Arguments, Command, Operand, is_glob, word_matcher

Table = Mapping[str, Any]  # one `[[rule]]`, `[[wrapper]]` and so on

_DIRECTORY = os.path.join(os.path.dirname(__file__), "rules")
_LONGEST_CACHED = 4096  # characters of a command
_ASKING_OPTIONS = (
    "--help|-help|--dry-run|-dry-run|--dryrun|--dry_run|--dry|--noop|--no-act|--what-if|--pretend|--simulate"
)


class Finding(NamedTuple):
    """An effect that a line would have."""

    kind: str
    rule: str
    reason: str
    details: tuple[str, ...] = ()  # paths from the line, so perhaps secret
    is_delegated: bool = False  # it happens under `git ckpt run`, which journals it
    is_later: bool = False  # the line has a restore, and this comes after the last one

    @classmethod
    def of(cls, rule: Table) -> "Finding":
        return cls(rule["kind"], rule["id"], rule.get("reason") or f"matches the rule '{rule['id']}'")


def listed(table: Table, key: str) -> list[str]:
    """The value of a key that takes a string or a list."""
    value = table.get(key, [])
    return [value] if isinstance(value, str) else value


class Pattern:
    """What follows the program in a rule's `match`, or one of its `unless`."""

    def __init__(self, text: str) -> None:
        tokens = text.split()
        self._options = [token for token in tokens if token.startswith(("-", "!-"))]
        self._operands = [token.lower() for token in tokens if token not in self._options]
        self._needed = [word_matcher(token) for token in self._operands if token not in ("...", "$", "*")]

    def matches(self, arguments: Arguments) -> bool:
        return self.operands_matched(arguments) is not None

    def operands_matched(self, arguments: Arguments) -> int | None:
        """The number of operands up to the last that the pattern names. None if it does not match."""
        for matches in self._needed:  # a quick test that ignores order, and rules most patterns out
            if not any(map(matches, arguments.lowered)):
                return None
        for token in self._options:
            if not _has_option(arguments, token):
                return None
        operands = arguments.operands
        # An operand may be an option's value, so the tokens so far can have used up different numbers of them.
        reached = [0]
        for token in self._operands:
            if token == "...":
                reached = list(range(reached[0], len(operands) + 1))
                continue
            candidates = _skipping_values(operands, reached)
            if token == "$":
                reached = [at for at in candidates if at == len(operands)]
            else:
                matches = word_matcher(token)
                reached = [at + 1 for at in candidates if at < len(operands) and matches(arguments.lowered[at])]
            if not reached:
                return None
        return reached[0]


pattern = cache(Pattern)


def _skipping_values(operands: Sequence[Operand], positions: Sequence[int]) -> Iterator[int]:
    """Each position, and those reached from it by skipping what may be an option's value: `tool -x value push`."""
    last = -1
    for at in positions:
        while at > last:
            yield at
            last = at
            if at < len(operands) and operands[at].may_be_value:
                at += 1


def _has_option(arguments: Arguments, token: str) -> bool:
    """Tests a token like `-f|--force`, `-X=post|put` or `!-n`."""
    names, equals, values = token.removeprefix("!").partition("=")
    if equals:
        is_wanted = word_matcher(values.lower())
        found = any(is_wanted(value.lower()) for value in arguments.values(names))
    else:
        is_named = word_matcher(names)
        found = any(option.is_on and is_named(option.name) for option in arguments.options)
    return not found if token.startswith("!") else found


class Index:
    """Finds tables by program. Each has `match`, and perhaps `unless`."""

    def __init__(self, tables: Iterable[Table]) -> None:
        self.tables = list(tables)
        self._by_name: dict[str, list[tuple[str, Table]]] = defaultdict(list)
        self._by_glob: list[tuple[str, str, Table]] = []
        self.candidates = lru_cache(1024)(self._find_candidates)
        for table in self.tables:
            for text in listed(table, "match"):
                programs, *rest = text.split(None, 1)
                if "/" in programs:  # a command is known by its name, wherever it lies
                    programs = "|".join(map(os.path.basename, programs.split("|")))
                if is_glob(programs):
                    self._by_glob.append((programs, "".join(rest), table))
                else:
                    for program in programs.split("|"):
                        self._by_name[program].append(("".join(rest), table))

    def names(self, program: str) -> bool:
        return program in self._by_name

    def excepts(self, program: str, arguments: Arguments) -> bool:
        """Whether the arguments match an `unless` of a table that names the program."""
        return any(_is_excepted(table, arguments) for _, table in self._by_name.get(program, ()))

    def _find_candidates(self, program: str) -> list[tuple[str, Table]]:
        """The patterns for a program's arguments, each with its table."""
        globbed = [(text, table) for programs, text, table in self._by_glob if word_matcher(programs)(program)]
        return self._by_name.get(program, []) + globbed

    def matching(self, program: str, arguments: Arguments) -> Iterator[Table]:
        last = None
        for text, table in self.candidates(program):
            if table is not last and pattern(text).matches(arguments):
                last = table
                if not _is_excepted(table, arguments):
                    yield table


def _is_excepted(table: Table, arguments: Arguments) -> bool:
    return any(pattern(text).matches(arguments) for text in listed(table, "unless"))


class Rulebook:
    """The built-in tables. Each file under `rules/` begins by saying what its tables mean."""

    def __init__(self) -> None:
        sections: dict[str, list[Table]] = defaultdict(list)
        for name in sorted(os.listdir(_DIRECTORY)):
            if name.endswith(".toml"):
                with open(os.path.join(_DIRECTORY, name), "rb") as file:
                    for section, tables in tomli.load(file).items():
                        sections[section] += tables
        self.rules = Index(sections["rule"])
        self.wrappers = Index(sections["wrapper"])
        self.writers = Index(sections["writer"])
        self.readers = Index(sections["reader"])
        self.guesses = sections["guess"]
        self.words = {name: frozenset(text.split()) for table in sections["words"] for name, text in table.items()}
        self._ordinary = {name for table in sections["ordinary"] for text in table.values() for name in text.split()}
        self._harmless = Index(sections["harmless"])
        self._takes = {
            program: frozenset(options.split())
            for table in sections["takes"]
            for programs, options in table.items()
            for program in programs.split("|")
        }

    def rules_out_a_guess(self, program: str, arguments: Arguments) -> bool:
        """Whether the tables know the program to be ordinary, or this use of it to be harmless."""
        if program in self._ordinary or self.rules.excepts(program, arguments):
            return True
        if any(self._harmless.matching(program, arguments)):
            return True
        if self.rules.names(program):  # the rules may lack one of its subcommands
            return any(self.readers.matching(program, arguments)) or any(self.writers.matching(program, arguments))
        return self.readers.names(program) or self.writers.names(program)

    def arguments(self, command: Command) -> Arguments:
        return Arguments(command.words, self._takes.get(command.program, ()))


built_in = cache(Rulebook)


class UserRules(NamedTuple):
    trusted: Index
    untrusted: Index  # these can only add findings

    def not_replaced(self, built_in_rules: Iterable[Table]) -> list[Table]:
        """A trusted rule replaces the built-in one that has its id."""
        replaced = {table["id"] for table in self.trusted.tables}
        return [table for table in built_in_rules if table["id"] not in replaced]


@lru_cache(1)
def user_rules(config: Config) -> UserRules:
    return UserRules(Index(config["rule"]), Index(config.added_rules))


class Wrapping(NamedTuple):
    """How one command runs another."""

    wrapper: Table
    own: Arguments  # the words that come before the inner command


class Usage(NamedTuple):
    """What the built-in tables say about one command."""

    program: str
    arguments: Arguments
    wrapping: Wrapping | None
    only_asks: bool = False  # a dry run or a call for help, which has no rules, writes or deletes
    rules: Sequence[Table] = ()
    writes: Sequence[str] = ()
    deletes: Sequence[str] = ()
    needs_guess: bool = False  # the tables have nothing to say about it


def usage_of(command: Command) -> Usage:
    words = tuple(command.words)
    return _cached_usage(words) if sum(map(len, words)) <= _LONGEST_CACHED else _usage(words)


def _usage(words: tuple[str, ...]) -> Usage:
    book = built_in()
    command = Command(list(words), "")
    program = command.program
    arguments = book.arguments(command)
    wrapping = _wrapping(command, arguments)
    if _only_asks(arguments):
        return Usage(program, arguments, wrapping, only_asks=True)
    rules = list(book.rules.matching(program, arguments))
    writers = list(book.writers.matching(program, arguments))
    return Usage(
        program,
        arguments,
        wrapping,
        rules=rules,
        writes=[word for writer in writers for word in selected(listed(writer, "writes"), arguments)],
        deletes=[word for writer in writers for word in selected(listed(writer, "deletes"), arguments)],
        needs_guess=not (rules or wrapping or book.rules_out_a_guess(program, arguments)),
    )


_cached_usage = lru_cache(1024)(_usage)


def _wrapping(command: Command, arguments: Arguments) -> Wrapping | None:
    book = built_in()
    for text, wrapper in book.wrappers.candidates(command.program):
        count = pattern(text).operands_matched(arguments)
        if count is None:
            continue
        start = next((operand.position for operand in arguments.operands[count:]), len(command.words))
        own = book.arguments(command._replace(words=command.words[:start]))  # later options are the inner command's
        if pattern(text).matches(own) and not _is_excepted(wrapper, own):
            return Wrapping(wrapper, own)
    return None


def _only_asks(arguments: Arguments) -> bool:
    """Whether it is a dry run or a call for help, as most programs spell those."""
    if arguments.words[1:2] == ["help"] or (arguments.words[-1] == "-h" and len(arguments.options) == 1):
        return True
    return pattern(_ASKING_OPTIONS).matches(arguments)


def selected(selectors: Sequence[str], arguments: Arguments) -> Iterator[str]:
    """The words that a writer's `writes` or `deletes` picks out. rules/files.toml lists the selectors."""
    operands = [operand.text for operand in arguments.operands if operand.text]  # BSD's `sed -i ''` has an empty one
    for selector in selectors:
        if selector.startswith("-"):
            yield from arguments.values(selector)
        elif selector.endswith("="):
            yield from (each.removeprefix(selector) for each in operands if each.startswith(selector))
        elif selector[0].isdigit():
            from_there = operands[int(selector.rstrip(".")) - 1 :]
            yield from from_there if selector.endswith("..") else from_there[:1]
        elif selector != "last":
            yield selector
        elif len(operands) > 1:
            yield operands[-1]
