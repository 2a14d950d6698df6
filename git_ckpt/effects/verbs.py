"""Finds the verb in a command that no rule covers: `delete` in `tool server delete web1` or `tool --delete-topic`.

The word lists are in rules/guesses.toml.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from git_ckpt.effects.command import UNKNOWN, Arguments, Command, word_matcher
from git_ckpt.effects.rulebook import built_in

LONGEST_WORD = 500  # characters of each operand or option that are looked at
MOST_WORDS = 50  # operands, and options, that are looked at
_MOST_OPERANDS = 6  # that are searched for the verb

_SUBCOMMAND = re.compile(r"(?:/[Aa]ction:)?[A-Za-z][A-Za-z0-9]*(?:[-_:.][A-Za-z0-9]+)*")
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_COMMAND_OPTIONS = "-c|-C|-e|-q|-x|-rx|--cmd|--command|--eval|--exec|--execute"


class Verb(NamedTuple):
    word: str
    objects: Sequence[str] = ()  # the words around it, which may say what it acts on
    follows_noun: bool = False  # as in `tool server delete`
    is_subcommand: bool = True  # false if it was found in an option or in the program's name


def is_in(word: str, word_list: str) -> bool:
    """Whether the word is in the list of that name."""
    return word in built_in().words[word_list]


def has_noun(words: Sequence[str], word_list: str) -> bool:
    """Whether one of the words is in a list of nouns, in the singular or the plural."""
    singulars = [form for word in words if word.endswith("s") for form in (word[:-1], word[:-2], word[:-3] + "y")]
    return not built_in().words[word_list].isdisjoint([*words, *singulars])


@cache
def changing_verbs() -> dict[str, int]:
    """Each verb that changes something, with its points. With a prefix, as in `unlink`, a verb is worth at least 1."""
    listed = {verb: points for points in (0, 1, 2) for verb in built_in().words[f"verbs_worth_{points}"]}
    derived = {prefix + verb: max(points, 1) for verb, points in listed.items() for prefix in ("un", "re", "de")}
    return {verb: points for verb, points in derived.items() if not is_in(verb, "not_verbs")} | listed


def _is_verb(word: str) -> bool:
    return word in changing_verbs() or is_in(word, "reading_verbs")


def words_of(name: str) -> list[str]:
    """`apps:destroy`, `delete-topic`, `deleteTopic` and `deletetopic` are two words each."""
    return [part for word in _WORD.findall(name[:LONGEST_WORD]) for part in _split_off_verb(word.lower())]


@lru_cache(1024)
def _split_off_verb(word: str) -> Sequence[str]:
    """Splits a word such as `deletetable` or `userdel`. Any other is returned whole."""
    is_noun = has_noun([word], "remote_objects") or has_noun([word], "not_verbs")
    if is_noun or _is_verb(word) or word.endswith(("ed", "er", "ers", "ion", "ions")):
        return [word]
    for verb in sorted(built_in().words["glued_verbs"], key=len, reverse=True):
        # A short verb begins many other words, so what is glued to it must be a known noun.
        rest = word.removeprefix(verb).removesuffix(verb)
        is_distinctive = len(verb) > 4 or verb == "send"
        if rest != word and len(rest) > 1 and (is_distinctive or has_noun([rest], "remote_objects")):
            return [verb, rest] if word.startswith(verb) else [rest, verb]
    return [word]


def find(command: Command, arguments: Arguments) -> Verb | None:
    """Tries the operands first, then the options, a quoted command, and the program's name."""
    in_operands = _in_operands(command, arguments)
    in_options = _in_options(arguments)
    if in_operands and in_options:
        is_weak = changing_verbs().get(in_operands.word) == 0
        if is_weak or (is_in(in_operands.word, "often_objects") and is_in(in_options.word, "sending_verbs")):
            return in_options  # `snapshot --delete`, `build --push`
    return in_operands or in_options or _in_quoted_command(command, arguments) or _in_name(command, arguments)


def _in_operands(command: Command, arguments: Arguments) -> Verb | None:
    """An operand that follows an option may be its value, so it is tried last, and only if it comes first."""
    operands = [each for each in arguments.operands[:_MOST_OPERANDS] if _may_be_subcommand(command, each.text)]
    certain = [operand for operand in operands if not operand.may_be_value]
    with_leading = [each for each in operands if each in certain or not certain or each.position < certain[0].position]
    for candidates in (certain, with_leading):
        if verb := _deciding_verb([word for operand in candidates for word in words_of(operand.text)]):
            return verb
    return None


def _may_be_subcommand(command: Command, operand: str) -> bool:
    if len(operand) > LONGEST_WORD or not _SUBCOMMAND.fullmatch(operand):
        return False
    if "." in operand and not _is_verb(words_of(operand)[-1]):  # `deploy.yaml` is a name, unlike `vm.destroy`
        return False
    path = command.path(operand)
    return UNKNOWN in path or not os.path.isfile(path)


def _deciding_verb(words: Sequence[str]) -> Verb | None:
    """The first verb, unless that is used as a noun and the real one follows closely."""
    positions = [at for at, word in enumerate(words) if _is_verb(word)]
    if not positions:
        return None
    chosen = positions[0]
    for at in positions[1:]:
        if at > chosen + 2 or not _is_noun_before(words[chosen], words[at]):
            break
        chosen = at
    return Verb(words[chosen], [*words[:chosen], *words[chosen + 1 : chosen + 3]], follows_noun=chosen > 0)


def _is_noun_before(first: str, second: str) -> bool:
    """Of two words that can both be verbs, whether the second is the verb here."""
    if not is_in(first, "also_nouns") or is_in(second, "often_objects"):
        return False  # `delete backup`, `upload report`
    if not is_in(second, "also_nouns") or is_in(first, "often_objects"):
        return True  # `log delete`, `template update`
    if is_in(first, "reading_verbs"):
        return False  # `logs deploy`
    points = changing_verbs()
    return is_in(second, "reading_verbs") or points[second] >= points[first]  # `release list`; not `restore backup`


def _in_options(arguments: Arguments) -> Verb | None:
    """As in `tool --delete --topic orders`."""
    # `--rm` usually means cleaning up afterwards.
    names = [each.name for each in arguments.options[:MOST_WORDS] if each.is_on and each.name != "--rm"]
    split_names = [words for words in map(words_of, names) if words]
    for first, *_ in split_names:
        if is_in(first, "option_verbs"):
            return Verb(first, [word for words in split_names for word in words], is_subcommand=False)
    return None


def _in_quoted_command(command: Command, arguments: Arguments) -> Verb | None:
    """As in `tool -c 'remove host web1'`, or the same text on standard input."""
    texts = arguments.values(_COMMAND_OPTIONS)[:1]
    if is_named_like(command.program, "remote_programs"):
        texts += [operand.text for operand in arguments.operands[:1]]
        texts += [command.stdin.text] if command.stdin else []
    for text in texts:
        parts = text[:LONGEST_WORD].split()
        leading = [word for part in parts[:2] if _SUBCOMMAND.fullmatch(part) for word in words_of(part)]
        if len(parts) > 1 and (verb := _deciding_verb(leading)):
            return verb
    return None


def _in_name(command: Command, arguments: Arguments) -> Verb | None:
    """As in `purge-queue.sh` or `ldapdelete`."""
    if len(arguments.words) == 1 and "." not in command.program:  # more likely an alias or a typing error
        return None
    if not arguments.operands and arguments.options and all(len(each.name) == 2 for each in arguments.options):
        return None  # `tool -l`
    words = words_of(command.program)
    if len(words) > 1 and (verb := _deciding_verb(words)):
        is_scaffolder = command.words[0].startswith("create-")  # as npm names them
        return None if is_scaffolder or "test" in words else verb._replace(is_subcommand=False)
    for word in words:
        for ending in sorted(built_in().words["name_endings"], key=len, reverse=True):
            if word.endswith(ending):
                return Verb(ending, words, follows_noun=word != ending, is_subcommand=False)
    return None


@lru_cache(256)
def is_named_like(program: str, word_list: str) -> bool:
    """Whether a program's name fits one of a list of patterns."""
    return _name_matcher(word_list)(program.lower())


@cache
def _name_matcher(word_list: str) -> Callable[[str], bool]:
    return word_matcher("|".join(built_in().words[word_list]))
