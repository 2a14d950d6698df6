"""Works out the git state that a restore should leave: refs, HEAD, the stash, settings and any operation in progress.

`GitGoal` begins as the current git state and is edited. It changes nothing in the repository: see `git_plan.py`.
"""

import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from git_ckpt import paths
from git_ckpt.git import head as git_head
from git_ckpt.git import state as git_files
from git_ckpt.git.branches import HEADS
from git_ckpt.git.head import Head
from git_ckpt.git.state import RefChange, StashEntry
from git_ckpt.restore.merge import merge_text
from git_ckpt.restore.report import Gap
from git_ckpt.store.git_state import (
    Bucket,
    GitFile,
    GitState,
    Targets,
    bucket_of,
    changed_settings,
    load_refs,
    ref_changes,
    store_refs,
)
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

REMOTES, TAGS = "refs/remotes/", "refs/tags/"
_MOST_NAMED = 5


def describe_ref(name: str) -> str:
    for prefix, what in ((HEADS, "branch"), (TAGS, "tag"), (REMOTES, "remote-tracking branch")):
        if name.startswith(prefix):
            return f"{what} '{name.removeprefix(prefix)}'"
    return f"'{name}'"


class GitGoal:
    """What could not be done is added to `gaps`, and what is merely worth knowing to `notes`."""

    def __init__(self, store: Store, current: State) -> None:
        self._store = store
        self._repo = store.repo
        self._current = current
        self._git = self._load(current)
        self._refs: dict[str, dict[str, str]] = {}  # the buckets that have been looked at
        self._targets: dict[str, set[str]] = defaultdict(set)  # for each edited bucket, where its objects are listed
        self._operation = current.operation
        self.head = current.head
        self.gaps: list[Gap] = []
        self.notes: list[str] = []
        if current.git is None and current.head.branch:  # git cannot list its refs, but HEAD can still be moved
            self._set_ref(current.head.branch, current.head.commit, GitState())

    def applied_to(self, state: State) -> State:
        """`state`, with this git state in place of its own."""
        if self._current.git is None:
            return state._replace(head=self.head, operation=self._operation, git=None)
        vault, buckets = self._store.vault, dict(self._git.buckets)
        for key, targets in self._targets.items():
            buckets.pop(key, None)
            if lines := sorted(paths.as_bytes(f"{name} {value}") for name, value in self._refs[key].items()):
                buckets[key] = Bucket(store_refs(vault, lines), Targets.load(vault, targets).store(vault))
        git = self._git._replace(buckets=buckets).store(vault)
        return state._replace(head=self.head, operation=self._operation, git=git)

    def _load(self, state: State) -> GitState:
        return GitState.load(self._store.vault, state.git) if state.git else GitState()

    def _bucket(self, ref: str) -> dict[str, str]:
        key = bucket_of(paths.as_bytes(ref))
        if key not in self._refs:
            self._refs[key] = load_refs(self._store.vault, self._git.buckets.get(key))
        return self._refs[key]

    def _ref(self, name: str) -> str | None:
        return self._bucket(name).get(name)

    def _set_ref(self, name: str, value: str | None, source: GitState) -> None:
        """`source` is the git state that the value comes from."""
        if value is None:
            self._bucket(name).pop(name, None)
        else:
            self._bucket(name)[name] = value
        buckets = filter(None, (self._git.bucket_with(name), source.bucket_with(name)))
        self._targets[bucket_of(paths.as_bytes(name))].update(bucket.targets for bucket in buckets)
        if name == self.head.branch:
            self.head = Head(value, name)

    @cached_property
    def _checked_out_elsewhere(self) -> set[str]:
        return git_head.checked_out_branches(self._repo.git) - {self._current.head.branch}

    # Going to a checkpoint

    def move_head(self, wanted: Head, source: GitState | None = None) -> None:
        """Puts HEAD on `wanted`. No existing branch is moved, except the one that HEAD is on already."""
        if wanted.branch and wanted.branch != self.head.branch:
            obstacle = None
            if self._ref(wanted.branch) not in (None, wanted.commit):
                obstacle = "has moved since"
            elif wanted.branch in self._checked_out_elsewhere:
                obstacle = "is checked out in another worktree"
            if obstacle:
                outcome = "is detached instead" if wanted.commit else "stays"
                self.gaps.append(
                    Gap("head", None, f"'{wanted.branch.removeprefix(HEADS)}' {obstacle}, so HEAD {outcome}")
                )
                self.head = Head(wanted.commit, None) if wanted.commit else self.head
                return
        self.head = wanted
        if wanted.branch and self._ref(wanted.branch) != wanted.commit:
            self._set_ref(wanted.branch, wanted.commit, source or GitState())

    def restore_all(self, target: State) -> None:
        """Takes all of a checkpoint's git state."""
        if target.git is None or self._current.git is None:
            why = (
                "git cannot list the refs"
                if target.git
                else "this checkpoint holds no git state but HEAD and the index"
            )
            self.gaps.append(Gap("ref", None, f"{why}, so the other refs are left as they are"))
            self.move_head(target.head)
            return
        wanted = self._load(target)
        for name, _, value in ref_changes(self._store.vault, self._git, wanted):
            if name in self._checked_out_elsewhere:
                self._leave_ref(name, "is checked out in another worktree")
            else:
                self._set_ref(name, value, wanted)
        self.move_head(target.head, wanted)
        for name in changed_settings(self._store.vault, self._git, wanted):
            self._set_setting(name, wanted.settings.get(name))
        self._git = self._git._replace(stash=wanted.stash)
        self._set_operation(wanted, target.operation)

    def restore_own(self, target: State) -> None:
        """Takes the part of a checkpoint's git state that was its worktree's alone, for one that was made anew."""
        wanted = self._load(target)
        self.move_head(target.head, wanted)
        if target.git and self._current.git:
            for name in changed_settings(self._store.vault, self._git, wanted):
                if name in git_files.OWN_SETTINGS:
                    self._set_setting(name, wanted.settings.get(name))
            self._set_operation(wanted, target.operation)

    def report_differences(self, target: State, label: str) -> None:
        """For a restore that leaves refs alone: says how they differ, and which deleted work nothing else reaches."""
        if target.git is None or self._current.git is None or target.git == self._current.git:
            return
        then, vault = self._load(target), self._store.vault
        changes = [
            RefChange(name, old, self._ref(name))
            for name, old, _ in ref_changes(vault, then, self._git)
            if name.startswith((HEADS, TAGS)) and old != self._ref(name)
        ]
        deleted = {
            describe_ref(name): _commit_of(self._store, then, name, old)
            for name, old, new in changes
            if old and not new
        }
        dropped = [entry for entry in then.stash if entry.commit not in {each.commit for each in self._git.stash}]
        deleted |= {f"stash '{entry.message}'": entry.commit for entry in dropped}
        reachable = [*(entry.commit for entry in self._git.stash), *filter(None, [self.head.commit])]
        lost = git_files.unreachable_commits(self._repo, deleted.values(), reachable)
        way_back = f"'git ckpt restore {label} --refs' brings it back"
        self.gaps += [
            Gap("ref", None, f"{what} has been deleted, and nothing else reaches its commits; {way_back}")
            for what, commit in deleted.items()
            if commit in lost
        ]

        others = [f"{what} (deleted)" for what, commit in deleted.items() if commit not in lost]
        others += [
            f"{describe_ref(name)} ({'moved' if old else 'new'})"
            for name, old, new in changes
            if new and not (old and name == self.head.branch)  # the report has a line for HEAD
        ]
        others += [f"stash '{entry.message}' (new)" for entry in self._git.stash if entry not in then.stash]
        others += [f"git's {name}" for name in changed_settings(vault, then, self._git)]
        if others:
            more = f" and {len(others) - _MOST_NAMED:,} more" if len(others) > _MOST_NAMED else ""
            self.notes.append(f"Left as it is now, without --refs: {', '.join(others[:_MOST_NAMED])}{more}.")

    def finish_restore(self, start: State, end: State) -> None:
        """Takes `end`'s version of whatever an interrupted restore was to change between `start` and `end`."""
        if start.git and end.git and self._current.git:
            was, wanted = self._load(start), self._load(end)
            for name, _, value in ref_changes(self._store.vault, was, wanted):
                self._set_ref(name, value, wanted)
            for name in changed_settings(self._store.vault, was, wanted):
                self._set_setting(name, wanted.settings.get(name))
            if was.stash != wanted.stash:
                added_since = [entry for entry in self._git.stash if entry not in (*was.stash, *wanted.stash)]
                self._git = self._git._replace(stash=(*added_since, *wanted.stash))
            if was.operation != wanted.operation:
                self._set_operation(wanted, end.operation)
        self._operation = end.operation
        if start.head != end.head:
            self.head = end.head

    # Taking back one change

    def take_back(self, before: State, after: State, changed: Collection[bytes], *, may_unpush: bool) -> None:
        """Reverses the `changed` parts of the step from `before` to `after`, where nothing has changed them since."""
        is_known = bool(before.git and after.git and self._current.git)
        was, now = (self._load(before), self._load(after)) if is_known else (GitState(), GitState())
        refs = [each for each in ref_changes(self._store.vault, was, now) if paths.of_git_state(each.name) in changed]
        branch = after.head.branch
        has_switched = paths.HEAD in changed and (branch is None or branch != before.head.branch)
        if paths.HEAD in changed and branch and not has_switched and all(each.name != branch for each in refs):
            refs.append(RefChange(branch, before.head.commit, after.head.commit))

        switches_back = has_switched and self.head == after.head
        if has_switched and self.head not in (before.head, after.head):
            self.gaps.append(Gap("head", None, f"HEAD has moved again since, so it stays on {self.head.describe()}"))
        final_branch = before.head.branch if switches_back else self.head.branch
        fetched = self._take_back_remotes([each for each in refs if each.name.startswith(REMOTES)], was)
        for change in refs:
            if change.name.startswith(REMOTES) or self._ref(change.name) == change.old:
                continue
            if not self._is_blocked(change, before, final_branch, None if may_unpush else fetched):
                self._set_ref(change.name, change.old, was)
        if switches_back:
            self.move_head(before.head, was)

        if paths.of_git_state(git_files.STASH) in changed:
            self._git = self._git._replace(stash=_merged_stash(self._git.stash, now.stash, was.stash))
        for name in changed_settings(self._store.vault, was, now):
            if paths.of_git_state(name) in changed:
                self._take_back_setting(name, was, now)
        if is_known and paths.OPERATION in changed:
            self._take_back_operation(before, was, now)
        elif before.operation != after.operation and not is_known:
            self._operation = before.operation  # which the plan reports as a gap

    def _take_back_remotes(self, changes: Sequence[RefChange], was: GitState) -> list[str]:
        """Returns the commits that the step fetched. What it pushed stays, since the remote still has it."""
        pushed = git_files.pushed_values(self._repo, [change.name for change in changes if change.new])
        for name, old, new in changes:
            if new in pushed:
                reason = f"{describe_ref(name)} was moved by a push, which the remote still has"
                self.gaps.append(Gap("push", None, reason, is_final=True))
            elif self._ref(name) == new:  # or else a later fetch knows better
                self._set_ref(name, old, was)
        return [new for _, _, new in changes if new and new not in pushed and not git_files.is_symbolic(new)]

    def _is_blocked(
        self, change: RefChange, before: State, final_branch: str | None, fetched: Sequence[str] | None
    ) -> bool:
        """Whether a ref must stay as it is. If so, the reason is recorded."""
        name, old, new = change
        if name in self._checked_out_elsewhere and old is None:  # as `git worktree add` makes one
            self.notes.append(f"The new {describe_ref(name)} stays with its worktree, until 'git worktree remove'.")
        elif name in self._checked_out_elsewhere:
            self._leave_ref(name, "is checked out in another worktree")
        elif self._ref(name) != new and name == self.head.branch:
            self.gaps.append(Gap("head", None, f"HEAD has moved again since, so it stays on {self.head.describe()}"))
        elif self._ref(name) != new:
            self._leave_ref(name, "has changed again since")
        elif old is None and name == final_branch and before.head != Head(None, name):
            self._leave_ref(name, "is checked out")
        elif fetched is not None and self._would_unpush(change, before, fetched):
            if name == final_branch:
                reason = f"HEAD stays on {Head(new, name).describe()}: a remote has commits that would go"
                self.gaps.append(Gap("head", None, reason, is_final=True))
            else:
                self._leave_ref(name, "would lose commits that have been pushed", is_final=True)
        else:
            return False
        return True

    def _leave_ref(self, name: str, why: str, *, is_final: bool = False) -> None:
        self.gaps.append(Gap("ref", None, f"{describe_ref(name)} {why}, so it stays as it is", is_final=is_final))

    def _would_unpush(self, change: RefChange, before: State, fetched: Sequence[str]) -> bool:
        """Whether a branch would lose a commit that reached a remote through a push since `before`."""
        name, old, new = change
        if not (name.startswith(HEADS) and new) or git_files.is_symbolic(new):
            return False
        staying = [*filter(None, [old or before.head.commit]), *fetched]
        if not git_files.has_pushed_commits(self._repo, new, staying):
            return False
        earlier = (load_refs(self._store.vault, bucket) for bucket in self._load(before).buckets.values())
        remotes = (value for refs in earlier for ref, value in refs.items() if ref.startswith(REMOTES))
        staying += [value for value in remotes if not git_files.is_symbolic(value)]
        return git_files.has_pushed_commits(self._repo, new, staying)

    def _take_back_setting(self, name: str, was: GitState, now: GitState) -> None:
        vault, wanted, current = self._store.vault, was.settings.get(name), self._git.settings.get(name)
        if name not in changed_settings(vault, self._git, now):
            self._set_setting(name, wanted)
        elif name in changed_settings(vault, self._git, was):
            sides = [[each.user_content(vault, name)] for each in (self._git, now, was)]
            can_merge = current and wanted and stat.S_ISREG(current.mode) and stat.S_ISREG(wanted.mode)
            merged = merge_text(self._repo, *sides) if can_merge else None
            if current and merged is not None:
                self._set_setting(name, current._replace(hash=vault.put(merged).hex()))
            else:
                self.gaps.append(Gap("config", None, f"git's {name} has changed again since, so it stays as it is"))

    def _set_setting(self, name: str, wanted: GitFile | None) -> None:
        vault, settings = self._store.vault, dict(self._git.settings)
        current = settings.pop(name, None)
        if current and name in (git_files.CONFIG, git_files.EXCLUDE):
            content, current_content = wanted.read(vault) if wanted else b"", current.read(vault)
            if name == git_files.CONFIG and not git_files.has_same_storage(self._repo, content, current_content):
                reason = "git's config stays as it is, because the repository has changed its storage format since"
                self.gaps.append(Gap("config", None, reason, is_final=True))
                return
            if content := git_files.with_own_text(name, content, current_content):
                wanted = (wanted or current)._replace(hash=vault.put(content).hex())
        if wanted:
            settings[name] = wanted
        self._git = self._git._replace(settings=settings)

    def _take_back_operation(self, before: State, was: GitState, now: GitState) -> None:
        current, left = (git_files.describe_operation(each.operation) for each in (self._git, now))
        if self._git.operation == was.operation:
            return
        # The files may differ from how the step left them, since editing a message or a todo list changes them.
        if current == left and self.head == before.head:
            self._set_operation(was, before.operation)
        elif self._git.operation:
            self.gaps.append(Gap("operation", None, f"the {current} in progress has moved on since, and stays so"))
        else:
            then = git_files.describe_operation(was.operation)
            self.gaps.append(
                Gap("operation", None, f"the {then} that was in progress then cannot be resumed from here")
            )

    def _set_operation(self, source: GitState, name: str) -> None:
        self._git = self._git._replace(operation=source.operation, operation_objects=source.operation_objects)
        self._operation = name


def _commit_of(store: Store, state: GitState, ref: str, value: str) -> str:
    """What a ref's value leads to, through any annotated tags."""
    bucket = state.bucket_with(ref)
    return Targets.load(store.vault, [bucket.targets] if bucket else []).peeled(value)


def _merged_stash(
    current: Iterable[StashEntry], base: Sequence[StashEntry], wanted: Sequence[StashEntry]
) -> tuple[StashEntry, ...]:
    """The current stack, with the change from `base` to `wanted`. An entry returns to just above its old neighbour."""
    stack = [entry for entry in current if entry in wanted or entry not in base]
    above = len(stack)
    for entry in reversed(wanted):
        if entry in stack:
            above = stack.index(entry)
        elif entry not in base:
            stack.insert(above, entry)
    return tuple(stack)
