"""The steps from one git state to another: checked beforehand, carried out, and verified."""

import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git import state as git_files
from git_ckpt.git.head import move_head
from git_ckpt.git.index import Edits
from git_ckpt.restore.report import Gap, action_of
from git_ckpt.store.git_state import GitFile, GitState, Targets, changed_settings, ref_changes
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree


class GitPlan:
    """Making one changes nothing. Nothing but HEAD and the index is planned unless both git states are known."""

    def __init__(self, worktree: Worktree, store: Store, current: State, goal: State) -> None:
        self._worktree = worktree
        self._repo = worktree.repo
        self._store = store
        self._current, self._goal = current, goal
        self._now = self._wanted = GitState()
        if current.git and goal.git and current.git != goal.git:
            self._now, self._wanted = GitState.load(store.vault, current.git), GitState.load(store.vault, goal.git)
        self._refs = ref_changes(store.vault, self._now, self._wanted)
        self._settings = list(changed_settings(store.vault, self._now, self._wanted))
        self._index_edits: Edits = {}
        self._pruned_tags: list[bytes] = []
        self.needs_spare: set[str] = set()  # the objects that git has pruned, and that it must be given first
        self.changes_stash = self._now.stash != self._wanted.stash
        self.changes_operation = self._now.operation != self._wanted.operation

    def ref_actions(self) -> dict[str, str]:
        """What happens to each ref that changes: create, modify or delete."""
        actions = {name: action_of(old, new) for name, old, new in self._refs}
        if self.changes_stash:
            actions[git_files.STASH] = action_of(self._now.stash, self._wanted.stash)
        return actions

    def file_actions(self) -> dict[str, str]:
        """The same for git's settings files, and under the name `operation`, for the operation in progress."""
        actions = {
            name: action_of(self._now.settings.get(name), self._wanted.settings.get(name)) for name in self._settings
        }
        if self.changes_operation:
            actions["operation"] = action_of(self._now.operation, self._wanted.operation)
        return actions

    def journal_paths(self) -> set[bytes]:
        """All that the journal could record of these steps."""
        return {paths.INDEX, paths.HEAD, *map(paths.of_git_state, (*self.ref_actions(), *self.file_actions()))}

    def operation_note(self) -> str | None:
        now, wanted = (git_files.describe_operation(each.operation) for each in (self._now, self._wanted))
        if not self.changes_operation:
            return None
        return f"The {wanted} is in progress again, as it was then." if wanted else f"No {now} is in progress any more."

    def check(self) -> None:
        """Refuses unless git holds no lock that is needed, and it or the spare has every object."""
        self._index_edits = self._plan_index()
        moves_head = self._goal.head != self._current.head
        git_files.check_unlocked(self._repo, [*self.ref_actions(), *self._settings, *(["HEAD"] if moves_head else [])])

        needed = {entry.commit: "a stash" for entry in self._wanted.stash if entry not in self._now.stash}
        values = {new: name for name, _, new in self._refs if new and not git_files.is_symbolic(new)}
        buckets = filter(None, map(self._wanted.bucket_with, values.values()))
        targets = Targets.load(self._store.vault, {bucket.targets for bucket in buckets})
        needed |= {targets.peeled(value): f"'{name}'" for value, name in values.items()}
        tags = [tag for value in values for tag in targets.tags_from(value)]
        missing = self._missing([*needed, *tags])
        if lost := sorted(needed[oid] for oid in missing if oid in needed):
            raise CkptError(f"cannot restore {lost[0]}, so nothing was changed: git has pruned its commit")
        self._pruned_tags = [paths.as_bytes(targets.tags[oid]) for oid in missing]
        if moves_head or self.changes_operation:
            self._missing([*filter(None, [self._goal.head.commit]), *self._wanted.operation_objects])

    def _missing(self, oids: list[str]) -> set[str]:
        """Those that neither git nor the spare has."""
        pruned = self._store.objects.missing(oids)
        lost = self._store.objects.with_spare.missing(list(pruned))
        self.needs_spare |= pruned - lost
        return lost

    def _plan_index(self) -> Edits:
        index, vault = self._worktree.index, self._store.vault
        if self._goal.staged == self._current.staged:
            return {}
        index.check_unlocked()
        wanted = self._goal.staged.load(vault)
        if self._missing([wanted.tree]):
            raise CkptError("cannot restore the index, so nothing was changed: git has pruned it")
        edits = index.records(wanted, index.changed_paths(self._current.staged.load(vault), wanted))
        blobs = {
            record.oid.decode(): path
            for path, records in edits.items()
            for record in records
            if record.mode != b"160000" and record.tag not in b"NSs"  # git need not have these
        }
        if missing := self._missing(list(blobs)):
            path = paths.quoted(blobs[min(missing)])
            raise CkptError(f"cannot restore the index, so nothing was changed: what was staged for {path} is missing")
        return edits

    def carry_out(self) -> list[Gap]:
        """Call `check` first. Returns a gap for whatever has changed since the safety checkpoint, and so is left."""
        gaps = list(self._write_files(self._settings, self._now.settings, self._wanted.settings))
        for content in self._pruned_tags:
            git_files.write_tag(self._repo, content)
        git_files.update_refs(self._repo, self._refs)
        if self.changes_stash and git_files.read_stash(self._repo) != self._now.stash:
            gaps.append(Gap("changed", None, "something else changed the stash during the restore"))
        elif self.changes_stash:
            git_files.write_stash(self._repo, self._now.stash, self._wanted.stash)
        if self._goal.head != self._current.head:
            move_head(self._repo.git, self._goal.head)
        if self.changes_operation:
            gaps += self._write_operation()
        if self._goal.staged != self._current.staged:
            self._worktree.index.write(self._index_edits)
        return gaps

    def _write_operation(self) -> list[Gap]:
        now, wanted = self._now.operation, self._wanted.operation
        # With no operation to go on with, ORIG_HEAD stays: it is git's own way back.
        kept = () if wanted else (git_files.ORIG_HEAD,)
        names = [name for name in now.keys() | wanted.keys() if now.get(name) != wanted.get(name) and name not in kept]
        for leftover in set(git_files.OPERATION_EXTRAS).difference(now, wanted, kept):
            git_files.remove_file(self._repo, leftover)
        return list(self._write_files(sorted(names), now, wanted))

    def _write_files(
        self, names: list[str], now: Mapping[str, GitFile], wanted: Mapping[str, GitFile]
    ) -> Iterator[Gap]:
        """`names` is sorted, so a directory comes before what is in it."""
        overtaken = {name for name in names if name in now and self._has_changed(name, now[name])}
        for name in reversed(names):
            is_replaced = name in wanted and name in now and stat.S_IFMT(now[name].mode ^ wanted[name].mode)
            if name not in overtaken and (name not in wanted or is_replaced):
                git_files.remove_file(self._repo, name)
        for name in names:
            if name in overtaken:
                yield Gap("changed", None, f"something else changed git's {name} during the restore")
            elif file := wanted.get(name):
                git_files.write_file(self._repo, name, file.mode, file.read(self._store.vault))

    def _has_changed(self, name: str, saved: GitFile) -> bool:
        with suppress(FileNotFoundError, IsADirectoryError):
            found = git_files.without_own_text(name, git_files.read_file(self._repo, name))
            return found != git_files.without_own_text(name, saved.read(self._store.vault))
        return False

    def verify(self, found: State) -> list[Gap]:
        """`found` is the state that was read back. Only what these steps changed is compared."""
        gaps = []
        if found.head != self._goal.head or found.staged != self._goal.staged:
            gaps.append(Gap("index", None, "HEAD or the index changed during the restore"))
        if planned := self.ref_actions().keys() | self.file_actions().keys():
            left = GitPlan(self._worktree, self._store, found, self._goal)
            wrong = planned & (left.ref_actions().keys() | left.file_actions().keys()) if found.git else planned
            gaps += [
                Gap("changed", None, f"git's {name} does not read back as it was written") for name in sorted(wrong)
            ]
        return gaps
