"""What a command such as `sudo`, `xargs` or `ssh` runs. rules/wrappers.toml says what a wrapper's keys mean."""

import os
import re
from collections.abc import Sequence

from git_ckpt.effects import syntax
from git_ckpt.effects.command import UNKNOWN, Command, Stream
from git_ckpt.effects.rulebook import built_in
from git_ckpt.effects.usage import Wrapping

_MOST_ITEMS = 3  # of the input that `xargs` appends


def unwrap(command: Command, wrapping: Wrapping, root: str) -> tuple[Command, list[str]]:
    """The inner command, and the shell lines that run instead of it, if there are any."""
    wrapper, own = wrapping
    inner, words = command, command.words[len(own.words) :]
    while words and (words[0] == "-" or re.match(r"\w+=", words[0])):
        words = words[1:]
    for directory in own.values(wrapper.get("chdir", "-")):
        inner = inner._replace(directory=inner.path(directory))
    if wrapper.get("appends_input") and words:
        items = (inner.stdin.text if inner.stdin else UNKNOWN).split()[:_MOST_ITEMS] or [UNKNOWN]
        marks = [*own.values("-I|--replace"), "{}"]
        marked = [word.replace(marks[0], items[0]) for word in words]
        words, inner = (marked if marked != words else words + items), inner._replace(stdin=None)
    inner = inner._replace(words=words, search_path=_search_path(wrapping, inner, root))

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
    return inner, lines


def _search_path(wrapping: Wrapping, inner: Command, root: str) -> str | None:
    """Where the inner command's programs come from, which decides where `pip` installs."""
    program = wrapping.own.words[0]
    if program.rpartition("/")[2].startswith(("python", "pypy")):  # `python -m pip` is that Python's pip
        return os.path.dirname(program) or inner.search_path
    return {"project": root, "system": "/"}.get(wrapping.wrapper.get("programs", ""), inner.search_path)


def only_reads(lines: Sequence[str]) -> bool:
    """Whether all that another machine is told to run is known to change nothing."""
    followed = [syntax.follow(line, UNKNOWN) for line in lines]
    return bool(lines) and all(
        each.is_parsed
        and not each.is_cut
        and all(command.words == ["/dev/null"] if is_write else _reads(command) for command, is_write in each.actions)
        for each in followed
    )


def _reads(command: Command) -> bool:
    from git_ckpt.effects.queries import may_write

    if command.words[0] == "sudo" and command.words[1:]:
        return _reads(command._replace(words=command.words[1:]))
    book = built_in()
    arguments = book.arguments(command)
    if queries := [rule["query"] for rule in book.rules.matching(command.program, arguments) if "query" in rule]:
        return not may_write(queries[0], command, arguments)
    return any(book.readers.matching(command.program, arguments))
