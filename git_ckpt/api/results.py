"""What the results of all methods have in common, and how they become JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11 on, and only type checkers use it

    def dataclass_transform(**_):
        return lambda cls: cls


# Metadata for a field, as in `size: int = field(metadata=NOT_IN_JSON)`.
NOT_IN_JSON = {"json": "never"}
IN_JSON_IF_SET = {"json": "if set"}  # the key is left out while the value is None
MERGED_INTO_JSON = {"json": "merged"}  # the value is a mapping or a result, and its keys take the place of this one


@dataclass_transform(kw_only_default=True)
class Result:
    """Each subclass is a dataclass whose attributes are the keys that `--json` prints. Paths are `str`.

    Scripts rely on those names: add to them, never rename.
    """

    def __init_subclass__(cls) -> None:
        # Every command defines all the results. So they share the three methods below, where `dataclass` would
        # compile each its own, and it is given a docstring so that it need not work one out.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(cls, kw_only=True, init=False, repr=False, eq=False)

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in _values(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _values(other) == _values(self)


def _values(result: Any) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}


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
