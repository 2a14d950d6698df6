"""A record is a dataclass, whichever of its uses comes first."""

from dataclasses import asdict, field, fields, is_dataclass, replace

import pytest

from git_ckpt.records import FrozenRecord


@pytest.mark.parametrize("first_use", [is_dataclass, fields, lambda cls: cls(name="first")])
def test_a_subclass_can_be_used_before_its_base(first_use):
    class Base(FrozenRecord):
        name: str
        paths: list = field(default_factory=list)
        size: int = field(default=1)

    class Derived(Base):
        exit: int = 0

    assert first_use(Derived)
    assert asdict(replace(Derived(name="a"), exit=2)) == {"name": "a", "paths": [], "size": 1, "exit": 2}
    assert asdict(Base(name="b")) == {"name": "b", "paths": [], "size": 1}
    with pytest.raises(TypeError, match="no field 'exit'"):
        Base(name="b", exit=2)
