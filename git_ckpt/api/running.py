"""`run`."""

from git_ckpt.api.base import Base


class RunningMethods(Base):
    pass
