"""Checks where the store lies, and who else uses it: network file systems, containers and other users."""

import os
import shlex
from collections.abc import Iterator

from git_ckpt.config import enabling
from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.ipc import sides as daemon_sides
from git_ckpt.platform import mounts, sides
from git_ckpt.store import network
from git_ckpt.store.items import Tier
from git_ckpt.workspace import Workspace


def why_shared(mount: network.Mount, directory: str) -> str:
    if mounts.network_type(directory):
        return f"it is on {mount.type}"
    return f"{mount.host} has had it mounted over {mount.type}"


def mode(ws: Workspace) -> Iterator[Finding]:
    directory = ws.store.directory
    if (mount := network.reason(directory)) is None:
        yield Finding("storage", OK, "the store is on a local disk, and its journal is in WAL mode")
    else:
        detail = f"the store has a rollback journal, and one machine uses it at a time: {why_shared(mount, directory)}"
        if mounts.network_type(directory):
            yield Finding("storage", NOTE, detail, "hooks are faster on a local disk, or in a container's volume")
        else:
            marker = shlex.quote(f"{directory}/{network.MARKER}")
            yield Finding("storage", NOTE, detail, f"if no other machine has it mounted any more: rm {marker}")
    if (spare := ws.spare.current()) and (mount := network.reason(spare.store)):
        yield Finding("spare", OK, f"it has a rollback journal: {why_shared(mount, spare.store)}")


def problems(ws: Workspace) -> Iterator[Finding]:
    if enabling.enabled_since(ws.repo) is not None and not enabling.is_for_this_user(ws.repo):
        fix = "git ckpt enable" if os.geteuid() == 0 else "work as its owner"
        yield Finding("hooks", PROBLEM, "the repository is another user's, so this user's hooks do nothing", fix)
    if ws.store.db.is_shared or daemon_sides.has_several(ws.worktree.own_dir):
        for path in _captured_mounts(ws):
            yield Finding(
                "mounts",
                PROBLEM,
                f"'{path}' is a mount on {sides.ours().host}, and an undo could fill it with another side's files",
                f"add '/{path}' to 'scope.skip' in the git directory's ckpt/config.toml",
            )


def _captured_mounts(ws: Workspace) -> Iterator[str]:
    tip = ws.journal.checkpoints.tip()
    if not (tip and tip.state):
        return
    top = os.fsencode(f"{ws.repo.root}/")
    for path in sorted(point.removeprefix(top) for point in mounts.points() if point.startswith(top)):
        item = ws.store.manifests.lookup(ws.store.state(tip).manifest, path)
        if item and item.tier in (Tier.GIT, Tier.VAULT):
            yield os.fsdecode(path)
