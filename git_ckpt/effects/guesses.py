"""Guesses whether a command that no rule covers changes something beyond the workspace.

Most tools are driven by a verb, as in `tool server delete web1`. The verb gives up to two points, each sign that its
object is remote adds one, and each sign that it is local takes some away. rules/guesses.toml has the words.
"""

import os
import re

from git_ckpt.effects import verbs
from git_ckpt.effects.command import UNKNOWN, Arguments, Command
from git_ckpt.effects.places import Places
from git_ckpt.effects.rulebook import Table, built_in, pattern
from git_ckpt.effects.verbs import LONGEST_WORD, MOST_WORDS, Verb, has_noun, is_in, words_of

# Points.
_ENOUGH = 2
_PRIVILEGED = 2

_MIGRATION = ("migrate", "migration", "migrations")
_OUTPUT_OPTIONS = "-o|--out|--output|--out-dir|--outdir|--output-dir|--output-file|--outfile|--save-as"
_DESTINATION_OPTIONS = "-o|--output|--to|--dest|--destination"
_FILE = re.compile(
    r"\.{1,2}(?:/.*)?|(?:src|lib|tests?|docs?|build|dist|out|target|assets|public)(?:/.*)?"
    r"|[\w-]+/|[^:]*\.[a-z][a-z0-9]{0,6}"
)
_REMOTE_PATH = re.compile(r"[\w.@+-]+:(?:/|$)")  # `s3://bucket`, `host:/path`
_REMOTE_NAME = re.compile(
    r"""(?xi)
    \b(?!file:)[a-z][a-z0-9+]*://                                            # a URL
    | \w\.(?:com|net|org|io|dev|app|co|cloud|internal|lan|local|example)
        (?:$|[:/])                                                           # a host or an email address
    | \b(?!0\.|127\.)\d{1,3}(?:\.\d{1,3}){3}\b                               # another machine's IP address
    | ^[a-z][\w.-]*:\d{2,5}$                                                 # a host and port
    | ^/dev/(?!null|std) | ^arn: | ^[\#+]\w+$                                # a device, an ARN, a channel, a phone
    | ^(?:eth|wlan|wg|br|tun|bond)\d+$                                       # a network interface
    | (?:\b|_)(?:prod|production|staging|mainnet|testnet)(?:\b|_)
    """
)
_IDENTIFIER = re.compile(
    r"""(?x)
    \d{2,} | (?=.*\d)[0-9a-f]{6}[0-9a-f-]* | 0x\w+  # a number, a hash or a UUID
    | [A-Za-z][\w-]*[-_](?=\w*\d)[\w-]+             # `ENG-12`, `srv_c9a8`
    | [a-z]{2,}\d{1,3}                              # `web1`
    | /?[\w-]+/[\w/-]+                              # `pool/disk`
    """
)
_WRITING_STATEMENT = re.compile(
    r"""(?xi) (?:^|;) \s* (?:
        (?:drop|create|alter) \s+ (?:or\s+replace\s+)? (?:materialized\s+|unique\s+|external\s+)?
            (?:table|database|schema|index|view|user|role|keyspace|stream|topic|collection|measurement|series)\b
        | delete\s+from\s | (?:insert|upsert|merge)\s+(?:into|overwrite)\s | update\s+\S+\s+set\s
        | truncate\s+(?:table\s+)?[\w.]+\s*(?:;|$) | (?:grant|revoke)\s.*\s(?:to|from)\s
    )"""
)


def guess(command: Command, arguments: Arguments, places: Places, *, is_privileged: bool) -> Table | None:
    """The `[[guess]]` that describes the command's likely effect, if it seems to have one."""
    says_local = arguments.lowered[:1] == ["local"]  # `sam local invoke`
    if says_local or _is_dry_run(arguments) or _has_local_database(command, arguments, places):
        return None
    verb = verbs.find(command, arguments)
    only_reads = verb is not None and _only_reads(verb, arguments)

    # Some signs are enough whatever the verb is. But `tool search "drop table"` only mentions a statement.
    if (not only_reads or "query" in arguments.lowered) and _has_writing_statement(command, arguments):
        return _guess_for("sql")
    if pattern("-X|--method|--request=post|put|patch|delete").matches(arguments):
        return _guess_for("request")
    if any(option.is_on and is_in(option.name, "acting_options") for option in arguments.options):
        return _guess_for(None)

    if only_reads:
        return None
    if _is_upload(arguments):
        return _guess_for("upload")
    if verb is None:
        return None
    if any(word in _MIGRATION for word in verb.objects):
        return None if is_in(verb.word, "scaffolding_verbs") else _guess_for("migrate")
    points = _points(verb, command, arguments, places) + (_PRIVILEGED if is_privileged else 0)
    return _guess_for(verb.word) if points >= _ENOUGH else None


def _points(verb: Verb, command: Command, arguments: Arguments, places: Places) -> int:
    worth = verbs.changing_verbs().get(verb.word, 0)
    points = worth + _remote_signs(verb, command, arguments)
    if is_in(command.program, "task_runners"):  # most tasks are local, so even a strong verb needs one more sign
        if worth < _ENOUGH:
            return 0
        points -= 1
    elif is_in(verb.word, "sending_verbs"):
        return points
    return points - _local_signs(verb, command, arguments, places)


def _guess_for(verb: str | None) -> Table:
    *specific, general = built_in().guesses
    return next((table for table in specific if verb in table["verbs"].split()), general)


def _values(arguments: Arguments) -> list[str]:
    """The operands, and the values of options."""
    values = [operand.text for operand in arguments.operands[:MOST_WORDS]]
    values += [option.value for option in arguments.options[:MOST_WORDS] if not option.value.startswith("-")]
    return [value[:LONGEST_WORD] for value in values]


def _objects(verb: Verb, arguments: Arguments) -> list[str]:
    """The first few operands that the verb may act on."""
    operands = arguments.operands[:MOST_WORDS]
    if verb.is_subcommand:
        operands = [each for each in operands if not each.may_be_value][1:]
    return [operand.text[:LONGEST_WORD] for operand in operands[:4]]


def _is_file_name(text: str) -> bool:
    return bool(_FILE.fullmatch(text)) and not _REMOTE_NAME.search(text)


def _is_dry_run(arguments: Arguments) -> bool:
    words = set(arguments.words)
    for option in arguments.options:
        has_value = option.value and not option.value.startswith("-")
        if option.is_on and is_in(option.name, "harmless_options"):
            return True
        # It must be a word of its own, because the `-n` in `-name` is none.
        if is_in(option.name, "harmless_flags") and not has_value and option.name in words:
            return True
    return False


def _only_reads(verb: Verb, arguments: Arguments) -> bool:
    if is_in(verb.word, "reading_verbs"):
        return not any(is_in(f"{verb.word}-{noun.removesuffix('s')}", "changing_phrases") for noun in verb.objects)
    return _is_download(verb, arguments)


def _has_local_database(command: Command, arguments: Arguments, places: Places) -> bool:
    """Whether it works on a database file in the workspace."""
    values = _values(arguments)
    databases = (value for value in values if value.endswith((".db", ".sqlite", ".sqlite3", ".duckdb")))
    return any(places.is_inside(command.path(each)) for each in databases) and not any(map(_REMOTE_NAME.search, values))


def _has_writing_statement(command: Command, arguments: Arguments) -> bool:
    values = _values(arguments)
    if command.stdin and verbs.is_named_like(command.program, "remote_programs"):
        values.append(command.stdin.text[:LONGEST_WORD])
    return any(map(_WRITING_STATEMENT.search, values))


def _is_download(verb: Verb, arguments: Arguments) -> bool:
    """Whether it reads from a URL and writes to a file."""
    has_url = [bool(_REMOTE_PATH.match(operand.text)) for operand in arguments.operands]
    if not any(has_url):
        return False
    if any(map(_is_file_name, arguments.values(_OUTPUT_OPTIONS))):
        return verb.word in ("restore", "backup") or is_in(verb.word, "copying_verbs")
    return is_in(verb.word, "copying_verbs") and not has_url[-1]


def _is_upload(arguments: Arguments) -> bool:
    """Whether its destination is in a bucket, as in `tool distcp dist s3://site`."""
    operands = [operand.text for operand in arguments.operands if not operand.may_be_value]
    destinations = arguments.values(_DESTINATION_OPTIONS) + operands[2:][-1:]
    return any("://" in each and is_in(each.partition("://")[0], "bucket_schemes") for each in destinations)


def _remote_signs(verb: Verb, command: Command, arguments: Arguments) -> int:
    """How many kinds of evidence say that the verb's object lies beyond the workspace."""
    options = [option.name for option in arguments.options[:MOST_WORDS]]
    keys = [each.text.partition("=")[0] for each in arguments.operands[:MOST_WORDS] if "=" in each.text]  # `user=ada`
    # `tool install --yes owner/name` is how any package manager is used.
    may_be_package = is_in(verb.word, "package_verbs") and not has_noun(verb.objects, "remote_objects")
    identifiers = [] if may_be_package else _objects(verb, arguments)
    has_rules = built_in().rules.names(command.program) and not is_in(command.program, "task_runners")
    is_client = has_rules or is_in(command.program, "service_clients")
    signs = (
        verb.follows_noun,
        has_noun(verb.objects, "remote_objects"),
        is_client or verbs.is_named_like(command.program, "remote_programs"),
        any(has_noun(words_of(name), "remote_options") for name in options + keys),
        not may_be_package and any(is_in(name, "confirming_options") for name in options),
        any(_REMOTE_NAME.search(value) and not (may_be_package and "://" in value) for value in _values(arguments)),
        any(_IDENTIFIER.fullmatch(text) and not _FILE.fullmatch(text) for text in identifiers),
        is_in(verb.word, "copying_verbs") and any(_REMOTE_PATH.match(each.text) for each in arguments.operands[-1:]),
        is_in(verb.word, "manifest_verbs") and any(value.endswith((".yaml", ".yml")) for value in _values(arguments)),
    )
    return sum(signs)


def _local_signs(verb: Verb, command: Command, arguments: Arguments, places: Places) -> int:
    """The points that evidence of local work takes away."""
    points = 0
    is_scaffolding = is_in(verb.word, "scaffolding_verbs")
    is_about_packages = is_scaffolding or is_in(verb.word, "package_verbs")
    option_words = [word for option in arguments.options[:MOST_WORDS] for word in words_of(option.name)]
    if has_noun(verb.objects, "local_objects") or (is_about_packages and has_noun(verb.objects, "package_objects")):
        points += 2  # `tool cache purge`; this also cancels the point for following a noun
    elif is_scaffolding and has_noun(option_words, "scaffolding_options"):
        points += 1  # `tool create app --template react`
    if verbs.is_named_like(command.program, "local_programs"):
        points += 2
    if not is_in(verb.word, "verbs_that_send_files"):
        objects = _objects(verb, arguments)
        if any(map(_is_file_name, objects)):
            points += 1 if verb.is_subcommand else 2  # `tool delete a.txt`, `tool --delete-tags a.mp3`
        if any(_is_workspace_file(command.path(text), places) for text in objects):
            points += 1
    if any(map(_is_file_name, arguments.values(_OUTPUT_OPTIONS))):
        points += 1
    stands_alone = not (verb.objects or arguments.options or arguments.operands[1:])
    if stands_alone and is_in(verb.word, "verbs_that_need_an_object"):
        points += 1  # `tool stop`
    is_projects_own = "/" in command.words[0] and places.is_inside(command.path(command.words[0]))
    if is_projects_own and verbs.changing_verbs().get(verb.word, 0) < _ENOUGH:
        points += 1  # `./scripts/update-snapshots.sh`
    return points


def _is_workspace_file(path: str, places: Places) -> bool:
    return UNKNOWN not in path and os.path.isfile(path) and places.is_inside(path)
