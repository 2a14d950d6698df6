"""Whether what a database client or an interpreter is given could write. A query must be known to only read."""

import re
from collections.abc import Iterator

from git_ckpt.effects.command import UNKNOWN, Arguments, Command, read_small
from git_ckpt.effects.rulebook import Table

_MOST_BYTES = 64 << 10

_SQL_QUOTED_OR_COMMENT = r"""(?s)'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?(?:\*/|\Z)"""
_SQL_READS = (
    r"\(*\s*(?:select|with|show|explain|desc|describe|values|table|use|begin|start|commit|rollback|end|help|exists"
    r"|set(?!\s+(?:global|password|persist))|pragma(?![^=]*=)|\\?copy\b.*\bto)\b"
    r"|\\(?!i|copy|!|gexec)|\.(?!import|read|restore|shell|system)"
)
_SQL_WRITES = (
    r"\b(?:insert\s+into|(?<!for )update\s+[\w.?]+(?:\s+\w+){0,2}\s+set|delete\s+from|merge\s+into|into\s+[\w?]"
    r"|setval|nextval|pg_terminate_backend|pg_cancel_backend|pg_reload_conf)"
)
_MONGO_WRITES = (
    r"\.(?:insert|update|delete|remove|replace|drop|create|rename|save|bulkWrite|findOneAnd|findAndModify|grant"
    r"|revoke|shutdown|initiate|reconfig|runCommand|adminCommand)\w*\s*\(|\$out\b|\$merge\b|\bload\("
)
_REDIS_READS = (
    r"(?:ping|echo|info|m?get|getrange|getbit|keys|[hsz]?scan|exists|type|p?ttl|strlen|dbsize|monitor|time|role"
    r"|select|auth|dump|object|randomkey|lastsave|p?subscribe|pubsub|command|h(?:m?get|getall|keys|vals|len|exists)"
    r"|l(?:range|len|index)|s(?:members|ismember|card|inter|union|diff)|z(?:(?:rev)?ran(?:ge|k)(?:by\w+)?|card|count"
    r"|score)|x(?:len|(?:rev)?range|info|read|pending)|json\.get|ft\.(?:search|info)|(?:config|slowlog) get"
    r"|client (?:list|info)|memory (?:usage|stats|doctor)|cluster (?:info|nodes|slots))(?:\s|$)"
)
_CODE_SENDS = (
    r"\b(?:requests|httpx|axios)\.(?:post|put|patch|delete)\s*\("
    r"|\bmethod['\"]?\s*[:=]\s*['\"](?i:post|put|patch|delete)['\"]"
)


def _sql_writes(text: str) -> bool:
    # Comments become a space, and quoted text a question mark.
    text = re.sub(_SQL_QUOTED_OR_COMMENT, lambda match: " " if match[0][0] in "-/" else "?", text).lower()
    parts = re.split(r";|(?m:^[ \t]*([\\.].*)$)", text)  # a client's own commands end with their line
    for statement in (part.strip() for part in parts if part and not part.isspace()):
        is_only_planned = statement.startswith("explain") and "analy" not in statement
        if not is_only_planned and (not re.match(_SQL_READS, statement, re.S) or re.search(_SQL_WRITES, statement)):
            return True
    return False


def _mongo_writes(text: str) -> bool:
    return text.lstrip().startswith(UNKNOWN) or re.search(_MONGO_WRITES, text) is not None


def _redis_writes(text: str) -> bool:
    return not all(re.match(_REDIS_READS, line.strip().lower()) for line in text.strip().split("\n"))


def _code_sends(text: str) -> bool:
    """Unlike a query, a program is harmless unless it is seen not to be."""
    return re.search(_CODE_SENDS, text) is not None


_LANGUAGES = {"sql": _sql_writes, "mongo": _mongo_writes, "redis": _redis_writes, "code": _code_sends}


def may_write(query: Table, command: Command, arguments: Arguments) -> bool:
    """`query` is a rule's table of that name. A session at the terminal may write anything."""
    texts = list(_texts_in_arguments(query, command, arguments)) or [_input(command)]
    return any(map(_LANGUAGES[query["language"]], texts))


def _texts_in_arguments(query: Table, command: Command, arguments: Arguments) -> Iterator[str]:
    yield from arguments.values(query.get("text", "-"))
    for name in arguments.values(query.get("file", "-")):
        yield _input(command) if name == "-" else _content(command.path(name))
    if "from_operand" in query and (operands := arguments.operands[query["from_operand"] - 1 :]):
        separator = " " if query["language"] == "redis" else "\n;"  # redis-cli's operands make one command
        yield separator.join(operand.text for operand in operands)


def _input(command: Command) -> str:
    if command.stdin is None:
        return UNKNOWN
    return _content(command.stdin.file) if command.stdin.file else command.stdin.text


def _content(path: str) -> str:
    return read_small(path, _MOST_BYTES) or UNKNOWN
