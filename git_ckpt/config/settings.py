"""Every setting: its default, how its value is checked, and whether a committed file may set it."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from git_ckpt.sizes import GIB, MIB, parse_size

ACTORS = ("shell", "agents")
MODES = ("off", "ask", "deny")  # the loosest first
KINDS = (
    *("push", "publish", "forge", "migration", "database", "http", "cloud", "cluster", "container", "remote"),
    *("service", "system", "install", "message", "outside", "watched", "destructive", "mcp", "other", "unknown"),
)
HARMLESS = "none"  # the kind of a rule that says what is no effect

Check = Callable[[object], Any]  # returns the value to use, or raises ValueError with what it expects


def _strings(value: object) -> list[str]:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return value
    raise ValueError('a list of strings, such as ["data/"]')


def _patterns(value: object) -> list[str]:
    for pattern in (patterns := _strings(value)):
        if pattern.lstrip("!").startswith("./"):  # in a .gitignore, that silently matches nothing
            raise ValueError(f"gitignore patterns: for '{pattern}', write '{pattern.replace('./', '/', 1)}'")
    return patterns


def _regexes(value: object) -> list[str]:
    for pattern in (patterns := _strings(value)):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"a list of regular expressions, but '{pattern}' has {error}") from None
    return patterns


def _size(value: object) -> int:
    size = parse_size(value) if isinstance(value, str) else value
    if type(size) is int and size >= 0:
        return size
    raise ValueError('a size, such as "2 GiB"')


def _number(least: float, most: float) -> Callable[[object], float]:
    def check(value: object) -> float:
        if isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most:
            return value
        raise ValueError(f"a number from {least:g} to {most:,.0f}")

    return check


def _boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise ValueError("true or false")


def _text(value: object) -> str:
    if isinstance(value, str) and value.strip() and "\0" not in value:
        return value
    raise ValueError("a string that is not empty")


def _directory(value: object) -> str:
    if isinstance(value, str) and value.startswith(("/", "~/")) and "\0" not in value:
        return value
    raise ValueError("a path that begins with / or ~/")


def _texts(value: object) -> list[str]:
    with suppress(ValueError):
        return [_text(each) for each in (value if isinstance(value, list) else [value])]
    raise ValueError("a string or a list of strings, none of them empty")


def _one_of(*choices: str) -> Check:
    def check(value: object) -> object:
        if value in choices:
            return value
        raise ValueError(f"one of {', '.join(choices)}")

    return check


def _table(checks: Mapping[str, Check] | Check, *required: str) -> Check:
    """A table with these keys. With a single check, it may have any."""

    def check(value: object) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("a table")
        for key in required:
            if key not in value:
                raise ValueError(f"a table that has '{key}'")
        checked = {}
        for key, each in value.items():
            if not callable(checks) and key not in checks:
                raise ValueError(f"a table with keys among {', '.join(checks)}, but it has '{key}'")
            try:
                checked[key] = (checks if callable(checks) else checks[key])(each)
            except ValueError as expected:
                raise ValueError(f"a table whose '{key}' is {expected}") from None
        return checked

    return check


def _tables(checks: Mapping[str, Check], name: str, *required: str) -> Check:
    """An array of tables, which differ in their key `name`."""

    def check(value: object) -> list[dict[str, Any]]:
        if not isinstance(value, list):
            raise ValueError("an array of tables, each headed by its name in double brackets")
        tables = [_table(checks, name, *required)(each) for each in value]
        if len({table[name] for table in tables}) < len(tables):
            raise ValueError(f"tables that each have a different '{name}'")
        return tables

    return check


def _kind_modes(value: object) -> dict[tuple[str, str], str]:
    """`push = "ask"` or `push = { agents = "deny" }`, as a mode for each actor and kind."""

    def by_actor(modes: object) -> Any:
        mode = _one_of(*MODES)
        if isinstance(modes, dict):
            return _table(dict.fromkeys(ACTORS, mode))(modes)
        return dict.fromkeys(ACTORS, mode(modes))

    kinds = _table(dict.fromkeys(KINDS, by_actor))(value)
    return {(actor, kind): mode for kind, modes in kinds.items() for actor, mode in modes.items()}


def _rules(value: object) -> Any:
    keys: dict[str, Check] = {"id": _text, "kind": _one_of(*KINDS, HARMLESS), "reason": _text}
    rules = _tables(keys | dict.fromkeys(("match", "unless", "tools"), _texts), "id", "kind")(value)
    if not all(rule.get("match") or rule.get("tools") for rule in rules):
        raise ValueError("a table that has 'match' or 'tools'")
    return rules


_STATE_KEYS = ("name", "preset", "url", "path", "fingerprint", "capture", "restore", "rule")


class Setting(NamedTuple):
    check: Check
    default: Any  # where this is a list or a table, each file adds to it
    needs_trust: bool = False  # a committed file is obeyed in this only once its content is accepted


SETTINGS = {
    "scope.watch": Setting(_patterns, []),
    "scope.skip": Setting(_patterns, []),
    "scope.capture": Setting(_patterns, []),
    "scope.include": Setting(_strings, [], needs_trust=True),
    "scope.max_size": Setting(_size, 2 * GIB),
    "scope.large_file": Setting(_size, 8 * MIB),
    "scope.max_seconds": Setting(_number(0, 86_400), 120),
    "scope.max_files": Setting(_number(1, 1e9), 5_000_000),
    "vault.max_size": Setting(_size, 5 * GIB, needs_trust=True),
    "vault.keep_free_percent": Setting(_number(0, 100), 10, needs_trust=True),
    "spare.enabled": Setting(_boolean, True, needs_trust=True),
    "spare.directory": Setting(_directory, "", needs_trust=True),
    "spare.max_size": Setting(_size, 5 * GIB, needs_trust=True),
    "gc.max_days": Setting(_number(0, 36_500), 30, needs_trust=True),
    "gc.max_count": Setting(_number(1, 1e9), 20_000, needs_trust=True),
    "gc.auto": Setting(_boolean, True, needs_trust=True),
    "journal.redact": Setting(_regexes, []),
    "hooks.deadline": Setting(_number(0.01, 600), 2, needs_trust=True),
    "hooks.required": Setting(_boolean, False, needs_trust=True),
    "daemon.idle_seconds": Setting(_number(0.01, 1e6), 1800, needs_trust=True),
    "gate.shell": Setting(_one_of(*MODES), "off", needs_trust=True),
    "gate.agents": Setting(_one_of(*MODES), "off", needs_trust=True),
    "gate.kinds": Setting(_kind_modes, {}, needs_trust=True),
    "rule": Setting(_rules, [], needs_trust=True),
    "compensate": Setting(_table(_text), {}, needs_trust=True),
    "state": Setting(_tables(dict.fromkeys(_STATE_KEYS, _text), "name"), [], needs_trust=True),
    "observe.run": Setting(_boolean, False, needs_trust=True),
    "mcp.undo_others": Setting(_boolean, False, needs_trust=True),
    "fork.setup": Setting(_text, "", needs_trust=True),
}
