"""Works out the steps from one state to another, and the gaps that they leave. Changes nothing."""

import os
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.git.head import NO_HEAD, Head, head_in, pointed_at
from git_ckpt.git.rules import IGNORE_FILE
from git_ckpt.restore.obstacles import Obstacles
from git_ckpt.restore.report import Gap
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.store import unsettled
from git_ckpt.store.items import DIRECTORY, SKIPPED, Item, Kind, Reason, Tier, same_content
from git_ckpt.store.manifest import EMPTY, Difference, below
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree


class Op(Enum):
    REMOVE = auto()  # a file or link
    PURGE = auto()  # a cache or a temporary of ours, with all that is in it. It is not saved first.
    RMDIR = auto()
    CREATE = auto()  # a directory, with all that is in it
    MKDIR = auto()
    WRITE = auto()  # a new file or link, renamed into place
    OVERWRITE = auto()  # a file that cannot be replaced, so it is written in place
    CHMOD = auto()  # a directory, after its contents
    RESPELL = auto()  # renamed to what its file system takes for the same name


class Step(NamedTuple):
    op: Op
    path: bytes
    now: Item | None
    want: Item | None
    contents: Sequence[tuple[bytes, Item]] = ()  # of a directory that is created, by their paths in it
    new_name: bytes = b""  # of a path that is respelled

    def in_parts(self) -> list["Step"]:
        """For a directory that is created: the steps that fill it in place, one for each name in it."""
        inside: dict[bytes, list[tuple[bytes, Item]]] = {}
        for path, item in self.contents:
            name, _, rest = path.partition(b"/")
            inside.setdefault(name, []).append((rest, item))
        steps = []
        for name in sorted(inside, key=lambda name: name != IGNORE_FILE):
            (_, item), *contents = inside[name]
            op = Op.CREATE if item.is_directory else Op.WRITE
            steps.append(Step(op, paths.join(self.path, name), None, item, contents))
        return [*steps, Step(Op.CHMOD, self.path, None, self.want)]


class Plan:
    """The results are `steps`, `gaps` and `notes`.

    `whole_repositories` are nested repositories that an interrupted restore has half made or half removed.
    Each `_plan` method adds steps and gaps, and returns whether the path will be as it is wanted.
    """

    def __init__(
        self, worktree: Worktree, store: Store, current: State, goal: State, whole_repositories: Collection[bytes] = ()
    ) -> None:
        self._root = os.fsencode(worktree.repo.root)
        self._store = store
        self._manifests = store.manifests
        self._goal = goal
        self._whole_repositories = whole_repositories
        self._split_databases: set[bytes] = set()
        self.obstacles = Obstacles(worktree, store.manifests, current)
        self.steps: list[Step] = []
        self.gaps: list[Gap] = []
        self.notes: list[str] = []

        self._plan_contents(b"", current.manifest, goal.manifest, is_going=False)
        self.steps = _in_safe_order(self.steps)
        self._note_new_owners()
        self._check_nested_heads(current)
        for path in unsettled.restorable(goal, current):
            self._gap("unsettled", path, unsettled.describe(path))

    @cached_property
    def touched(self) -> dict[bytes, Item | None]:
        """Each path that the steps change, with what it will be."""
        touched: dict[bytes, Item | None] = {}
        for step in self.steps:
            if step.op is Op.RESPELL and step.now and step.want:
                new_path = paths.join(paths.parent(step.path), step.new_name)
                old_paths = [path for path in touched if paths.is_within(path, step.path)]
                old_paths += [path for path, _ in self._manifests.walk(below(step.now), directory=step.path)]
                touched.update(dict.fromkeys([step.path, *old_paths]))
                inside = self._manifests.walk(below(step.want), directory=new_path)
                touched.update({new_path: step.want, **{path: item for path, item in inside if item.is_stored}})
            elif step.op is not Op.PURGE:
                touched[step.path] = step.want
                touched.update({step.path + b"/" + path: item for path, item in step.contents})
        return touched

    def endangered(self) -> list[bytes]:
        """The files and links that would be replaced or deleted."""
        return [step.path for step in self.steps if step.now and step.op in (Op.REMOVE, Op.WRITE, Op.OVERWRITE)]

    def respelled(self) -> list[bytes]:
        """The new spelling of each path that is respelled."""
        return [paths.join(paths.parent(step.path), step.new_name) for step in self.steps if step.op is Op.RESPELL]

    def _gap(self, kind: str, path: bytes, reason: str) -> bool:
        """Returns False, for a `_plan` method to return."""
        self.gaps.append(Gap(kind, path, reason))
        return False

    def _watched_gap(self, path: bytes, now: Item | None, want: Item | None, reason: int) -> bool:
        advice = f"; {how_to_rebuild(path, reason)}" if want else ""
        what = "is new" if want is None else "is gone" if now is None else "has changed"
        return self._gap("watched", path, f"it {what}, and is not stored ({WORDS[reason]}){advice}")

    # What is in a directory

    def _plan_contents(self, directory: bytes, now: bytes, want: bytes, *, is_going: bool) -> bool:
        """`now` and `want` are its nodes. For a directory that is going, returns whether it will be empty."""
        first_step = len(self.steps)
        self._split_databases.update(self.obstacles.split_databases(directory, now, want))
        differences = self._manifests.compare(now, want)
        if now != EMPTY:
            differences = self._plan_spellings(directory, now, differences)

        is_done, purges, dot_git = True, [], None
        for name, old, new in sorted(differences, key=lambda each: _place_in_directory(each[0], each[2])):
            path = paths.join(directory, name)
            if name == b".git":
                dot_git = old, new
            elif old and not new and old.is_skipped and (old.reason == Reason.CACHE or name == paths.TEMPORARY):
                if is_going and not self.obstacles.may_purge(path):
                    is_done = self._gap("denied", path, "this cache is not ours to delete, so its directory stays")
                elif is_going or name == paths.TEMPORARY:
                    purges.append(Step(Op.PURGE, path, old, None))
            elif not self._plan_path(path, old, new):
                is_done = False
                if is_going and old and old.is_skipped:
                    self._explain_staying(directory, name, old.reason)

        if dot_git:
            is_whole = now == EMPTY or (want == EMPTY and is_done) or directory in self._whole_repositories
            if not self._plan_dot_git(paths.join(directory, b".git"), *dot_git, is_whole=is_whole):
                is_done = False
                if is_going:  # half a repository is worse than all of it
                    del self.steps[first_step:]
                    self._gap("nested", directory, "a nested repository goes only whole, and some of it cannot go")
        if is_done or not is_going:
            self.steps += purges
        return self._keep_if_writable(directory, first_step) and is_done

    def _explain_staying(self, directory: bytes, name: bytes, reason: int) -> None:
        """For a skipped path in a directory that should go."""
        if reason in (Reason.EDITOR, Reason.WORKTREE, Reason.OWN):
            self.notes.append(f"{paths.quoted(directory)} stays, to hold {paths.quoted(name)} ({WORDS[reason]}).")
        else:
            why = f"it keeps its directory from going, and is never deleted ({WORDS[reason]})"
            self._gap("skipped", paths.join(directory, name), why)

    def _keep_if_writable(self, directory: bytes, first_step: int) -> bool:
        """Takes back a directory's steps if they need to add or remove a name in it, and may not."""
        why_not = self.obstacles.why_not_writable(directory) if len(self.steps) > first_step else None
        steps = self.steps[first_step:] if why_not else []
        if why_not and any(paths.parent(step.path) == directory and step.op is not Op.OVERWRITE for step in steps):
            del self.steps[first_step:]
            return self._gap("denied", directory, why_not)
        return True

    def _plan_spellings(self, directory: bytes, node: bytes, differences: list[Difference]) -> list[Difference]:
        """Deals with new names that the file system takes for existing ones, as `a` for `A`. Returns the rest.

        Such a path is restored under its present name, and then renamed.
        """
        left = {name: (old, new) for name, old, new in differences}
        for name, old, want in differences:
            if old or not want or not (want.is_stored or want.is_directory):
                continue
            if (spelling := self.obstacles.other_spelling(directory, node, name)) is None:
                continue
            del left[name]
            now, also_wanted = left.get(spelling, (None, None))
            if now is None or also_wanted:
                why = f"this file system takes it for {paths.quoted(spelling)}, which stays"
                self._gap("blocked", paths.join(directory, name), why)
                continue
            del left[spelling]
            if self._plan_path(path := paths.join(directory, spelling), now, want):
                self.steps.append(Step(Op.RESPELL, path, now, want, new_name=name))
        return [(name, old, new) for name, (old, new) in left.items()]

    # One path

    def _plan_path(self, path: bytes, now: Item | None, want: Item | None) -> bool:
        if want and want.is_skipped:
            return True
        if now and now.is_skipped:
            return bool(want) and self._gap("skipped", path, f"it is skipped now ({WORDS[now.reason]})")
        if want is None and unsettled.covering(self._manifests, self._goal, path):
            return False  # the checkpoint does not know that it was absent. The gap names the unsettled path.
        if want and not want.is_directory and not want.is_stored:
            is_same = self.obstacles.matches_fingerprint(path, now, want)
            return is_same or self._watched_gap(path, now, want, want.reason)
        if now and want and now.is_directory and want.is_directory:
            self._plan_contents(path, now.hash, want.hash, is_going=False)
            return now.mode == want.mode or self._plan_mode(path, now, want)
        if now and want and same_content(now, want):
            return True
        if not self._may_change(path, now, want):
            return False

        if now and want and not now.is_directory and not want.is_directory:
            return self._plan_rewrite(path, now, want)
        if now and not self._plan_removal(path, now):
            if want and now.is_directory:
                self._gap("blocked", path, "a directory that cannot be removed is in its place")
            return False
        if want:
            self._plan_creation(path, want)
        return True

    def _may_change(self, path: bytes, now: Item | None, want: Item | None) -> bool:
        is_replaced_by_file = want is not None and not want.is_directory
        for item in filter(None, (now, want)):
            if reason := self.obstacles.why_not_stored(item, is_replaced_by_file=is_replaced_by_file):
                return self._watched_gap(path, now, want, reason)
        if path in self._split_databases:
            return self._gap("database", path, "it is one unit with another file of its SQLite database, which stays")
        if user := self.obstacles.user_of_database(path):
            return self._gap("database", path, f"{user} has this SQLite database open")
        return True

    def _plan_mode(self, path: bytes, now: Item, want: Item) -> bool:
        if want.reason == Reason.WATCH_PATTERN:
            return self._watched_gap(path, now, want, want.reason)
        if self.obstacles.is_foreign(path):
            return self._gap("denied", path, "it belongs to another user, so its mode stays")
        if self.obstacles.is_read_only(path):
            return self._gap("denied", path, "it is on a read-only file system, so its mode stays")
        self.steps.append(Step(Op.CHMOD, path, now, want))
        return True

    def _plan_rewrite(self, path: bytes, now: Item, want: Item) -> bool:
        """A rename is preferred, because nobody ever sees half of the file."""
        is_mounted = self.obstacles.is_mount_point(path)
        wants_in_place = is_mounted or self.obstacles.replacing_changes_owner(path)
        if wants_in_place and self.obstacles.may_overwrite(path, now, want):
            self.steps.append(Step(Op.OVERWRITE, path, now, want))
        elif is_mounted:
            return self._gap("denied", path, "it is a mount point, and cannot be written in place")
        else:
            self.steps.append(Step(Op.WRITE, path, now, want))
        return True

    def _plan_removal(self, path: bytes, now: Item) -> bool:
        if self.obstacles.is_mount_point(path):
            return self._gap("denied", path, "it is a mount point, so it stays as it is")
        if now.is_directory and not self._plan_contents(path, now.hash, EMPTY, is_going=True):
            return False
        self.steps.append(Step(Op.RMDIR if now.is_directory else Op.REMOVE, path, now, None))
        return True

    def _plan_creation(self, path: bytes, want: Item) -> None:
        if not want.is_directory:
            self.steps.append(Step(Op.WRITE, path, None, want))
        elif self._manifests.totals(want).files[Tier.WATCHED]:  # path by path, so that each gap is found
            self.steps.append(Step(Op.MKDIR, path, None, want))
            self._plan_contents(path, EMPTY, want.hash, is_going=False)
            self.steps.append(Step(Op.CHMOD, path, None, want))
        else:
            self.steps.append(Step(Op.CREATE, path, None, want, self._all_in(want.hash)))

    def _all_in(self, manifest: bytes, prefix: bytes = b"") -> list[tuple[bytes, Item]]:
        """What a new directory is to hold, parents first."""
        contents = []
        for name, item in self._manifests.node(manifest).items():
            if item.kind == DIRECTORY:
                contents += [(prefix + name, item), *self._all_in(item.hash, prefix + name + b"/")]
            elif item.reason < SKIPPED:
                contents.append((prefix + name, item))
        return contents

    def _note_new_owners(self) -> None:
        replaced = (step.path for step in self.steps if step.op is Op.WRITE and step.now)
        if taken_over := list(filter(self.obstacles.is_foreign, replaced)) if os.geteuid() != 0 else []:
            self.notes.append(f"You become the owner of {paths.listed(taken_over)}, which you could only replace.")

    # Nested repositories

    def _plan_dot_git(self, path: bytes, now: Item | None, want: Item | None, *, is_whole: bool) -> bool:
        """`is_whole` says that its directory comes or goes with all that is in it."""
        if not is_whole:
            is_on_both_sides = bool(now and want)  # so it is left alone, and only its HEAD is compared
            why = "a nested .git comes back, or goes, only with its whole directory"
            return is_on_both_sides or self._gap("nested", path, why)
        for item in filter(None, (now, want)):
            totals = self._manifests.totals(item)
            if totals.sizes[Tier.WATCHED] or totals.passing:
                return self._gap("nested", path, "not all of this .git is stored")
        first_step = len(self.steps)
        if self._plan_path(path, now, want) or want:
            return True
        del self.steps[first_step:]
        return False

    def _check_nested_heads(self, current: State) -> None:
        for root, wanted in self._goal.nested.items():
            found = current.nested[root] if root in current.nested else self._head_once_restored(root)
            if root in self._whole_repositories or found.matches(wanted):
                continue
            moved = f"its HEAD has moved from {wanted.describe()} to {found.describe()}, and is never rewound"
            self._gap("nested", root + b"/.git", "its git directory is gone or damaged" if found == NO_HEAD else moved)

    def _head_once_restored(self, root: bytes) -> Head:
        """For a repository that is not there now. A submodule's `.git` is a file, and its HEAD is kept elsewhere."""
        goal = self._goal
        pointer = self._manifests.lookup(goal.manifest, root + b"/.git")
        if not (pointer and pointer.kind == Kind.FILE and pointer.is_stored):
            return goal.nested[root]
        target = os.fsencode(pointed_at(self._store.blobs.read(pointer)))
        git_dir = os.path.normpath(os.path.join(self._root, root, target))
        if not os.path.exists(git_dir) and self._manifests.lookup(goal.manifest, os.path.relpath(git_dir, self._root)):
            return goal.nested[root]  # its git directory is restored too
        return head_in(os.fsdecode(git_dir))


# The order of steps. Wherever a restore is interrupted, each ignored file that exists must have its rule in place.
# Otherwise `git add -A` would stage it.
_REMOVE, _WRITE_RULES, _REMOVE_RULES, _WRITE = range(4)


def _place_in_directory(name: bytes, want: Item | None) -> int:
    """An ignore file is the first to come, and the last to go."""
    if name != IGNORE_FILE:
        return 1
    return 0 if want else 2


def _in_safe_order(steps: list[Step]) -> list[Step]:
    """First what goes, while the old ignore rules hold; then the rules change; then the rest comes."""
    going = {step.path for step in steps if step.op is Op.RMDIR}
    coming = {step.path for step in steps if step.op is Op.MKDIR}

    def phase(step: Step) -> int:
        directory, name = paths.split(step.path)
        if step.op in (Op.REMOVE, Op.RMDIR, Op.PURGE):
            is_rule_file = name == IGNORE_FILE and step.op is Op.REMOVE and directory not in going
            return _REMOVE_RULES if is_rule_file else _REMOVE
        if step.op not in (Op.WRITE, Op.OVERWRITE):
            return _WRITE
        if name == IGNORE_FILE and directory not in coming:
            return _WRITE_RULES
        replaces_private = step.now and step.want and step.want.is_in_git and not step.now.is_in_git
        return _REMOVE if replaces_private else _WRITE

    return sorted(steps, key=phase)
