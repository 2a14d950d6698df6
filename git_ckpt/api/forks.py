"""`fork` and `promote`."""

from git_ckpt.api.base import Base


class ForkMethods(Base):
    pass
