"""Rebuilds a git directory from its spare. It is put together as a draft, and then renamed into its place.

Whatever is in that place is first moved into the draft, whole. So a draft that is complete is never deleted.
"""

import os
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.git import shadow
from git_ckpt.git.process import Git
from git_ckpt.git.repository import ours_in
from git_ckpt.ipc import control
from git_ckpt.paths import RECOVERY_DRAFT
from git_ckpt.platform import files
from git_ckpt.recovery import marker as markers
from git_ckpt.recovery.marker import Marker
from git_ckpt.spare import cutting, git_files, mirror, objects, vault_files
from git_ckpt.spare import directory as spares
from git_ckpt.spare.directory import ID_FILE, Record, Spare
from git_ckpt.spare.git_files import REPLACED
from git_ckpt.store import replica


def draft_beside(git_dir: str) -> str:
    """It is called `.git`, so that no repository around it can stage what it holds."""
    return f"{os.path.dirname(git_dir)}/{RECOVERY_DRAFT}/.git"


def git_in(git_dir: str) -> Git:
    return Git(git_dir, {"GIT_DIR": git_dir, "GIT_WORK_TREE": git_dir})


def assemble(spare: Spare, record: Record, draft: str, *, is_copy: bool) -> None:
    """Fills an empty draft. A copy is a repository of its own, which has none of the original's worktrees."""
    mirror.copy_tree(spare.git, draft, git_files.is_immutable)
    markers.remove(ours_in(draft))
    for directory in ("refs", "objects/pack", "objects/info"):
        os.makedirs(f"{draft}/{directory}", exist_ok=True)
    os.makedirs(ours_in(draft), exist_ok=True)
    os.chmod(ours_in(draft), 0o700)

    # What a history rewrite has removed stays in the spare, until a restore asks for it.
    names = objects.all_names(spare.objects) - (set() if is_copy else objects.own_packs(spare, objects.KEPT))
    objects.put_back_files(spare, f"{draft}/objects", names)
    if alternates := files.read_if_present(f"{spare.directory}/alternates"):
        files.replace(f"{draft}/objects/info/alternates", alternates)
    replica.copy_database(spare.store, ours_in(draft))
    vault_files.put_back(spare, ours_in(draft), vault_files.held(spare))
    if is_copy:
        mirror.remove(f"{draft}/worktrees")
        git_in(draft).run("config", "--file", f"{draft}/config", "--unset", "core.worktree", accept=(0, 5))
    if record.uncopied or alternates:
        _complete_objects(draft, record.git_dir)


def _complete_objects(draft: str, git_dir: str) -> None:
    """The spare lacks objects that a remote has. A fresh clone in the repository's place can supply them."""
    for name in sorted(objects.all_names(f"{git_dir}/objects"), reverse=True):
        os.makedirs(os.path.dirname(target := f"{draft}/objects/{name}"), exist_ok=True)
        mirror.link_or_copy(f"{git_dir}/objects/{name}", target)
    if not cutting.is_connected(git_in(draft)):
        urls = git_in(draft).text("config", "--get-regexp", r"^remote\..*\.url$", accept=(0, 1)).splitlines()
        url = urls[0].partition(" ")[2] if urls else "URL"
        raise CkptError(
            "the spare lacks objects that a remote or an alternate had, so nothing was changed",
            f"in '{os.path.dirname(git_dir)}', run 'git init' and 'git fetch {url} \"+refs/*:refs/fetched/*\"'",
            "then run 'git ckpt recover' there",
        )


def rebuild(spare: Spare, record: Record, root: str, git_dir: str, marker: Marker, *, is_copy: bool) -> None:
    """Leaves a git directory at `git_dir`, with `marker` in it. It may be the second attempt."""
    draft = draft_beside(git_dir)
    os.makedirs(root, exist_ok=True)
    if markers.read(ours_in(draft)) is None:
        mirror.remove(draft)
        os.makedirs(draft)
        try:
            assemble(spare, record, draft, is_copy=is_copy)
        except CkptError:
            mirror.remove(os.path.dirname(draft))
            raise
        if not is_copy:
            files.replace(f"{ours_in(draft)}/{ID_FILE}", spare.id.encode())
        files.sync_file_systems([draft])
        marker.write(ours_in(draft))
    for path in dict.fromkeys((git_dir, f"{root}/.git")):
        if os.path.lexists(path):
            _move_into(draft, path, spare)
    if not is_copy:
        spare.write(record._replace(stamp=spares.stamp_in(ours_in(draft)), is_superseded=False))
    if git_dir not in (f"{root}/.git", os.path.realpath(shadow.git_dir_of(root))):
        point_at(root, git_dir)
    os.rename(draft, git_dir)
    files.sync(os.path.dirname(git_dir))


def _move_into(draft: str, path: str, spare: Spare) -> None:
    """Saves a git directory that is in the way, or a file that points to one."""
    if os.path.isdir(path) and not os.path.islink(path):
        control.stop_all(path)
        with suppress(CkptError):
            if (theirs := spares.of_store(path)) and theirs[0].id != spare.id:
                theirs[0].write(theirs[1]._replace(is_superseded=True))
    os.makedirs(f"{draft}/{REPLACED}", exist_ok=True)
    os.rename(path, f"{draft}/{REPLACED}/{len(os.listdir(f'{draft}/{REPLACED}')) + 1}.git")


def replaced_in(git_dir: str) -> list[str]:
    return [f"{git_dir}/{REPLACED}/{name}" for name in files.names_in(f"{git_dir}/{REPLACED}")]


def remove_draft_directory(git_dir: str) -> None:
    with suppress(OSError):
        os.rmdir(os.path.dirname(draft_beside(git_dir)))


def point_at(root: str, git_dir: str) -> None:
    """Gives a worktree the `.git` file that names its git directory."""
    draft = f"{root}/{RECOVERY_DRAFT}"
    os.makedirs(draft, exist_ok=True)
    files.replace(f"{draft}/pointer", os.fsencode(f"gitdir: {git_dir}\n"))
    os.chmod(f"{draft}/pointer", 0o644)
    os.rename(f"{draft}/pointer", f"{root}/.git")
    with suppress(OSError):
        os.rmdir(draft)
