"""Turning hooks on and off, installing them, and checking the set-up."""

from git_ckpt.api.base import Base


class SetupMethods(Base):
    pass
