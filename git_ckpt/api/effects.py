"""Effects beyond the files, and the approval gate."""

from git_ckpt.api.base import Base


class EffectMethods(Base):
    pass
