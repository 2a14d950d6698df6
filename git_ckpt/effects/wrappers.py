"""What a command such as `sudo`, `xargs` or `ssh` runs. rules/wrappers.toml says what a wrapper's keys mean."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import takewhile

from git_ckpt.effects import syntax
from git_ckpt.effects.command import UNKNOWN, Arguments, Command, Stream
from git_ckpt.effects.rulebook import Wrapping, built_in, pattern

_MOST_ITEMS = 3  # of the input that `xargs` appends
_MOST_JOBS = 20
_JOB_PLACEHOLDER = re.compile(r"\{\d*(?:\.|/|//|/\.)?\}")  # `{}`, `{1}`, `{.}` and so on


def unwrap(command: Command, wrapping: Wrapping, root: str) -> tuple[Command, list[str]]:
    """The inner command, and the shell lines that run instead of it, if there are any."""
    wrapper, own = wrapping
    inner = command._replace(words=command.words[len(own.words) :])
    if "line" not in wrapper:  # a line's assignments are left to its parser
        inner = _with_assignments_applied(inner, own)
    for directory in own.values(wrapper.get("chdir", "-")):
        inner = inner._replace(directory=inner.path(directory))
    if wrapper.get("appends_input") and inner.words:
        inner = _with_input_as_arguments(inner, own)
    inner = inner._replace(search_path=_search_path(wrapping, inner, root))

    lines = own.values(wrapper.get("line_option", "-"))
    if wrapper.get("runs_jobs"):
        lines += _jobs(inner, own)
        inner = inner._replace(stdin=None)
    elif wrapper.get("line") == "all" and inner.words:
        lines.append(" ".join(inner.words))
    elif wrapper.get("line") == "each":
        lines += inner.words
    elif wrapper.get("line") == "first":
        lines += inner.words[:1]
    elif wrapper.get("reads_input") and not inner.words and inner.stdin:
        lines.append(UNKNOWN + inner.stdin.program if inner.stdin.text == UNKNOWN else inner.stdin.text)
        inner = inner._replace(stdin=Stream())
    return inner, lines


def _with_assignments_applied(inner: Command, own: Arguments) -> Command:
    """Moves the leading words of `env - A=1 make` into the command's environment."""
    assignments = list(takewhile(lambda word: word == "-" or re.match(r"\w+=", word), inner.words))
    inner = inner._replace(words=inner.words[len(assignments) :])
    if inner.environment is not None and os.path.basename(own.words[0]) == "env":
        is_cleared = "-" in assignments or pattern("-i|--ignore-environment").matches(own)
        removed = inner.environment if is_cleared else own.values("-u|--unset")
        inner = inner._replace(environment={key: each for key, each in inner.environment.items() if key not in removed})
    return inner.with_variables(assignments)


def _input_items(command: Command) -> list[str]:
    return (command.stdin.text if command.stdin else UNKNOWN).split()[:_MOST_ITEMS] or [UNKNOWN]


def _placeholder(own: Arguments) -> str:
    """What `xargs` or `parallel` replaces with an item. `--replace` and `-i` take a value only if it is attached."""
    attached = (re.fullmatch(r"(?:--replace=|-i)(.+)", word) for word in own.words[1:])
    return next(iter([*own.values("-I|-J"), *(match[1] for match in attached if match)]), "") or "{}"


def _with_input_as_arguments(inner: Command, own: Arguments) -> Command:
    """As `xargs` runs it: an item takes the place of a placeholder, or else the items go at the end."""
    items = _input_items(inner)
    placeholder = _placeholder(own)
    if any(placeholder in word for word in inner.words):
        return inner._replace(words=[word.replace(placeholder, items[0]) for word in inner.words], stdin=None)
    return inner._replace(words=inner.words + items, stdin=None)


def _jobs(inner: Command, own: Arguments) -> list[str]:
    """The shell lines that GNU `parallel` runs. With no command, each item is a line itself."""
    words = inner.words
    end = next((at for at, word in enumerate(words) if word.startswith(":::")), len(words))
    template = " ".join(words[:end]).replace(_placeholder(own), "{}")
    items = [word for word in words[end:] if not word.startswith(":::")]
    if "::::" in words:  # the items are in files
        items = [UNKNOWN]
    if not template:
        return items or [inner.stdin.text if inner.stdin else UNKNOWN]
    if not _JOB_PLACEHOLDER.search(template):
        template += " {}"
    parts = _JOB_PLACEHOLDER.split(template)
    return [_quoted(item).join(parts) for item in items[:_MOST_JOBS] or _input_items(inner)]


def _quoted(word: str) -> str:
    """Quotes a word for a shell line, in which its unknown parts must stay unknown."""
    return UNKNOWN.join(shlex.quote(part) if part else "" for part in word.split(UNKNOWN))


def _search_path(wrapping: Wrapping, inner: Command, root: str) -> str | None:
    """Where the inner command's programs come from, which decides where `pip` installs."""
    program = wrapping.own.words[0]
    if program.rpartition("/")[2].startswith(("python", "pypy")):  # `python -m pip` is that Python's pip
        return os.path.dirname(program) or inner.search_path
    return {"project": root, "system": "/"}.get(wrapping.wrapper.get("programs", ""), inner.search_path)


def only_reads(lines: Sequence[str]) -> bool:
    """Whether every command in these lines, which another machine is to run, is known to change nothing."""
    return bool(lines) and all(map(_line_reads, lines))


def _line_reads(line: str) -> bool:
    followed = syntax.follow(line, UNKNOWN)
    if followed.is_cut or not followed.is_parsed:
        return False
    return all(
        command.words == ["/dev/null"] if is_redirection else _reads(command)
        for command, is_redirection in followed.actions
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
