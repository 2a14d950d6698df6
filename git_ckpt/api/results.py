"""What the results of all methods have in common, and how they become JSON."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Any

from git_ckpt.records import Record

# Metadata for a field, as in `size: int = field(metadata=NOT_IN_JSON)`.
NOT_IN_JSON = {"json": "never"}
IN_JSON_IF_SET = {"json": "if set"}  # the key is left out while the value is None
MERGED_INTO_JSON = {"json": "merged"}  # the value is a mapping or a result, and its keys take the place of this one


class Result(Record):
    """Each subclass is a dataclass whose attributes are the keys that `--json` prints. Paths are `str`.

    Scripts rely on those names: add to them, never rename.
    """


def to_json(value: Any) -> Any:
    """A result, or a list of results, as the dicts and lists that `--json` prints."""
    if value is None or isinstance(value, str | int):  # most are, and the test for a mapping is slow
        return value
    if isinstance(value, Result):
        return _document(value)
    if isinstance(value, Mapping):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    return value


def _document(result: Any) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, metadata in _keys_of(result.__class__):
        value = getattr(result, name)
        if metadata == MERGED_INTO_JSON:
            document.update(to_json(value) or {})
        elif not (metadata == IN_JSON_IF_SET and value is None):
            document[name] = to_json(value)
    return document


@cache
def _keys_of(cls: Any) -> list[tuple[str, dict[str, str]]]:
    return [(field.name, dict(field.metadata)) for field in fields(cls) if field.metadata != NOT_IN_JSON]
