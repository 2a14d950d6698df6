"""`gc`, `fsck` and `purge`."""

from git_ckpt.api.base import Base


class MaintenanceMethods(Base):
    pass
