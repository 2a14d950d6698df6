"""A quicker way to make named tuples, for code that makes one for each file."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

Record = TypeVar("Record", bound=tuple[object, ...])


def maker(kind: type[Record]) -> Callable[[tuple[object, ...]], Record]:
    """`kind._make`, less its call in Python. Every field must be given."""
    return cast("Callable[[tuple[object, ...]], Record]", partial(tuple.__new__, kind))
