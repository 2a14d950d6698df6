"""Tasks: handing work over."""

from git_ckpt.api.base import Base


class TaskMethods(Base):
    pass
