"""One simple command, as far as it can be known without running anything: its words, options and operands."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

UNKNOWN = "\0"  # stands in a word for what only running the line would tell

Environment = Mapping[str, str]

_VERSIONED = re.compile(r"(python|pypy|pip|ruby|php|gem)[\d.]+")
_SWITCHED_OFF = ("false", "none", "0")
_LONGEST_CLUSTER = 8  # characters of `-abc`; a longer word is more likely one option with a single dash


class Stream(NamedTuple):
    """What a command reads or prints."""

    text: str = UNKNOWN
    program: str = ""  # that prints it
    file: str = ""  # that holds it


class Command(NamedTuple):
    words: list[str]
    directory: str  # absolute, or UNKNOWN
    stdin: Stream | None = None  # None for the terminal
    search_path: str | None = None  # PATH, if that is known
    environment: Environment | None = None  # None unless the caller asked for environments to be followed

    @property
    def program(self) -> str:
        """Its name without directory or version: `/usr/bin/python3.12` is `python`, `prisma@5` is `prisma`."""
        name = self.words[0].rpartition("/")[2].partition("@")[0].removesuffix(".exe")
        versioned = _VERSIONED.fullmatch(name)
        return versioned[1] if versioned else name

    def path(self, word: str) -> str:
        return resolve(self.directory, word)

    def with_variables(self, assignments: Sequence[str]) -> "Command":
        """With words like `NAME=value` added to its environment."""
        if self.environment is None:
            return self
        pairs = (word.partition("=") for word in assignments)
        return self._replace(
            environment={**self.environment, **{name: value for name, equals, value in pairs if equals}}
        )


class Option(NamedTuple):
    name: str
    value: str  # for an option that is not known to take one, the next word
    is_on: bool = True  # false for `--dry-run=false`


class Operand(NamedTuple):
    text: str
    position: int  # among the words
    may_be_value: bool  # it follows an option that may take one


class Arguments:
    """A command's words, sorted into options and operands. `takes` has the options that are known to take a value."""

    def __init__(self, words: Sequence[str], takes: Collection[str]) -> None:
        self.words = words
        self.options: list[Option] = []
        self.operands: list[Operand] = []
        position = 1
        may_be_value = False
        options_ended = False
        while position < len(words):
            word = words[position]
            if options_ended or len(word) < 2 or word[0] != "-":
                self.operands.append(Operand(word, position, may_be_value))
                may_be_value = False
            elif word == "--":
                options_ended = True
                may_be_value = False
            else:
                following = words[position + 1] if position + 1 < len(words) else ""
                takes_next = self._add_option(word, following, takes)
                may_be_value = takes_next is None
                # A value can be optional, as in `mysql -p -e`.
                if takes_next and (following == "-" or not following.startswith("-")):
                    position += 1
            position += 1
        self.lowered = [operand.text.lower() for operand in self.operands]

    def _add_option(self, word: str, following: str, takes: Collection[str]) -> bool | None:
        """Returns whether the next word is this option's value, or None if that is not known."""
        name, equals, value = word.partition("=")
        if word[1] != "-" and len(name) > 2 and name not in takes:  # short options run together, as in `-sXPOST`
            for end, letter in enumerate(word[1:], 2):
                if f"-{letter}" in takes:
                    attached = word[end:]
                    self.options.append(Option(f"-{letter}", attached or following))
                    return not attached
                if not letter.isalpha() or len(name) > _LONGEST_CLUSTER:
                    break
                self.options.append(Option(f"-{letter}", ""))
        self.options.append(Option(name, value if equals else following, value.lower() not in _SWITCHED_OFF))
        if equals:
            return False
        return True if name in takes else None

    def values(self, names: str) -> list[str]:
        """The values of the options that `-o|--output` names."""
        matches = word_matcher(names)
        return [option.value for option in self.options if matches(option.name)]


@cache
def word_matcher(alternatives: str) -> Callable[[str], bool]:
    """A function that tests a word against `a|b*|c`."""
    choices = alternatives.split("|")
    globs = [each for each in choices if is_glob(each)]
    plain = frozenset(choices).difference(globs)
    if not globs:
        return plain.__contains__
    # Most globs are a prefix, which needs no regular expression compiled.
    prefixes = tuple(each[:-1] for each in globs if each[-1] == "*" and not is_glob(each[:-1]))
    others = [each for each in globs if each[-1] != "*" or is_glob(each[:-1])]
    return lambda word: word in plain or word.startswith(prefixes) or any(fnmatchcase(word, each) for each in others)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def resolve(directory: str, word: str) -> str:
    """The absolute path that a word names, or UNKNOWN. Its later parts may be unknown even so."""
    path = os.path.join(directory, word)
    is_known = word and word[0] != UNKNOWN and path[0] == "/"
    return os.path.normpath(path) if is_known else UNKNOWN


def paths_found_by(find_words: list[str]) -> list[str]:
    """What a `find` command may find: something unknown in each of its starting points."""
    found = []
    for word in find_words[1:]:
        if word[:1] not in "-(!":
            found.append(f"{word}/{UNKNOWN}")
        elif word not in ("-H", "-L", "-P"):
            break
    return found or [f"./{UNKNOWN}"]


def read_small(path: str, most_bytes: int) -> str | None:
    """The text of a regular file that a command names. None if it cannot be read, or is larger."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            content = file.read(most_bytes + 1)
    except OSError:
        return None
    return content.decode("utf-8-sig", "replace") if len(content) <= most_bytes else None
