"""`push` and `fetch`."""

from git_ckpt.api.base import Base


class SharingMethods(Base):
    pass
