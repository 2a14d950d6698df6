"""Settings: the user's file, then the repository's `.ckpt.toml`, then the one in the git directory."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from git_ckpt import files
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.sizes import GIB, MIB, format_size, parse_size

COMMITTED = ".ckpt.toml"
_MOST_BYTES = MIB


class ConfigError(CkptError):
    """A settings file that cannot be used."""


def _strings(value: object) -> list[str]:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return value
    raise ValueError('a list of strings, such as ["data/"]')


def _regexes(value: object) -> list[str]:
    for pattern in (patterns := _strings(value)):
        try:
            re.compile(pattern)
        except re.error as error:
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


class Setting(NamedTuple):
    check: Callable[[object], Any]  # returns the value to use, or raises ValueError with what it expects
    default: Any  # where this is a list, each file adds to it
    needs_trust: bool = False  # a committed file is not obeyed in this


SETTINGS = {
    "scope.watch": Setting(_strings, []),
    "scope.skip": Setting(_strings, []),
    "scope.capture": Setting(_strings, []),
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
    "hooks.required": Setting(_boolean, False),
    "daemon.idle_seconds": Setting(_number(0.01, 1e6), 1800, needs_trust=True),
}


class Config:
    """The value of every setting, by its dotted key."""

    def __init__(self) -> None:
        self._values = {key: setting.default for key, setting in SETTINGS.items()}
        self.warnings: list[str] = []

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def apply(self, values: Mapping[str, Any], path: str, *, trusted: bool) -> None:
        for key, value in values.items():
            if SETTINGS[key].needs_trust and not trusted:
                self.warnings.append(f"ignoring '{key}' in {path}: set it in your own settings instead")
            else:
                self._values[key] = self._values[key] + value if isinstance(value, list) else value


def user_directory() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git-ckpt")


def config_paths(repo: Repository) -> list[str]:
    return [f"{user_directory()}/config.toml", f"{repo.root}/{COMMITTED}", f"{repo.common_dir}/ckpt/config.toml"]


def load(repo: Repository, *, lenient: bool) -> Config:
    """Reads the settings.

    A broken file must not stand between a person and their undo, since it may be the very thing to undo.
    With `lenient`, its last good content is used instead, with a warning.
    """
    config = Config()
    for position, path in enumerate(config_paths(repo)):
        last_good = f"{repo.git_dir}/ckpt/last-good-{position}.toml"
        try:
            content = _read(path)
            values = parse(content, path)
            if content != (files.read_if_present(last_good) or b""):
                with suppress(OSError):
                    files.replace(last_good, content, durable=False)
        except ConfigError as error:
            if not lenient:
                raise
            config.warnings.append(f"{error.message}; going on with its last good content")
            values = {}
            with suppress(ConfigError):
                values = parse(_read(last_good), last_good)
        config.apply(values, path, trusted=os.path.basename(path) != COMMITTED)
    return config


def _read(path: str) -> bytes:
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
