"""What `status` says about a workspace that is on a network file system, or that containers use too."""

from git_ckpt.api.base import Core
from git_ckpt.api.results import Result
from git_ckpt.store import network


class SidesStatus(Result):
    journal_mode: str  # `wal`, or `rollback` for a store that machines may share
    reason: str | None  # why it is `rollback`
    others: list[str]  # the host names of the other sides that are recording now


def describe_sides(ws: Core) -> SidesStatus:
    from git_ckpt.doctor.storage import why_shared

    mount = network.reason(ws.store.directory)
    return SidesStatus(
        journal_mode="rollback" if mount else "wal",
        reason=why_shared(mount, ws.store.directory) if mount else None,
        others=sorted({side.host for side in ws.store.presence.others()}),
    )
