"""The patterns in rules, and the options and operands that they are matched against. See docs/reference/effects.md."""

from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

_SWITCHED_OFF = ("false", "none", "0")


class Option(NamedTuple):
    name: str
    value: str  # for an option that is not known to take one, the next word
    is_on: bool = True  # not `--dry-run=false`


class Operand(NamedTuple):
    text: str
    position: int  # among the words
    may_be_value: bool  # it follows an option that may take one


class Arguments:
    """A command's words, told apart. `takes` has the options that are known to take a value."""

    def __init__(self, words: Sequence[str], takes: Collection[str]) -> None:
        self.words = words
        self.options: list[Option] = []
        self.operands: list[Operand] = []
        position, may_be_value, is_over = 1, False, False
        while position < len(words):
            word, following = words[position], words[position + 1] if position + 1 < len(words) else ""
            if is_over or len(word) < 2 or word[0] != "-":
                self.operands.append(Operand(word, position, may_be_value))
                may_be_value = False
            elif word == "--":
                is_over, may_be_value = True, False
            else:
                used = self._add(word, following, takes)
                may_be_value = used is None
                if used and (following == "-" or following[:1] != "-"):  # some values are optional: `mysql -p -e`
                    position += 1
            position += 1
        self.lowered = [operand.text.lower() for operand in self.operands]

    def _add(self, word: str, following: str, takes: Collection[str]) -> bool | None:
        """Returns whether the next word is this option's value, or None if that is not known."""
        name, equals, value = word.partition("=")
        if word[1] != "-" and len(name) > 2 and name not in takes:
            for at, letter in enumerate(word[1:], 2):  # as in `-sXPOST`
                if f"-{letter}" in takes:
                    self.options.append(Option(f"-{letter}", word[at:] or following))
                    return not word[at:]
                if not letter.isalpha() or len(name) > 8:
                    break
                self.options.append(Option(f"-{letter}", ""))
        self.options.append(Option(name, value if equals else following, value.lower() not in _SWITCHED_OFF))
        return False if equals else name in takes or None

    def values(self, names: str) -> list[str]:
        """The values of the options that `-o|--output` names."""
        matches = _choice(names)
        return [option.value for option in self.options if matches(option.name)]


@cache
def _choice(token: str) -> Callable[[str], bool]:
    """Tests a word against `a|b*|c`."""
    choices = token.split("|")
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


def matches_word(token: str, word: str) -> bool:
    return _choice(token)(word)


class Pattern:
    """What follows the program in a rule's `match`, or one of its `unless`."""

    def __init__(self, text: str) -> None:
        tokens = text.split()
        self._options = [token for token in tokens if token.startswith(("-", "!-"))]
        self._operands = [token.lower() for token in tokens if token not in self._options]
        self._needed = [_choice(token) for token in self._operands if token not in ("...", "$", "*")]

    def match(self, arguments: Arguments) -> int | None:
        """The number of operands up to the last that the pattern names. None if it does not match."""
        for matches in self._needed:  # which rules most patterns out, whatever the order
            if not any(map(matches, arguments.lowered)):
                return None
        for token in self._options:
            if not _has_option(arguments, token):
                return None
        operands, reached = arguments.operands, [0]
        for token in self._operands:
            if token == "...":
                reached = list(range(reached[0], len(operands) + 1))
                continue
            candidates = _skipping_values(operands, reached)
            if token == "$":
                reached = [at for at in candidates if at == len(operands)]
            else:
                matches = _choice(token)
                reached = [at + 1 for at in candidates if at < len(operands) and matches(arguments.lowered[at])]
            if not reached:
                return None
        return reached[0]


def _skipping_values(operands: Sequence[Operand], reached: Sequence[int]) -> Iterator[int]:
    """Each place, and those after it that only options' values may stand before: `git -C dir push`."""
    last = -1
    for at in reached:
        while at > last:
            yield (last := at)
            if at < len(operands) and operands[at].may_be_value:
                at += 1


def _has_option(arguments: Arguments, token: str) -> bool:
    names, equals, values = token.removeprefix("!").partition("=")
    matches = _choice(names)
    found = any(
        matches(option.name) and (_choice(values.lower())(option.value.lower()) if equals else option.is_on)
        for option in arguments.options
    )
    return found != (token[0] == "!")


pattern = cache(Pattern)
