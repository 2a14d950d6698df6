"""Settings: the user's file, then the repository's `.ckpt.toml`, then the one in the git directory."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from git_ckpt import files, trust
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.sizes import GIB, MIB, format_size, parse_size

COMMITTED = ".ckpt.toml"
_MOST_BYTES = MIB

ACTORS = ("shell", "agents")
MODES = ("off", "ask", "deny")  # the loosest first
KINDS = (
    *("push", "publish", "forge", "migration", "database", "http", "cloud", "cluster", "container", "remote"),
    *("service", "system", "install", "message", "outside", "watched", "mcp", "other", "unknown"),
)
HARMLESS = "none"  # the kind of a rule that says what is no effect

Check = Callable[[object], Any]  # returns the value to use, or raises ValueError with what it expects


class ConfigError(CkptError):
    """A settings file that cannot be used."""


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
    "fork.setup": Setting(_text, "", needs_trust=True),
}
_NAMED_BY = {"state": "name", "rule": "id"}  # a later file's table replaces an earlier one of the same name


def _modes(values: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """What these settings say of each actor and kind."""
    general = {(actor, kind): values.get(f"gate.{actor}") for actor in ACTORS for kind in KINDS}
    return {key: mode for key, mode in (general | values.get("gate.kinds", {})).items() if mode}


class Config:
    """The value of every setting, by its dotted key."""

    def __init__(self) -> None:
        self._values = {key: setting.default for key, setting in SETTINGS.items()}
        self._least: dict[tuple[str, str], str] = {}
        self.added_rules: list[dict[str, Any]] = []  # untrusted: they find more effects, and replace no rule
        self.warnings: list[str] = []

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def gate(self, actor: str, kind: str) -> str:
        """The gate's mode. Ask here, since the `gate` keys alone leave out what a committed file tightens."""
        mode = self["gate.kinds"].get((actor, kind), self[f"gate.{actor}"])
        return str(max(mode, self._least.get((actor, kind), mode), key=MODES.index))

    def is_gated(self, actor: str) -> bool:
        return any(self.gate(actor, kind) != "off" for kind in KINDS)

    def apply(self, values: Mapping[str, Any]) -> None:
        for actor_and_kind in _modes(values):
            self._least.pop(actor_and_kind, None)
        for key, value in values.items():
            earlier = self._values[key]
            if key in _NAMED_BY:
                value = list({table[_NAMED_BY[key]]: table for table in earlier + value}.values())
            elif isinstance(value, list | dict):
                value = earlier + value if isinstance(value, list) else earlier | value
            self._values[key] = value

    def tighten(self, values: Mapping[str, Any]) -> None:
        """Takes from untrusted settings what makes the gate stricter."""
        for key, mode in _modes(values).items():
            self._least[key] = max(mode, self._least.get(key, mode), key=MODES.index)
        rules = values.get("rule", ())
        self.added_rules += [rule for rule in rules if rule["kind"] != HARMLESS and rule not in self.added_rules]
        self._values["hooks.required"] |= values.get("hooks.required", False)

    def apply_untrusted(self, values: Mapping[str, Any], path: str) -> None:
        watched = self["scope.watch"]
        self.apply({key: value for key, value in values.items() if not SETTINGS[key].needs_trust})
        # The last match wins, and the gate guards watched paths: its negations must not undo the user's patterns.
        self._values["scope.watch"] = values.get("scope.watch", []) + watched
        self.tighten(values)
        if ignored := [key for key in values if SETTINGS[key].needs_trust and not self._is_obeyed(key, values)]:
            keys = ", ".join(f"'{key}'" for key in ignored)
            self.warnings.append(f"ignoring {keys} in {path} until 'git ckpt trust' has accepted that file")

    def _is_obeyed(self, key: str, values: Mapping[str, Any]) -> bool:
        if key == "gate.kinds":
            return all(self.gate(*each) == mode for each, mode in values[key].items())
        if key.startswith("gate."):
            return any(self.gate(key.removeprefix("gate."), kind) == values[key] for kind in KINDS)
        if key == "rule":
            return all(rule in self.added_rules for rule in values[key])
        return bool(values[key] == self[key])


def user_directory() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git-ckpt")


def settings_paths(repo: Repository) -> list[str]:
    return [f"{user_directory()}/config.toml", f"{repo.root}/{COMMITTED}", f"{repo.common_dir}/ckpt/config.toml"]


def config_paths(repo: Repository) -> list[str]:
    """Every file that the settings depend on."""
    return [*settings_paths(repo), trust.record_path(repo)]


def load(repo: Repository, *, lenient: bool) -> Config:
    """Reads the settings.

    A broken file must not stand between a person and their undo, since it may be the very thing to undo.
    With `lenient`, its last good content is used instead, with a warning.
    """
    config = Config()
    for position, path in enumerate(settings_paths(repo)):
        last_good = f"{repo.git_dir}/ckpt/last-good-{position}.toml"
        content: bytes | None
        try:
            content = read(path)
            values = parse(content, path)
            if content != (files.read_if_present(last_good) or b""):
                with suppress(OSError):
                    files.replace(last_good, content, durable=False)
        except ConfigError as error:
            if not lenient:
                raise
            config.warnings.append(f"{error.message}; going on with its last good content")
            content, values = None, {}
            with suppress(ConfigError):
                values = parse(read(last_good), last_good)
        if os.path.basename(path) != COMMITTED or (content is not None and trust.is_trusted(repo, content)):
            config.apply(values)
        else:
            with suppress(ConfigError):  # or editing the file, or deleting it, would open the gate that it closed
                config.tighten(parse(trust.last_accepted(repo), path))
            config.apply_untrusted(values, path)
    return config


def read(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ConfigError(f"{path} is not a regular file")
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MOST_BYTES:
        raise ConfigError(f"{path} is over the limit of {format_size(_MOST_BYTES)}")
    return content


def parse(content: bytes, path: str) -> dict[str, Any]:
    """The checked settings in one file's content."""
    if not content:
        return {}
    import tomli

    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        document = tomli.loads(text)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"bad TOML in {path}: {error}") from None

    values = {}
    for key, value in _flatten(document):
        if key not in SETTINGS:
            from difflib import get_close_matches

            hints = [f"did you mean '{each}'?" for each in get_close_matches(key, SETTINGS, 1)]
            raise ConfigError(f"unknown key '{key}' in {path}", *hints)
        try:
            values[key] = SETTINGS[key].check(value)
        except ValueError as expected:
            raise ConfigError(f"'{key}' in {path} must be {expected}") from None
    return values


def _flatten(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for section, table in document.items():
        if isinstance(table, dict) and any(key.startswith(f"{section}.") for key in SETTINGS):
            yield from ((f"{section}.{key}", value) for key, value in table.items())
        else:
            yield section, table
