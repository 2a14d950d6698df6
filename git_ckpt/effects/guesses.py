"""Guesses whether a command that no rule covers changes something beyond the workspace.

Most tools are driven by a verb, as in `tool server delete web1`. So the guess finds the verb, and then weighs the
signs that its object is remote against the signs that it is local. rules/guesses.toml has the words.
"""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from git_ckpt.effects.command import UNKNOWN, Arguments, Command, word_matcher
from git_ckpt.effects.places import Places
from git_ckpt.effects.rulebook import Table, built_in

_ENOUGH = 2  # points of evidence
_MOST_OPERANDS = 6  # that are searched for the verb
_MOST_VALUES = 50  # operands, and options, that are searched for other signs
_LONGEST_WORD = 500  # characters of each that are looked at

_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_:.][A-Za-z0-9]+)*")
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_GLUED_VERB = re.compile(r"(create|delete|destroy|remove|unregister)([a-z]{2,})|([a-z]{2,})(create|delete|destroy)")
_MIGRATION = ("migrate", "migration", "migrations")
_FILE = re.compile(r"\.{1,2}(?:/.*)?|(?:src|lib|tests?|docs?|build|dist|out|target)(?:/.*)?|[^:]*\.[a-z]{1,5}")
_REMOTE_NAME = re.compile(
    r"""(?xi)
    \b(?!file:)[a-z][a-z0-9+]*://                                            # a URL
    | \w\.(?:com|net|org|io|dev|app|co|cloud|internal|lan|example)(?:$|[:/])  # a host or an email address
    | \b(?!0\.|127\.)\d{1,3}(?:\.\d{1,3}){3}\b                               # another machine's IP address
    | ^[a-z][\w.-]*:\d{2,5}$                                                 # a host and port
    | ^/dev/(?!null|std) | ^arn: | ^[\#+]\w                                  # a device, an ARN, a channel, a phone
    | \b(?:prod|production|staging)\b
    """
)
_IDENTIFIER = re.compile(
    r"""(?x)
    \d{2,} | [0-9a-f]{8}[0-9a-f-]*   # a number or a UUID
    | [A-Za-z]+[-_](?=\w*\d)[\w-]+   # `ENG-12`, `srv_c9a8`
    | [\w-]+/[\w/-]+                 # `pool/disk`
    """
)
_WRITING_STATEMENT = re.compile(
    r"""(?xi) (?:^|;) \s* (?:
        (?:drop|create|alter) \s+ (?:or\s+replace\s+)?
            (?:table|database|schema|index|view|user|role|keyspace|stream|topic|collection|measurement|series)\b
        | delete\s+from\s | (?:insert|upsert|merge)\s+(?:into|overwrite)\s | update\s+\S+\s+set\s
        | truncate\s+(?:table\s+)?[\w.]+\s*(?:;|$) | (?:grant|revoke)\s.*\s(?:to|from)\s
    )"""
)


class _Verb(NamedTuple):
    word: str
    objects: Sequence[str] = ()  # the words around it, which may say what it acts on
    follows_noun: bool = False  # as in `tool server delete`


def guess(command: Command, arguments: Arguments, places: Places) -> Table | None:
    """The `[[guess]]` that describes the command's likely effect, if it seems to have one."""
    if any(option.is_on and _is(option.name, "harmless_options") for option in arguments.options):
        return None
    if any(map(_WRITING_STATEMENT.search, _values(arguments))):
        return _guess_for("sql")
    verb = _find_verb(command, arguments)
    if verb is None or _is(verb.word, "reading_verbs") or _is_download(verb, arguments):
        return None
    if any(word in _MIGRATION for word in verb.objects):
        return None if _is(verb.word, "scaffolding_verbs") else _guess_for("migrate")
    points = _points()[verb.word] + _remote_signs(verb, command, arguments)
    if not _is(verb.word, "sending_verbs"):
        points -= _local_signs(verb, command, arguments, places)
    return _guess_for(verb.word) if points >= _ENOUGH else None


def _guess_for(verb: str) -> Table:
    *specific, general = built_in().guesses
    return next((table for table in specific if verb in table["verbs"].split()), general)


def _is(word: str, word_list: str) -> bool:
    return word in built_in().words[word_list]


def _has_noun(words: Sequence[str], word_list: str) -> bool:
    """Whether one of the words is in a list of nouns, in the singular or the plural."""
    singulars = [form for word in words if word.endswith("s") for form in (word[:-1], word[:-2], word[:-3] + "y")]
    return not built_in().words[word_list].isdisjoint([*words, *singulars])


@cache
def _points() -> dict[str, int]:
    """What each verb that changes something is worth. One such as `unload` is worth what `load` is, or at least 1."""
    listed = {verb: points for points in (0, 1, 2) for verb in built_in().words[f"verbs_worth_{points}"]}
    return {f"un{verb}": max(points, 1) for verb, points in listed.items()} | listed


def _is_verb(word: str) -> bool:
    return word in _points() or _is(word, "reading_verbs")


def _words_of(name: str) -> list[str]:
    """`apps:destroy`, `delete-topic`, `deleteTopic` and `deletetopic` are two words each."""
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name[:_LONGEST_WORD])):
        glued = None if _is_verb(word) else _GLUED_VERB.fullmatch(word)
        words += [part for part in glued.groups() if part] if glued else [word]
    return words


def _values(arguments: Arguments) -> list[str]:
    """The operands, and the values of options."""
    values = [operand.text for operand in arguments.operands[:_MOST_VALUES]]
    values += [option.value for option in arguments.options[:_MOST_VALUES] if not option.value.startswith("-")]
    return [value[:_LONGEST_WORD] for value in values]


def _certain_operands(arguments: Arguments) -> list[str]:
    """Those that cannot be the value of an option."""
    return [each.text[:_LONGEST_WORD] for each in arguments.operands[:_MOST_VALUES] if not each.may_be_value]


def _find_verb(command: Command, arguments: Arguments) -> _Verb | None:
    in_operands = _verb_in_operands(command, arguments)
    in_options = _verb_in_options(arguments)
    if in_operands and in_options and _is(in_options.word, "sending_verbs") and _is(in_operands.word, "often_objects"):
        return in_options  # `build --push`
    return in_operands or in_options or _verb_in_name(command, arguments)


def _verb_in_operands(command: Command, arguments: Arguments) -> _Verb | None:
    """An operand that follows an option may be its value, so such operands are tried only if no other has a verb."""
    operands = [each for each in arguments.operands[:_MOST_OPERANDS] if _may_be_subcommand(command, each.text)]
    certain = [operand for operand in operands if not operand.may_be_value]
    for candidates in (certain, operands):
        if verb := _deciding_verb([word for operand in candidates for word in _words_of(operand.text)]):
            return verb
    return None


def _may_be_subcommand(command: Command, operand: str) -> bool:
    if len(operand) > _LONGEST_WORD or not _SUBCOMMAND.fullmatch(operand):
        return False
    if "." in operand and not _is_verb(_words_of(operand)[-1]):  # `deploy.yaml` is a name, unlike `vm.destroy`
        return False
    path = command.path(operand)
    return UNKNOWN in path or not os.path.isfile(path)


def _deciding_verb(words: Sequence[str]) -> _Verb | None:
    """The first verb, unless that is used as a noun and the real one follows closely."""
    positions = [at for at, word in enumerate(words) if _is_verb(word)]
    if not positions:
        return None
    chosen = positions[0]
    for at in positions[1:]:
        if at > chosen + 2 or not _is_noun_before(words[chosen], words[at]):
            break
        chosen = at
    return _Verb(words[chosen], [*words[:chosen], *words[chosen + 1 : chosen + 3]], follows_noun=chosen > 0)


def _is_noun_before(first: str, second: str) -> bool:
    """Of two words that can both be verbs, whether the second is the verb here."""
    if not _is(first, "also_nouns") or _is(second, "often_objects"):
        return False  # `delete backup`, `upload report`
    if not _is(second, "also_nouns") or _is(first, "often_objects"):
        return True  # `log delete`, `template update`
    if _is(first, "reading_verbs"):
        return False  # `logs deploy`
    return _is(second, "reading_verbs") or _points()[second] >= _points()[first]  # `release list`; not `restore backup`


def _verb_in_options(arguments: Arguments) -> _Verb | None:
    """As in `tool --delete --topic orders`."""
    # `--rm` usually means cleaning up afterwards.
    names = [each.name for each in arguments.options[:_MOST_VALUES] if each.is_on and each.name != "--rm"]
    split_names = [words for words in map(_words_of, names) if words]
    for first, *_ in split_names:
        if _is(first, "option_verbs"):
            return _Verb(first, [word for words in split_names for word in words])
    return None


def _verb_in_name(command: Command, arguments: Arguments) -> _Verb | None:
    """As in `purge-queue.sh` or `ldapdelete`."""
    if len(arguments.words) == 1 and "." not in command.program:  # more likely an alias or a typing error
        return None
    words = _words_of(command.program)
    if len(words) > 1 and (verb := _deciding_verb(words)):
        is_scaffolder = command.words[0].startswith("create-")  # as npm names them
        return None if is_scaffolder or "test" in words else verb
    for word in words:
        for ending in sorted(built_in().words["glued_verbs"], key=len, reverse=True):
            if word.endswith(ending):
                return _Verb(ending, words, follows_noun=word != ending)
    return None


def _is_download(verb: _Verb, arguments: Arguments) -> bool:
    if not _is(verb.word, "copying_verbs"):
        return False
    has_url = ["://" in operand.text for operand in arguments.operands]
    return any(has_url) and not has_url[-1]


def _is_named_like_a_client(program: str) -> bool:
    return any(word_matcher(glob)(program.lower()) for glob in built_in().words["remote_programs"])


def _remote_signs(verb: _Verb, command: Command, arguments: Arguments) -> int:
    options = [option.name for option in arguments.options[:_MOST_VALUES]]
    signs = (
        verb.follows_noun,
        _has_noun(verb.objects, "remote_objects"),
        _is_named_like_a_client(command.program) or built_in().rules.names(command.program),
        any(_has_noun(_words_of(name), "remote_options") for name in options),
        any(_is(name, "confirming_options") for name in options),
        any(map(_REMOTE_NAME.search, _values(arguments))),
        any(_IDENTIFIER.fullmatch(text) and not _FILE.fullmatch(text) for text in _certain_operands(arguments)[1:]),
        _is(verb.word, "copying_verbs") and any("://" in operand.text for operand in arguments.operands[-1:]),
        command.search_path == "/",  # under sudo, or in a container
    )
    return sum(signs)


def _local_signs(verb: _Verb, command: Command, arguments: Arguments, places: Places) -> int:
    points = 0
    option_words = [word for option in arguments.options[:_MOST_VALUES] for word in _words_of(option.name)]
    if _has_noun(verb.objects, "local_objects"):
        points += 2  # it also cancels the point for following a noun
    elif _is(verb.word, "scaffolding_verbs") and "template" in option_words:
        points += 1
    operands = _certain_operands(arguments)[:3]
    names_file = any(_FILE.fullmatch(text) and not _REMOTE_NAME.search(text) for text in operands[1:])
    if names_file and not _is(verb.word, "verbs_that_send_files"):
        points += 1
    is_own_program = "/" in command.words[0] and places.is_inside(command.path(command.words[0]))
    if is_own_program and _points()[verb.word] < _ENOUGH:
        points += 1
    return points
