"""`restore`, `undo`, `redo` and `revert`."""

from git_ckpt.api.base import Base


class RestoringMethods(Base):
    pass
