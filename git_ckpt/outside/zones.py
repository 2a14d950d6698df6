"""Sorts the paths outside the workspace: those that are saved, those that are only named, and those left out."""

import os
import re
from collections.abc import Iterable, Mapping
from enum import Enum
from fnmatch import translate
from itertools import chain, takewhile

from git_ckpt import paths
from git_ckpt.journal.outside_files import Unsaved
from git_ckpt.platform import files


class Zone(Enum):
    INSIDE = "inside"  # checkpoints cover it
    SAVED = "saved"
    SKIPPED = "skipped"


# A place starts with "/", "~" or a variable. One whose variable has no value is dropped.
_USUAL = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "CARGO_HOME": "~/.cargo",
}
_TEMPORARY = "/tmp /var/tmp /dev/shm $TMPDIR $XDG_RUNTIME_DIR"
_NOT_FILES = "/proc /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/pts"
_CACHES = """
    ~/.cache $XDG_CACHE_HOME /var/cache ~/.npm $npm_config_cache ~/.node-gyp ~/.pnpm-store $XDG_DATA_HOME/pnpm/store
    ~/.yarn/berry/cache ~/.bun/install/cache $CARGO_HOME/registry $CARGO_HOME/git $CARGO_HOME/.package-cache
    $CARGO_HOME/.global-cache ~/go/pkg $GOCACHE $GOMODCACHE ~/.m2/repository ~/.gradle/caches ~/.gradle/daemon
    ~/.ccache $CCACHE_DIR $PIP_CACHE_DIR $UV_CACHE_DIR ~/.nuget/packages ~/Library/Caches
"""
_AGENT_STATE = """
    ~/.claude $CLAUDE_CONFIG_DIR ~/.codex $CODEX_HOME ~/.gemini ~/.qwen ~/.copilot $COPILOT_HOME ~/.cursor ~/.factory
    $XDG_CONFIG_HOME/opencode $XDG_DATA_HOME/opencode $XDG_STATE_HOME/opencode $XDG_DATA_HOME/claude
    $XDG_STATE_HOME/claude $XDG_CONFIG_HOME/git-ckpt $XDG_STATE_HOME/git-ckpt
"""
_CREDENTIALS = """
    ~/.ssh ~/.gnupg $GNUPGHOME ~/.aws ~/.azure ~/.kube ~/.docker ~/.password-store ~/.pki ~/.terraform.d ~/.npmrc
    ~/.pypirc ~/.my.cnf ~/.vault-token ~/.gem/credentials $CARGO_HOME/credentials $CARGO_HOME/credentials.toml
    $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/glab-cli $XDG_CONFIG_HOME/github-copilot
    $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/op $XDG_CONFIG_HOME/rclone $XDG_CONFIG_HOME/sops
    $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/kwalletd $XDG_CACHE_HOME/huggingface/token /etc/ssh /etc/ssl/private
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- ~/Library/Keychains
"""
_HISTORY = "$HISTFILE $XDG_DATA_HOME/fish $XDG_DATA_HOME/atuin"

# Globs for any one name in a path. One that ends in a slash is for what lies below the name: a `.git` can be a file.
PRIVATE_NAMES = {
    **dict.fromkeys(("?*.git", ".git/"), Unsaved.REPOSITORY),
    ".claude.json*": Unsaved.AGENT_STATE,
    **dict.fromkeys((".git-credentials*", ".netrc", ".pgpass"), Unsaved.CREDENTIALS),
    **dict.fromkeys((".*_history*", ".zhistory*", ".lesshs*", ".viminf*"), Unsaved.HISTORY),
}
SKIPPED_NAMES = ("__pycache__",)


class Zones:
    """`inside` has the workspace's root, and then all else that its checkpoints cover."""

    def __init__(self, inside: Iterable[str], environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._home = os.path.realpath(environment.get("HOME") or os.path.expanduser("~"))
        self.inside = list(dict.fromkeys(inside))
        self._root = os.path.join(os.fsencode(self.inside[0]), b"")
        temporary, caches = self._places(_TEMPORARY), self._places(_CACHES)
        # Someone who works in /tmp/job/project has /tmp/job/notes.txt for a neighbour, and not for scratch.
        lived_in = [
            os.path.join(top, os.path.relpath(place, top).split("/")[0])
            for top in (*temporary, *caches)
            for place in (self.inside[0], self._home)
            if place != top and files.is_within(place, top)
        ]
        # The longest prefix of a path decides.
        self.prefixes: dict[str, Zone | Unsaved] = {
            **dict.fromkeys(lived_in, Zone.SAVED),
            **dict.fromkeys(self._places(_AGENT_STATE), Unsaved.AGENT_STATE),
            **dict.fromkeys(self._places(_CREDENTIALS), Unsaved.CREDENTIALS),
            **dict.fromkeys(self._places(_HISTORY), Unsaved.HISTORY),
            "/sys": Unsaved.SPECIAL,
            **dict.fromkeys((*temporary, *self._places(_NOT_FILES), *caches), Zone.SKIPPED),
        }
        self._names = [(re.compile(translate(glob)), reason) for glob, reason in PRIVATE_NAMES.items()]
        self._known: dict[bytes, tuple[Zone | Unsaved, bytes]] = {paths.TOP: (Zone.SAVED, paths.TOP)}

    def _places(self, table: str) -> list[str]:
        found = (real for word in table.split() for real in _spellings(self._expand(word)))
        return [place for place in dict.fromkeys(found) if place not in ("/", self._home)]

    def _expand(self, place: str) -> str:
        first, slash, rest = place.partition("/")
        if first.startswith("$"):
            value = self._environment.get(first[1:]) or _USUAL.get(first[1:])
            place = value + slash + rest if value else ""
        return self._home + place[1:] if place.startswith("~/") else place

    def of(self, path: bytes) -> Zone | Unsaved:
        return self._decide(path)[0]

    def top_of(self, path: bytes) -> bytes:
        """The path, or the directory above it, at which its zone begins."""
        return self._decide(path)[1]

    def _decide(self, path: bytes) -> tuple[Zone | Unsaved, bytes]:
        undecided = takewhile(lambda each: each not in self._known, chain([path], paths.ancestors(path)))
        for each in reversed(list(undecided)):
            parent = paths.parent(each)
            above = self._known[parent]
            if above[0] is Zone.SAVED and parent.endswith(b"/.git"):
                above = Unsaved.REPOSITORY, parent
            own = None if above[0] is Zone.INSIDE else self._begins_at(os.fsdecode(each), above[0])
            self._known[each] = (own, each) if own else above
        return self._known[path]

    def _begins_at(self, path: str, above: Zone | Unsaved) -> Zone | Unsaved | None:
        if path in self.inside:
            return Zone.INSIDE
        if path in self.prefixes or above is not Zone.SAVED:
            return self.prefixes.get(path)
        name = os.path.basename(path)
        if name in SKIPPED_NAMES:
            return Zone.SKIPPED
        if all(os.path.exists(f"{path}/{each}") for each in ("HEAD", "objects", "refs")):  # whatever it is called
            return Unsaved.REPOSITORY
        return next((reason for pattern, reason in self._names if pattern.match(name)), None)

    def relative(self, path: bytes) -> bytes:
        """An absolute path as checkpoints name it: from the root, unless it lies beyond the workspace."""
        return path.removeprefix(self._root)

    def absolute(self, path: bytes) -> bytes:
        return os.path.join(self._root, path)

    def shown(self, path: bytes) -> str:
        """With `~` for the home directory."""
        text = paths.as_text(path)
        return "~" + text.removeprefix(self._home) if text.startswith(f"{self._home}/") else text


def _spellings(path: str) -> list[str]:
    """Real paths are compared. If this one is a symlink, both the link and its target are meant."""
    if not os.path.isabs(path):
        return []
    parent, name = os.path.split(os.path.normpath(path))
    return [os.path.join(os.path.realpath(parent), name), os.path.realpath(path)]
