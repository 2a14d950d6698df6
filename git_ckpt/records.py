"""A base for dataclasses that every command has to define, and that must therefore be quick to define.

`@dataclass` compiles up to six methods for each class. For the journal's entries and the API's results, that would
be a quarter of the time that a command takes to start. So these classes share one version of each method.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11 on, and only type checkers use it

    def dataclass_transform(**_):
        return lambda cls: cls


class _Shared:
    _names: ClassVar[frozenset[str]]
    _factories: ClassVar[dict[str, Callable[[], object]]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work one out from a signature
        made: Any = dataclass(cls, kw_only=True, init=False, repr=False, eq=False)
        cls._names = frozenset(each.name for each in fields(made))
        cls._factories = {
            each.name: each.default_factory for each in fields(made) if each.default_factory is not MISSING
        }

    def __init__(self, **values: object) -> None:
        """A field that is not given has its default, which is an attribute of the class."""
        if not self._names.issuperset(values):
            raise TypeError(f"{type(self).__name__} has no field {min(values.keys() - self._names)!r}")
        vars(self).update({name: make() for name, make in self._factories.items()}, **values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in _values(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _values(other) == _values(self)


def _values(record: Any) -> dict[str, object]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


@dataclass_transform(kw_only_default=True)
class Record(_Shared):
    """Each subclass is a dataclass whose fields are given by keyword."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class FrozenRecord(_Shared):
    """The same, but a field is changed only by making another with `dataclasses.replace`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot assign to field {name!r}")
