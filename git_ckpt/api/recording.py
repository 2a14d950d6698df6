"""Recording what a Python program does."""

from git_ckpt.api.base import Base


class RecordingMethods(Base):
    pass
