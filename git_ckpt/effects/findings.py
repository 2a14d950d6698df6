"""An effect that was found, and the user's own rules for finding more."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from git_ckpt.config.loader import Config
from git_ckpt.effects.rulebook import Index, Table


class Finding(NamedTuple):
    kind: str
    rule: str
    reason: str
    details: tuple[str, ...] = ()  # paths from the line, so perhaps secret
    is_delegated: bool = False  # it happens under `git ckpt run`, which journals it
    is_later: bool = False  # it comes only after every restore on the line

    @classmethod
    def of(cls, rule: Table) -> "Finding":
        return cls(rule["kind"], rule["id"], rule.get("reason") or f"matches the rule '{rule['id']}'")


@lru_cache(1)
def own_rules(config: Config) -> tuple[Index, Index]:
    """The trusted ones, and those that may only add findings."""
    return Index(config["rule"]), Index(config.added_rules)


def not_replaced(tables: Iterable[Table], own: Index) -> Iterator[Table]:
    return (table for table in tables if all(table["id"] != each["id"] for each in own.tables))
