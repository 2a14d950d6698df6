"""`save`, `list`, `drop` and `scope`."""

from git_ckpt.api.base import Base


class SavingMethods(Base):
    pass
