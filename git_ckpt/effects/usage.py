"""What the built-in rules say of one command's words. Nothing here looks at the disk, so it can be remembered."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from git_ckpt.effects.command import Command
from git_ckpt.effects.patterns import Arguments, pattern
from git_ckpt.effects.rulebook import Table, built_in, is_excepted, listed

_MOST_REMEMBERED = 4096  # characters


class Wrapping(NamedTuple):
    wrapper: Table
    own: Arguments  # the words that come before the inner command


class Usage(NamedTuple):
    program: str
    arguments: Arguments
    only_asks: bool  # a dry run or a call for help, which has none of the next three
    rules: Sequence[Table]
    writes: Sequence[str]
    deletes: Sequence[str]
    wrapping: Wrapping | None


def usage_of(command: Command) -> Usage:
    words = tuple(command.words)
    return (_remembered if sum(map(len, words)) <= _MOST_REMEMBERED else _study)(words)


def _study(words: tuple[str, ...]) -> Usage:
    book, command = built_in(), Command(list(words), "")
    program, arguments = command.program, book.arguments(command)
    wrapping = _wrapping(command, arguments)
    if _only_asks(arguments):
        return Usage(program, arguments, True, (), (), (), wrapping)
    writers = list(book.writers.matching(program, arguments))
    writes, deletes = (
        [word for writer in writers for word in selected(listed(writer, key), arguments)]
        for key in ("writes", "deletes")
    )
    return Usage(program, arguments, False, list(book.rules.matching(program, arguments)), writes, deletes, wrapping)


_remembered = lru_cache(1024)(_study)


def _wrapping(command: Command, arguments: Arguments) -> Wrapping | None:
    book = built_in()
    for text, wrapper in book.wrappers.candidates(command.program):
        if (count := pattern(text).match(arguments)) is None:
            continue
        start = next((operand.position for operand in arguments.operands[count:]), len(command.words))
        own = book.arguments(command._replace(words=command.words[:start]))  # later options are the inner command's
        if pattern(text).match(own) is not None and not is_excepted(wrapper, own):
            return Wrapping(wrapper, own)
    return None


def _only_asks(arguments: Arguments) -> bool:
    """As most programs spell it."""
    if arguments.words[1:2] == ["help"] or (arguments.words[-1] == "-h" and len(arguments.options) == 1):
        return True
    return pattern("--help|--dry-run|--dryrun|--dry_run|-help").match(arguments) is not None


def selected(selectors: Sequence[str], arguments: Arguments) -> Iterator[str]:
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
