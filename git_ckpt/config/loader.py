"""Settings: the user's file, then the repository's `.ckpt.toml`, then the one in the git directory."""

import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from git_ckpt.config import authors, trust
from git_ckpt.config.settings import ACTORS, HARMLESS, KINDS, MODES, SETTINGS
from git_ckpt.errors import CkptError, did_you_mean
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.sizes import MIB, format_size

COMMITTED = ".ckpt.toml"
_MOST_BYTES = MIB
_NAMED_BY = {"state": "name", "rule": "id"}  # a later file's table replaces an earlier one of the same name
_BUDGETS = ("scope.max_size", "scope.max_seconds", "scope.max_files")
_NAMES_NOTHING = re.compile(r"(?:[*?/. ]|\[[^\]]*\])*")  # a pattern that is all wildcards, such as `*` or `/**/*.*`
_REPEATED_GROUP = re.compile(r"(?<!\\)\)[*+{]")  # as in `(\w+\s*)+`, which can take for ever to fail


class ConfigError(CkptError):
    """A settings file that cannot be used."""


def _modes(values: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """The gate mode that these settings give each actor and kind."""
    general = {(actor, kind): values.get(f"gate.{actor}") for actor in ACTORS for kind in KINDS}
    return {key: mode for key, mode in (general | values.get("gate.kinds", {})).items() if mode}


class Config:
    """The value of every setting, by its dotted key."""

    def __init__(self) -> None:
        self._values = {key: setting.default for key, setting in SETTINGS.items()}
        self._least: dict[
            tuple[str, str], str
        ] = {}  # by actor and kind, the gate mode that an untrusted file insists on
        self.trusted_watch: list[str] = []  # the part of `scope.watch` that applies to tracked files too
        self.added_rules: list[dict[str, Any]] = []  # untrusted: they find more effects, and replace no rule
        self.held: list[authors.Value] = []  # what an agent's call wrote, and no person has trusted
        self.warnings: list[str] = []

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def gate(self, actor: str, kind: str) -> str:
        """The gate's mode. Ask here, since the `gate` keys alone leave out what a committed file tightens."""
        mode = self["gate.kinds"].get((actor, kind), self[f"gate.{actor}"])
        return str(max(mode, self._least.get((actor, kind), mode), key=MODES.index))

    def is_gated(self, actor: str) -> bool:
        return any(self.gate(actor, kind) != "off" for kind in KINDS)

    def apply(self, values: Mapping[str, Any], held: Sequence[authors.Value] = ()) -> None:
        """Obeys a trusted file, except for the values in it that are `held`."""
        if held:
            values = authors.without(values, held)
            self.held += held
            keys = ", ".join(dict.fromkeys(f"'{each.key}'" for each in held))
            self.warnings.append(
                f"ignoring what was written to {keys} in {held[0].path} during an agent's call, "
                "until a person runs 'git ckpt trust'"
            )
        self.trusted_watch += values.get("scope.watch", [])
        self._merge(values)

    def _merge(self, values: Mapping[str, Any]) -> None:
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
        """Obeys what in an untrusted file can neither do harm nor stop checkpoints, and warns of the rest."""
        watched = self["scope.watch"]
        safe = {key: self._safe_part(key, value) for key, value in values.items() if not SETTINGS[key].needs_trust}
        self._merge(safe)
        # The last match wins, and the gate guards watched paths: its negations must not undo the user's patterns.
        self._values["scope.watch"] = safe.get("scope.watch", []) + watched
        self.tighten(values)
        obeyed = {key for key in values if (safe[key] == values[key] if key in safe else self._is_obeyed(key, values))}
        if ignored := [key for key in values if key not in obeyed]:
            keys = ", ".join(f"'{key}'" for key in ignored)
            self.warnings.append(f"ignoring {keys} in {path} until 'git ckpt trust' has accepted that file")

    def _safe_part(self, key: str, value: Any) -> Any:
        """An untrusted value, without what could empty every checkpoint, or make each one fail or hang."""
        if key in _BUDGETS:
            return max(value, self[key])
        if key in ("scope.watch", "scope.skip"):
            return [pattern for pattern in value if not _NAMES_NOTHING.fullmatch(pattern)]
        if key == "journal.redact":
            return [pattern for pattern in value if not _REPEATED_GROUP.search(pattern)]
        return value

    def _is_obeyed(self, key: str, values: Mapping[str, Any]) -> bool:
        """Whether a setting that needs trust is in effect all the same."""
        if key == "gate.kinds":
            return all(self.gate(*each) == mode for each, mode in values[key].items())
        if key.startswith("gate."):
            return any(self.gate(key.removeprefix("gate."), kind) == values[key] for kind in KINDS)
        if key == "rule":
            return all(rule in self.added_rules for rule in values[key])
        return bool(values[key] == self[key])


def user_directory() -> str:
    return os.path.join(files.config_home(), "git-ckpt")


def settings_paths(repo: Repository) -> list[str]:
    return [f"{user_directory()}/config.toml", f"{repo.root}/{COMMITTED}", f"{repo.store_dir}/config.toml"]


def load(repo: Repository, *, lenient: bool, agent_at_work: authors.AgentAtWork | None = None) -> Config:
    """Reads the settings.

    A broken file must not stand between a person and their undo, since it may be the very thing to undo.
    With `lenient`, its last good content is used instead, with a warning.
    """
    config = Config()
    for position, path in enumerate(settings_paths(repo)):
        last_good = f"{repo.own_dir}/last-good-{position}.toml"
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
        is_committed = os.path.basename(path) == COMMITTED
        if not is_committed or (content is not None and trust.is_trusted(repo, content)):
            source = trust.record_path(repo) if is_committed else last_good if content is None else path
            guarded = authors.guarded_values(values, path, repo.common_dir if position else "")
            config.apply(values, [each for each in guarded if authors.is_by_agent(each, source, agent_at_work)])
        else:
            with suppress(ConfigError):  # or editing the file, or deleting it, would open the gate that it closed
                config.tighten(parse(trust.last_accepted(repo), path))
            config.apply_untrusted(values, path)
    return config


class Follower:
    """Keeps up with a repository's settings, for as long as a process lives."""

    def __init__(self, repo: Repository, agent_at_work: authors.AgentAtWork) -> None:
        self._repo = repo
        self._agent_at_work = agent_at_work
        self._paths = [*settings_paths(repo), trust.record_path(repo)]
        self._loaded: tuple[list[files.Signature], Config] | None = None
        self._is_held = self._is_current = False

    def current(self, *, lenient: bool) -> Config:
        if self._loaded and self._is_current:
            return self._loaded[1]
        signatures = [files.cache_key(path) for path in self._paths]
        if self._loaded is None or self._loaded[0] != signatures:
            self._loaded = signatures, load(self._repo, lenient=lenient, agent_at_work=self._agent_at_work)
        self._is_current = self._is_held
        return self._loaded[1]

    @contextmanager
    def holding(self) -> Iterator[None]:
        """While this lasts, the files are checked only once, so the settings cannot change."""
        was_held, self._is_held = self._is_held, True
        try:
            yield
        finally:
            self._is_held = was_held
            self._is_current &= was_held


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
            hints = did_you_mean(key, SETTINGS)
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
