"""What the methods of every area begin with: finding the repository, opening the workspace, explaining errors."""

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from git_ckpt.api.children import CannotRunError, Child, Exit, Runner, run_and_wait
from git_ckpt.config.enabling import enabled_since, is_home
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.repository import Discovery, NoWorkspaceError, Repository, discover
from git_ckpt.ipc import control
from git_ckpt.platform import files, ownership
from git_ckpt.scan.early import EarlyScan
from git_ckpt.spare import directory as spares
from git_ckpt.spare.git_files import RECOVERING
from git_ckpt.store.database import INTENT
from git_ckpt.store.store import Progress
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.git.pathspec import Pathspec
    from git_ckpt.store.state import State

READERS_PATIENCE = 1.0  # seconds for which a method that only reads waits for the lock, to record what it finds

Core = Workspace  # here, `Workspace` is the name of the API's own class
Path = str | os.PathLike[str]
OnWarning = Callable[[str, Sequence[str]], None]  # is given the message and its hints
OnHint = Callable[[str], None]
Ask = Callable[[str], bool | None]  # puts the gate's question to a person; None if nobody is there


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Raises a failure of the disk or the database as a `CkptError`. It also works as a decorator."""
    try:
        yield
    except (CkptError, BrokenPipeError):  # the second is from a callback that prints
        raise
    except Exception as error:
        if explained := explain(error):
            raise explained from error
        raise


class Base:
    """Nothing is opened until a method needs it, so that `fsck` and the like work on a damaged store."""

    def __init__(
        self,
        path: Path = ".",
        *,
        progress: Progress | None = None,
        on_warning: OnWarning | None = None,
        on_hint: OnHint | None = None,
        ask: Ask | None = None,
        runner: Runner = run_and_wait,
        discovery: Discovery | None = None,
        early_scan: EarlyScan | None = None,
    ) -> None:
        """`discovery` and `early_scan` are work on the repository at `path` that the caller has already started."""
        absolute = path if os.path.isabs(path) else os.path.join(files.current_directory(), path)
        self.directory = os.path.realpath(absolute)  # the paths that methods take are relative to it
        # The same, unless the current directory is gone: that one is then its nearest parent.
        self._asked_directory = (
            os.path.realpath(os.path.join(files.remembered_directory(), path))
            if absolute is not path
            else self.directory
        )
        self._progress: Progress = progress or (lambda *_: None)
        self._on_warning = on_warning
        self._on_hint = on_hint
        self._can_ask = ask is not None
        self._ask: Ask = ask or (lambda _: None)
        self._runner = runner
        self._discovery = discovery
        self._early_scan = early_scan
        self._began = time.time_ns()
        self._found: Repository | None = None
        self._cores: dict[str, Core] = {}  # by root; they stay open between calls, with their caches
        self._in_use: list[Core] = []  # by the calls that are under way, outermost first
        self._already_said: set[str] = set()

    def close(self) -> None:
        """Closes the store. A later call opens it again."""
        while self._cores:
            self._cores.popitem()[1].close()
        if self._found:
            ownership.hand_back(self._found.common_dir, self._began)

    @property
    def root(self) -> str:
        """The top directory of the worktree."""
        return self._repo.root

    def find(self) -> None:
        """Looks for the repository now, and not in the first method that needs it. Raises `NoWorkspaceError`."""
        self._found = self._repo

    @property
    def git_config(self) -> Mapping[str, str]:
        """git's configuration, by lowercase key. It is empty until a call has found the repository."""
        return self._found.settings if self._found else {}

    @property
    def _repo(self) -> Repository:
        """Raises `NoWorkspaceError` if there is none. It does not open the store."""
        if self._found is None:
            discovery, self._discovery = self._discovery, None
            try:
                with explaining_errors():
                    self._found = (discovery or Discovery(self.directory, with_settings=True)).finish()
            except CkptError as error:
                raise self._with_way_back(error) from None
        return self._found

    def _with_way_back(self, error: CkptError) -> CkptError:
        """If git finds no repository where one that has a spare used to be, the error says so."""
        from git_ckpt.recovery import finding

        if os.path.isdir(self.directory) and not finding.means_no_repository(error):
            return error
        if loss := finding.at(self._asked_directory, None):
            return NoWorkspaceError(loss.describe(), f"'git ckpt recover {shlex.quote(loss.root)}' brings it back")
        return error

    def _mention_lost_repository(self, repo: Repository) -> None:
        """For one that another has replaced, or that was nested in this one."""
        from git_ckpt.recovery import finding

        loss = finding.at(self._asked_directory, repo)
        if loss and loss.spare and self._is_news(loss.describe()):
            way_back = f"'git ckpt recover {shlex.quote(loss.root)}' brings it back"
            self._warn(loss.describe(), way_back, f"'git ckpt recover --forget {loss.spare.id}' removes the spare")

    def _forget_repository(self) -> None:
        """Call it before the repository is replaced."""
        self.close()
        self._found = self._discovery = None

    def _repo_if_any(self) -> Repository | None:
        """For the methods that also work outside a repository."""
        try:
            return self._repo
        except NoWorkspaceError:
            return None

    def _journaling_repo(self) -> Repository:
        """The repository whose journal has what is done here: this one, or the enabled one around it."""
        with explaining_errors():
            return _where_hooks_journal(self._repo)

    def _warn(self, message: str, *hints: str) -> None:
        if self._on_warning:
            self._on_warning(message, hints)

    def _hint(self, hint: str) -> None:
        if self._on_hint:
            self._on_hint(hint)

    def _run_child(self, child: Child) -> Exit:
        """As in a shell, a program that cannot be started exits with 126 or 127."""
        try:
            return self._runner(child)
        except CannotRunError as error:
            self._warn(error.message, *error.hints)
            return Exit(error.status)

    def _is_news(self, message: str) -> bool:
        """What every call would say again is said only once."""
        is_news = message not in self._already_said
        self._already_said.add(message)
        return is_news

    @contextmanager
    def _open(
        self,
        *,
        lenient: bool = False,
        follow_hooks: bool = False,
        mention_settings: bool = True,
        mention_interrupted: bool = True,
    ) -> Iterator[Core]:
        """The core's workspace, for the length of one call. Errors inside are explained.

        With `lenient`, a broken settings file is only a warning. `follow_hooks` is for methods that go by the
        journal: in a nested repository that has none, they work on the enabled workspace around it.
        """
        with explaining_errors():
            repo = self._repo
            if follow_hooks and (repo := _where_hooks_journal(repo)) is not self._repo:
                hint = f"this repository has no journal, so this is about the workspace around it, '{repo.root}'"
                if self._is_news(hint):
                    self._hint(hint)
            if spares.id_at(repo.root) not in (None, spares.id_in(repo.store_dir)):
                self._mention_lost_repository(repo)
            ws = self._core_for(repo, lenient)
            was_lenient, ws.is_lenient = ws.is_lenient, lenient
            self._in_use.append(ws)
            try:
                if mention_settings:
                    self._mention_settings(ws)
                if mention_interrupted:
                    self._mention_interrupted(ws)
                yield ws
                ws.store.sync()
                ws.worktree.save_table()
            finally:
                self._in_use.pop()
                ws.is_lenient = was_lenient

    def _core_for(self, repo: Repository, lenient: bool) -> Core:
        ws = self._cores.get(repo.root)
        if ws and ws in self._in_use:
            return ws  # the outer call may hold the lock, which the daemon could be waiting for
        control.settle(repo)
        if ws and not ws.store.is_outdated:
            ws.repo.refresh_settings()
            return ws
        if ws:
            self._cores.pop(repo.root).close()
        ws = self._cores[repo.root] = Core(repo, self._progress, lenient=lenient)
        return ws

    def _mention_settings(self, ws: Core) -> None:
        if control.has_hook_settings(ws.worktree):
            control.write_hook_settings(ws.worktree, ws.config)
        for warning in filter(self._is_news, ws.config.warnings):
            self._warn(warning)

    def _mention_interrupted(self, ws: Core) -> None:
        if os.path.exists(f"{ws.worktree.own_dir}/{RECOVERING}"):
            self._warn("a recovery was interrupted, and not all files are back", "'git ckpt recover' finishes it")
            return
        if not ws.journal.facts.get(INTENT):
            return
        from git_ckpt.restore import intent

        if unfinished := intent.interrupted(ws.worktree, ws.store, ws.journal):
            message = f"an earlier {unfinished.verb} was interrupted, and the workspace is in between"
            if self._is_news(message):
                self._warn(message, intent.WAYS_OUT)

    def _pathspec(self, ws: Core, paths: Sequence[Path]) -> "Pathspec":
        from git_ckpt.git.pathspec import Pathspec

        if isinstance(paths, str):  # each of its letters would be taken for a path
            paths = [paths]
        specs = [os.fspath(path) for path in paths]
        directory = self._directory_within(ws)
        composes = not all(map(str.isascii, (*specs, directory))) and ws.repo.composes_names
        return Pathspec(specs, ws.repo.root, directory, beyond=_knows_outside_files(ws), composes=composes)

    def _locate(self, ws: Core, name: Path, *, from_root: bool = False) -> bytes:
        """One file's path as checkpoints have it. `name` is never a pattern."""
        from git_ckpt.git.pathspec import locate

        directory = ws.repo.root if from_root else self._directory_within(ws)
        return locate(os.fspath(name), ws.repo.root, directory, beyond=_knows_outside_files(ws))

    def _directory_within(self, ws: Core) -> str:
        return self.directory if files.is_within(self.directory, ws.repo.root) else ws.repo.root

    def _update_journal(self, ws: Core, *, scan: bool) -> bool:
        """Publishes new checkpoints as refs and, with `scan`, journals outside changes. A failure is a warning.

        It is for methods that only read, so it gives up if it cannot have the lock, and then returns False.
        """
        if ws.journal.facts.get(INTENT) or ws.journal.checkpoints.tip() is None:
            return True
        if not (scan or ws.journal.checkpoints.unpublished()):
            return True
        if not ws.store.try_lock(READERS_PATIENCE if scan else 0):
            return False
        from git_ckpt.capture.checkpoint import take
        from git_ckpt.capture.publish import publish

        try:
            with explaining_errors():
                with ws.store.locked():
                    if scan:
                        take(ws)
                publish(ws.repo, ws.store, ws.journal)
        except CkptError as error:
            self._warn(f"the newest changes may be missing: {error}")
        return True

    @contextmanager
    def _looking(self, ws: Core, *, scan: bool) -> Iterator[None]:
        """A preview in which the journal is up to date, whether or not that could be recorded for good."""
        is_recorded = self._update_journal(ws, scan=scan)
        with ws.store.transaction(preview=True):
            if scan and not is_recorded:
                from git_ckpt.capture.checkpoint import take

                take(ws)
            yield

    def _clear_abandoned_forks(self, ws: Core) -> None:
        """Those that a killed `bisect` or `run --isolated` left."""
        from git_ckpt.forks import isolated

        for name in isolated.clear_abandoned(ws):
            self._warn(f"an earlier isolated run was killed; what it had done is saved as '{name}'")

    def _collect_garbage_if_due(self, ws: Core) -> None:
        """A failure here is a warning, because the method itself has done its work."""
        from git_ckpt.maintenance import schedule

        if schedule.is_due(ws.store, ws.journal, ws.config):
            from git_ckpt.maintenance import gc

            if failure := gc.run_if_due(ws):
                self._warn(f"old checkpoints were not thinned: {failure.message}", *failure.hints)
        ws.spare.tidy()


@contextmanager
def present_state(ws: Core) -> Iterator["State"]:
    """The state of the workspace right now, without keeping a checkpoint of it."""
    from git_ckpt.capture.checkpoint import take

    with ws.store.transaction(preview=True):
        yield ws.store.state(take(ws))


def _where_hooks_journal(inner: Repository) -> Repository:
    """What is typed in a submodule or nested repository with no journal goes to the enabled workspace around it."""
    repo = inner
    while not os.path.exists(repo.store_dir) and repo.root != "/":
        try:
            outer = discover(os.path.dirname(repo.root), obey_environment=False)
        except CkptError:
            return inner
        if len(outer.root) >= len(repo.root):  # `core.worktree` can point anywhere
            return inner
        repo = outer
    # Someone who works in a project under an enabled home directory means that project, and not their home.
    return repo if repo is not inner and enabled_since(repo) and not is_home(repo) else inner


def _knows_outside_files(ws: Core) -> bool:
    return bool(ws.config["scope.include"]) or not ws.journal.outside_files.is_empty()
