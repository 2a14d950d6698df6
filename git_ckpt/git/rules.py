"""git's ignore and attribute rules, as git itself applies them."""

import os
from collections.abc import Callable, Sequence

from git_ckpt.git.process import GitError, nul_joined, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files

RULE_FILES = (b".gitignore", b".gitattributes")


def ignored(repo: Repository, paths: Sequence[bytes]) -> dict[bytes, str]:
    """Those paths that a rule ignores, tracked or not, each with the rule as `file:line:pattern`."""
    if not paths:
        return {}
    # Without "./", a leading colon would be read as pathspec magic.
    request = nul_joined([b"./" + path for path in paths])
    try:
        answer = repo.git.run(
            "check-ignore", "--no-index", "-v", "-z", "--stdin", stdin=request, env={"GIT_FLUSH": "0"}, accept=(0, 1)
        )
    except GitError as error:
        if "beyond a symbolic link" not in error.stderr:
            raise
        # A directory has become a link since the scan. What was in it is kept private.
        half = len(paths) // 2
        return ignored(repo, paths[:half]) | ignored(repo, paths[half:]) if half else {paths[0]: ""}
    fields = nul_split(answer)
    return {
        fields[at + 3][2:]: os.fsdecode(b":".join(fields[at : at + 3]))
        for at in range(0, len(fields), 4)
        if not fields[at + 2].startswith(b"!")
    }


def ask_filtered(repo: Repository, paths: Sequence[bytes]) -> Callable[[], set[bytes]]:
    """Starts git on finding the paths that have a `filter` attribute. Returns a function that waits for them."""
    if not paths:
        return set
    running = repo.git.start("check-attr", "-z", "--stdin", "filter", stdin=nul_joined(paths), env={"GIT_FLUSH": "0"})

    def answer() -> set[bytes]:
        fields = nul_split(running.finish())
        pairs = zip(fields[::3], fields[2::3], strict=True)
        return {path for path, value in pairs if value not in (b"unspecified", b"unset")}

    return answer


def outside_rule_files(repo: Repository) -> list[str]:
    """The ignore and attribute files that are not in the worktree."""
    defaults = os.path.join(files.config_home(), "git")
    return [
        f"{repo.common_dir}/info/exclude",
        f"{repo.common_dir}/info/attributes",
        *(
            os.path.join(repo.root, os.path.expanduser(repo.settings.get(key, f"{defaults}/{name}")))
            for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes"))
        ),
    ]
