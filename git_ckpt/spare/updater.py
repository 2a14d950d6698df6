"""Brings the spare up to date after each commit, and never fails because of it.

So whatever a hook or a command has made safe is in the spare by the time that it returns. The journal's rows and the
vault's files are copied under the write lock. git's objects and files take longer, and have a lock of their own. They
are looked at only after our refs have moved: a checkpoint that names anything new of git's is published at once.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError, explain
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files, sides
from git_ckpt.spare import cutting, directory, git_files, mirror, objects, reflogs, vault_files
from git_ckpt.spare.cutting import Withheld
from git_ckpt.spare.directory import ID_FILE, Record, Spare
from git_ckpt.store import database, replica
from git_ckpt.store.commits import MAIN
from git_ckpt.store.replica import Replica
from git_ckpt.store.store import Store

_PROBLEM = "spare-problem"  # in the store: why the last update failed
_SLOW_FAILURE = 0.05  # seconds. After one that took longer, hooks wait before they try again,
_PAUSE = 60  # for this many seconds.


def problem_in(store_dir: str) -> str | None:
    content = files.read_if_present(f"{store_dir}/{_PROBLEM}")
    return None if content is None else os.fsdecode(content) or "the disk is full"


class Updater:
    def __init__(self, store: Store, journal: Journal, config: Callable[[], Config]) -> None:
        self.is_patient = True  # False while a hook waits: large packs on another file system are then copied later
        self.is_paused = False  # for a scratch copy of a repository, which needs no spare
        self._repo = store.repo
        self._store = store
        self._journal = journal
        self._config = config
        self._replica = Replica(store.db, store.directory)
        self._spare: Spare | None = None
        self._attached_to: object = None  # what `_attachment` last said
        self._vault_sizes: dict[str, int] | None = None  # as the spare has them; None if that is not known
        self._ref_changes = 0
        self._is_git_stale = False
        self._wants_repositories = False  # the next update of git's files includes submodules and LFS, even in a hook
        self._has_put_off = False  # an update has left those out
        self._reflog_seen: object = None
        self._retry_at = 0.0

        store.before_writing = self._before_writing
        store.before_commit = self._replica.new_revision
        store.before_others_write = self._update_store_if_changed
        store.locks.on_release = self._update_git_if_stale
        if spare := self.current():
            store.objects.fall_back_on(spare.objects)

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._replica.close()

    def current(self) -> Spare | None:
        """This repository's spare, if it has one that can be used. It may be out of date, if spares are off."""
        with suppress(CkptError, OSError):
            if self._is_owner() and (found := directory.of_store(self._repo.common_dir)):
                return found[0]
        return None

    def _is_owner(self) -> bool:
        """Under sudo, the files would be root's, in a spare that is the user's or that the user cannot find."""
        return os.stat(self._repo.common_dir).st_uid == os.geteuid()

    def note_git_change(self) -> None:
        """For a change in the git directory that moves none of our refs, such as a commit in a submodule."""
        self._is_git_stale = self._wants_repositories = True

    # After each change

    def _before_writing(self) -> None:
        self._replica.watch()
        if self._has_moved_refs():  # git's objects go in before the rows that say that they are published
            self._update_git_if_stale()

    def _has_moved_refs(self) -> bool:
        return self._ref_changes != self._store.refs.changes

    def _may_try(self) -> bool:
        return self.is_patient or time.monotonic() >= self._retry_at

    def _update_store_if_changed(self) -> None:
        if self._replica.changed_tables() and self._may_try():
            with self._never_failing():
                self._update_store()
        self._replica.forget_changes()

    def _update_git_if_stale(self) -> None:
        self._is_git_stale |= self._has_moved_refs()
        self._ref_changes = self._store.refs.changes
        if self._is_git_stale and self._may_try():
            with self._never_failing():
                self._update()

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except (OSError, sqlite3.Error, CkptError, ValueError) as error:
            self._attached_to = None
            self.close()
            if time.monotonic() - began > _SLOW_FAILURE:
                self._retry_at = time.monotonic() + _PAUSE
            note = f"{self._store.directory}/{_PROBLEM}"
            with suppress(OSError), open(note, "wb", opener=files.open_private) as file:
                file.write(os.fsencode((explain(error) or CkptError(str(error))).message))

    def _update(self) -> Spare | None:
        with self._store.locks.write.held():
            spare = self._update_store()
        if spare and self._is_git_stale:
            self._update_git(spare)
        return spare

    def _update_store(self) -> Spare | None:
        """What a checkpoint needs goes in before the journal names it, and comes out only afterwards."""
        spare = self._attach()
        if spare is None:
            return None
        changed, known = self._replica.changed_tables(), self._vault_sizes
        sizes = self._store.vault.files() if known is None or "packs" in changed or "blobs" in changed else known
        self._add_vault_files(spare, {name: size for name, size in sizes.items() if (known or {}).get(name) != size})
        if not self._replica.copy_changes(spare.store):  # it has missed an update, and so may the rest have
            known, sizes = None, self._store.vault.files()
            self._add_vault_files(spare, sizes)
            self.note_git_change()
            self._update_git(spare)
            self._replica.copy_everything(spare.store)
        self._replica.forget_changes()
        if known is None or known.keys() - sizes.keys():
            vault_files.remove_others(spare, sizes)
            files.remove_if_present(f"{self._store.directory}/{_PROBLEM}")
        self._vault_sizes = sizes
        return spare

    def _add_vault_files(self, spare: Spare, sizes: dict[str, int]) -> None:
        is_elsewhere = sizes and os.stat(spare.store).st_dev != os.stat(self._store.directory).st_dev
        if is_elsewhere and self._store.vault.size() > self._config()["spare.max_size"]:
            raise CkptError("it is on another file system, and the vault is larger than spare.max_size")
        vault_files.add(self._store.directory, spare, sizes)

    def _update_git(self, spare: Spare) -> None:
        with self._store.locks.spare.held():
            self._copy_from_git(spare)

    def _copy_from_git(self, spare: Spare) -> None:
        repo, record, withheld = self._repo, spare.read(), Withheld.load(spare)
        if record is None:
            raise CkptError("it was removed meanwhile")
        room = self._config()["spare.max_size"] - self._store.vault.size()
        uncopied = objects.update(repo, spare, set(withheld.names), room=room, is_patient=self.is_patient)
        if withheld.names:
            cutting.keep_reused(repo, spare, withheld)
        if not set(uncopied).issubset(record.uncopied):
            objects.pack_unpushed(repo, spare, room=room)
        if uncopied != list(record.uncopied):
            spare.write(record._replace(uncopied=uncopied))
            self._attached_to = self._attachment(spare)
        reflogs.set_aside_if_expired(repo, spare)
        with_repositories = self.is_patient or self._wants_repositories
        git_files.update(repo.common_dir, spare, with_repositories=with_repositories)
        self._has_put_off = not with_repositories and git_files.has_repositories(repo.common_dir)
        self._is_git_stale = self._wants_repositories = False

    # Which spare is ours

    def _attachment(self, spare: Spare) -> object:
        """While this stays the same, the spare is still ours and in its place."""
        paths = (f"{self._store.directory}/{ID_FILE}", spare.record_path)
        return self._config()["spare.directory"], spare.gone_since(), *map(files.signature, paths)

    def _attach(self) -> Spare | None:
        """The spare to update. None if spares are off, or the repository is too damaged to be worth copying."""
        store_dir = self._store.directory
        if self.is_paused or not self._config()["spare.enabled"]:
            self._attached_to = None
            return None
        if self._store.is_outdated or not directory.is_git_directory(self._repo.common_dir):
            return None
        if self._spare and self._attached_to == self._attachment(self._spare):
            return self._spare
        if not self._is_owner() or not self._journal.checkpoints.highest_id():
            return None

        spare = self._own_spare()
        if spare is None:
            spare = Spare(os.urandom(8).hex())
            files.replace(f"{store_dir}/{ID_FILE}", spare.id.encode())
        self.close()
        spare.create(os.path.expanduser(self._config()["spare.directory"]) or directory.spares_directory())
        old = spare.read()
        stamp, uncopied = directory.stamp_in(store_dir), old.uncopied if old else []
        record = Record(self._repo.common_dir, stamp, self._roots(), uncopied, host=sides.ours().host)
        if record != old:
            with self._store.locks.spare.held():
                spare.write(record)
        spare.mark_place(record)
        self._store.objects.fall_back_on(spare.objects)
        self._spare, self._attached_to, self._vault_sizes = spare, self._attachment(spare), None
        if record != old or problem_in(store_dir):
            self.note_git_change()
        return spare

    def _own_spare(self) -> Spare | None:
        """The spare that the store names, unless this store is a copy, or has lost the history that the spare holds."""
        id = directory.id_in(self._store.directory)
        if id is None:
            return None
        spare = Spare(id)
        record, revision = spare.read(), self._replica.base_revision()
        if record is None:
            return spare
        if record.has_stamp_of(self._store.directory):
            return spare if revision or replica.revision_in(spare.store) is None else None
        if not (record.is_of_this_host or self._store.db.is_shared):  # that host may still have the original
            return None
        # A move to another file system looks like a copy, except that nothing else has happened to the original.
        has_original = record.git_dir != self._repo.common_dir and spare.is_claimed(record)
        return spare if not has_original and revision == replica.revision_in(spare.store) else None

    def _roots(self) -> dict[str, str]:
        roots = self._journal.roots()
        if os.path.basename(self._repo.common_dir) == ".git" and self._repo.is_linked:
            roots[MAIN] = os.path.dirname(self._repo.common_dir)
        return roots

    # Expired reflogs

    def has_lost_reflogs(self) -> bool:
        """Whether reflogs have been expired, and no checkpoint has recorded that yet. The caller holds the lock."""
        signature = files.signature(f"{self._repo.common_dir}/logs/HEAD")  # two rewrites can give it its old inode
        if signature == self._reflog_seen:
            return False
        if self._store.is_preview:
            return False
        with self._never_failing():
            if spare := self.current():
                with self._store.locks.spare.held():
                    reflogs.set_aside_if_expired(self._repo, spare)
                if reflogs.has_unclaimed(spare):
                    return True
        self._reflog_seen = signature
        return False

    def claim_lost_reflogs(self, checkpoint: int) -> None:
        self.note_git_change()
        if spare := self.current():
            with self._store.locks.spare.held():
                reflogs.claim(spare, checkpoint)

    # Work that no hook waits for

    def tidy(self, *, thorough: bool = False) -> None:
        """Copies what was put off, and cuts down what git has dropped. `thorough` also follows expired checkpoints.

        It needs gc's lock and no other, and does nothing if someone else has that.
        """
        with self._never_failing():
            directory.expire_if_due()
            spare = self.current()
            if spare is None or not self._config()["spare.enabled"]:
                return
            has_packs_to_follow = thorough and objects.own_packs(spare, objects.KEPT)
            if not (has_packs_to_follow or self._is_untidy(spare)) or not self._store.locks.gc.try_to_take():
                return
            with self._store.locks.gc.held():
                dropped = objects.dropped_by_git(self._repo, spare)
                # If objects were deleted and not pruned, these files may be all that is left of them.
                if dropped and not cutting.is_connected(self._repo.git):
                    return
                self.note_git_change()
                if self._update_patiently() and (record := spare.read()):
                    dropped |= cutting.stand_ins(spare, record.uncopied)
                    if dropped or has_packs_to_follow:
                        self._cut_down(spare, dropped)

    def _is_untidy(self, spare: Spare) -> bool:
        record = spare.read()
        is_incomplete = self._has_put_off or (record and record.uncopied) or cutting.stand_ins(spare, ())
        return bool(is_incomplete or objects.dropped_by_git(self._repo, spare))

    def is_untidy(self) -> bool:
        """Whether `tidy` has work to do. For the daemon, which then leaves all of it to its child process."""
        with self._never_failing():
            spare = self.current()
            is_untidy = spare is not None and self._config()["spare.enabled"] and self._is_untidy(spare)
            self._has_put_off = False
            return bool(is_untidy)
        return False

    def take_over_from_hooks(self) -> None:
        """For the process that works in the daemon's background: its `tidy` copies what the hooks have left out."""
        self._has_put_off = git_files.has_repositories(self._repo.common_dir)

    def _update_patiently(self) -> Spare | None:
        was_patient, self.is_patient = self.is_patient, True
        try:
            return self._update()
        finally:
            self.is_patient = was_patient

    def _cut_down(self, spare: Spare, dropped: set[str]) -> None:
        with self._store.locks.spare.held():
            live = self._journal.checkpoints.live_in_repository()
            reflogs.drop_others(spare, {each.id for each in live})
        commits = [each.commit for each in live if each.commit]
        cutting.cut_down(self._repo, spare, dropped, commits, room=self._config()["spare.max_size"])

    def shrink_journal(self, *, thorough: bool) -> None:
        """The copy keeps the room of deleted rows, just as the original does."""
        if spare := self.current():
            with suppress(OSError, sqlite3.Error), closing(replica.open_existing(spare.store)) as copy:
                database.shrink(copy, self._store.keeping_writers_out, thorough=thorough)

    def follow_repack(self, removed: Collection[str]) -> None:
        """Lets go of files that gc has removed from git's objects, once the spare has the packs that replace them."""
        with self._never_failing():
            self.note_git_change()
            if (spare := self._update_patiently()) and (record := spare.read()) and not record.uncopied:
                objects.remove(spare, removed)
                with self._store.locks.spare.held():
                    objects.remove_empty_directories(spare)

    def follow_purge(self) -> None:
        """Takes all that a purge has dropped out of the spare, even if spares are off now. A failure is raised."""
        with self._store.alone():
            self.note_git_change()
            self._vault_sizes = None
            if not self._config()["spare.enabled"] and (outdated := self.current()):
                outdated.remove()
            elif (spare := self._update()) and (record := spare.read()):
                cutting.withhold_unreachable(self._repo, spare, record.uncopied)
                for name in git_files.lost_repositories(self._repo.common_dir, spare):
                    mirror.remove(f"{spare.git}/{name}")

    def let_go(self) -> None:
        """Leaves the spare as it is, to expire like a lost repository's. The next update makes another."""
        if (spare := self.current()) and (record := spare.read()):
            spare.write(record._replace(is_superseded=True))
        files.remove_if_present(f"{self._store.directory}/{ID_FILE}")
