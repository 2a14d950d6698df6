"""A command's *conduct* is what it can be expected to do to the workspace."""

from dataclasses import dataclass, field
from enum import IntEnum

from git_ckpt.attribution.globs import Globs
from git_ckpt.paths import is_git_state


class Reach(IntEnum):
    """How much of the workspace a line may write to, besides its targets. Each level includes those before it."""

    NOTHING = 0
    TARGETS = 1  # only the paths that it names
    OUTPUTS = 2  # logs, bundles and the like
    UNKNOWN = 3
    BURST = 4  # any files, but all together
    SERIES = 5  # files whose names a loop works out
    ANYTHING = 6


@dataclass
class Conduct:
    """The default is that of a program about which nothing is known."""

    reach: Reach = Reach.UNKNOWN
    targets: Globs = field(default_factory=Globs)  # what it says that it will write
    early_targets: Globs = field(default_factory=Globs)  # those that it is done with before it begins to idle
    edited: Globs = field(default_factory=Globs)  # what it opens in an editor
    changes_git: bool = False
    runs_editor: bool = False
    scripts_editor: bool = False  # so an editor's temporary files may be its own
    idles: bool = False  # some part only waits, serves or checks
    begins_idle: bool = False
    ends_idle: bool = False
    is_endless: bool = False  # it runs until it is stopped

    @property
    def only_reads(self) -> bool:
        return self.reach == Reach.NOTHING and not self.runs_editor

    def explains(self, path: bytes) -> bool:
        """Whether the line itself says that it changes a path."""
        return path in self.targets or (self.changes_git and is_git_state(path))
