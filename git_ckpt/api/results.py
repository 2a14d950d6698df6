"""What the results of all methods have in common, and how they become JSON."""

from collections.abc import Mapping
from dataclasses import fields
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
    if isinstance(value, Result):
        return _document(value)
    if isinstance(value, Mapping):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    return value


def _document(result: Any) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for field in fields(result):
        value = getattr(result, field.name)
        if field.metadata == MERGED_INTO_JSON:
            document.update(to_json(value) or {})
        elif field.metadata != NOT_IN_JSON and not (field.metadata == IN_JSON_IF_SET and value is None):
            document[field.name] = to_json(value)
    return document
