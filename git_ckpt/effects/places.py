"""Whether a path that a command writes or deletes is one that no checkpoint could bring back."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from git_ckpt.config.loader import Config
from git_ckpt.effects.command import UNKNOWN
from git_ckpt.effects.patterns import is_glob
from git_ckpt.git.repository import Repository
from git_ckpt.journal.journal import Journal
from git_ckpt.store.store import Store

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/private/tmp", "/private/var/folders")
_STREAMS = ("/dev/null", "/dev/zero", "/dev/std", "/dev/tty", "/dev/fd/", "/dev/pts/", "/proc/self/")
_MOST_MATCHES = 200


def is_within(path: str, top: str) -> bool:
    return path == top or path.startswith(top.rstrip("/") + "/")


def is_scratch(path: str) -> bool:
    return path.startswith(_STREAMS) or any(is_within(path, top) for top in _TEMPORARY)


def _real(path: str, *, follow_last: bool) -> str:
    """Symlinks are followed as far as the path is known."""
    known, unknown, rest = path.partition(UNKNOWN)
    if follow_last and not unknown:
        return os.path.realpath(path)
    directory, name = os.path.split(known)
    return os.path.join(os.path.realpath(directory), name) + unknown + rest


class Places:
    def __init__(self, repo: Repository, store: Store, journal: Journal, config: Config) -> None:
        self._repo = repo
        self._store = store
        self._journal = journal
        self._config = config
        self.root = repo.root
        self.home = os.path.expanduser("~")

    def is_inside(self, path: str) -> bool:
        return path != UNKNOWN and (is_within(path, self.root) or is_within(_real(path, follow_last=True), self.root))

    def is_outside(self, path: str, *, follow_last: bool) -> bool:
        """Whether it is known to be beyond all that checkpoints cover, and is no scratch file either."""
        if path == UNKNOWN or path.startswith(_STREAMS):
            return False
        path = _real(path, follow_last=follow_last)
        if is_within(path, self.root) or is_within(path, self._repo.common_dir):
            return False
        for included in self._config["scope.include"]:
            place = os.path.normpath(os.path.join(self.root, os.path.expanduser(included)))
            if any(is_within(path, _real(place, follow_last=each)) for each in (True, False)):  # a link and its target
                return False
        for top in filter(None, (*_TEMPORARY, os.environ.get("TMPDIR", "").rstrip("/"))):
            if is_within(path, top):
                # Where the workspace or the home directory itself lies, its neighbours are no scratch files.
                branch = os.path.join(top, path[len(top) + 1 :].partition("/")[0])
                return path != top and (is_within(self.root, branch) or is_within(self.home, branch))
        return True

    def watched(self, path: str) -> Iterator[str]:
        """The watched paths that deleting this one would take, from the workspace's root."""
        from git_ckpt.scope.tiers import Patterns

        patterns = self._config["scope.watch"]
        if path == UNKNOWN or not (patterns or self._watched_roots):
            return
        known, is_part, _ = _real(path, follow_last=False).partition(UNKNOWN)
        for each in _existing(os.path.dirname(known) if is_part else known):
            if not is_part and is_within(self.root, each):
                yield from self._watched_roots
            elif is_within(each, self.root) and (relative := each[len(self.root) + 1 :]):
                if any(is_within(relative, root) for root in self._watched_roots) or Patterns(patterns).covering(
                    os.fsencode(relative), os.path.isdir(each)
                ):
                    yield relative
                elif not is_part:
                    yield from (root for root in self._watched_roots if is_within(root, relative))

    @cached_property
    def _watched_roots(self) -> list[str]:
        """As of the last checkpoint, which knows what is over budget as well as what is configured so."""
        from git_ckpt.scope import survey
        from git_ckpt.store.items import Reason, Tier

        tip = self._journal.checkpoints.tip()
        if tip is None or tip.state is None:
            return []
        roots = survey.roots(self._store.manifests, self._store.state(tip), Tier.WATCHED)
        return [os.fsdecode(root.path) for root in roots if root.reason != Reason.SPECIAL]


def _existing(path: str) -> list[str]:
    if os.path.lexists(path):
        return [path]
    if not is_glob(path):
        return []
    from glob import iglob

    return list(islice(iglob(path), _MOST_MATCHES))
