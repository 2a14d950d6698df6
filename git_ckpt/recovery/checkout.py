"""Has git fill an empty worktree with what the index holds, since it does that several times faster than a restore.

This is only a head start. The restore that follows reads every file, and corrects whatever differs.
"""

import os

from git_ckpt.git.process import Git, configured
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files, threads
from git_ckpt.spare import mirror

_NO_CONVERSION = b"* -text -eol -filter -ident -working-tree-encoding\n"
_WORKERS = 2 * threads.COUNT  # each spends part of its time waiting for the file system
_SETTINGS = (f"checkout.workers={_WORKERS}", "core.autocrlf=false", "core.sparseCheckout=false", "core.bare=false")


def check_out(repo: Repository, tree: str) -> None:
    """Also replaces the index, with one of `tree` that knows the files' stats. No filter or conversion runs."""
    scratch = f"{repo.own_dir}/checkout"  # a git directory of its own, whose attributes overrule the project's
    mirror.remove(scratch)
    os.makedirs(f"{scratch}/info")
    try:
        Git(scratch, {"GIT_DIR": scratch}).run(
            "init", "--quiet", "--bare", "--template=", f"--object-format={repo.object_format}"
        )
        files.replace(f"{scratch}/info/attributes", _NO_CONVERSION, durable=False)
        git = Git(repo.root, {"GIT_DIR": scratch, "GIT_WORK_TREE": repo.root}).writing_objects_to(
            f"{repo.common_dir}/objects"
        )
        git.run(*configured(*_SETTINGS), "read-tree", "--reset", "-u", tree)
        os.rename(f"{scratch}/index", f"{repo.git_dir}/index")
    finally:
        mirror.remove(scratch)
