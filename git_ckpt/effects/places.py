"""Whether a path that a command writes or deletes is one that no checkpoint could bring back."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from git_ckpt.config.loader import Config
from git_ckpt.effects.command import UNKNOWN, Command, is_glob
from git_ckpt.git.repository import Repository
from git_ckpt.journal.journal import Journal
from git_ckpt.platform.files import is_within
from git_ckpt.store.store import Store

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", "/private/tmp", "/private/var/folders")
_CACHES_IN_HOME = (
    *(".cache", ".npm", ".pnpm-store", ".local/share/pnpm/store", ".yarn/berry/cache", ".bun/install/cache", ".ccache"),
    *(".cargo/registry", ".cargo/git", ".gradle/caches", ".m2/repository", ".nuget/packages", "go/pkg/mod"),
    *("Library/Caches", "Library/Developer/Xcode/DerivedData"),
)
_STREAMS = ("/dev/null", "/dev/zero", "/dev/std", "/dev/tty", "/dev/fd/", "/dev/pts/", "/proc/self/")
_VITAL_IN_GIT = ("HEAD", "objects", "refs", "packed-refs", "reftable", "logs", "worktrees", "modules", "lfs", "ckpt")
_MOST_MATCHES = 200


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
    """Says where an absolute path lies. `follow_last` is whether the command follows a symlink at its end."""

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
        """Whether it is known to lie beyond all that checkpoints cover, and is neither temporary nor in a cache."""
        if path == UNKNOWN or path.startswith(_STREAMS):
            return False
        path = _real(path, follow_last=follow_last)
        if is_within(path, self.root) or is_within(path, self._repo.common_dir):
            return False
        for included in self._config["scope.include"]:
            place = os.path.normpath(os.path.join(self.root, os.path.expanduser(included)))
            if any(is_within(path, _real(place, follow_last=each)) for each in (True, False)):  # a link and its target
                return False
        for cache in self._caches:
            # Some tools put their checkouts in a cache directory, and those are no more disposable than any other.
            if is_within(path, cache) and not is_within(self.root, cache) and not is_within(self.home, cache):
                return False
        configured = (os.environ.get(name, "").rstrip("/") for name in ("TMPDIR", "XDG_RUNTIME_DIR"))
        for top in filter(None, (*_TEMPORARY, *configured)):
            if is_within(path, top):
                # If the workspace or the home directory is itself in there, the files around it are not temporary.
                branch = os.path.join(top, path[len(top) + 1 :].partition("/")[0])
                return path != top and (is_within(self.root, branch) or is_within(self.home, branch))
        return True

    @cached_property
    def _caches(self) -> list[str]:
        home = os.path.realpath(self.home)
        caches = [os.path.join(home, name) for name in _CACHES_IN_HOME]
        configured = os.environ.get("XDG_CACHE_HOME", "")
        return [*caches, os.path.realpath(configured)] if os.path.isabs(configured) else caches

    def takes_repository(self, path: str) -> bool:
        """Whether deleting this would take the workspace, its `.git`, or a part of that which git cannot do without."""
        if UNKNOWN in path:
            return False
        for each in _existing(_real(path, follow_last=False)):
            if is_within(f"{self.root}/.git", each) or is_within(self._repo.common_dir, each):
                return True
            inside = each.removeprefix(f"{self._repo.common_dir}/")
            if inside.partition("/")[0] in _VITAL_IN_GIT and not inside.endswith(".lock"):
                return True
        return False

    def shown(self, path: str) -> str:
        """With `~` for the home directory."""
        return "~" + path.removeprefix(self.home) if path.startswith(f"{self.home}/") else path

    def has_own_program(self, command: Command) -> bool:
        """Whether the command's program lies in the workspace. With PATH unknown, a `.venv` is taken to be in use."""
        name = command.words[0]
        if "/" in name:
            return not self.is_outside(command.path(name), follow_last=False)
        if command.search_path is None:
            return any(os.path.exists(f"{self.root}/{each}/pyvenv.cfg") for each in (".venv", "venv"))
        directories = [command.path(each) for each in command.search_path.split(":")]
        for directory in directories:
            if len(directories) == 1 or os.path.isfile(f"{directory}/{name}"):
                return not self.is_outside(directory, follow_last=True)
        return False

    def watched(self, path: str) -> Iterator[str]:
        """The watched paths that deleting this one would take, from the workspace's root."""
        from git_ckpt.scope.tiers import Patterns

        patterns = self._config["scope.watch"]
        if path == UNKNOWN or not (patterns or self._watched_roots):
            return
        known, unknown, _ = _real(path, follow_last=False).partition(UNKNOWN)
        # For `dir/$name`, all that we know is that something in `dir` goes.
        is_deleted_whole = not unknown
        for each in _existing(known if is_deleted_whole else os.path.dirname(known)):
            if is_deleted_whole and is_within(self.root, each):
                yield from self._watched_roots
            elif each != self.root and is_within(each, self.root):
                relative = each[len(self.root) + 1 :]
                is_in_watched_root = any(is_within(relative, root) for root in self._watched_roots)
                if is_in_watched_root or Patterns(patterns).covering(os.fsencode(relative), os.path.isdir(each)):
                    yield relative
                elif is_deleted_whole:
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
    """The path if it exists, or else what it matches as a glob."""
    if os.path.lexists(path):
        return [path]
    if not is_glob(path):
        return []
    from glob import iglob

    return list(islice(iglob(path), _MOST_MATCHES))
