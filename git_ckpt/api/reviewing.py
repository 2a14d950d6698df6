"""`log`, `show` and `diff`."""

from git_ckpt.api.base import Base


class ReviewingMethods(Base):
    pass
