"""Answers the hook client's requests for one worktree. The daemon runs this, and adds only a socket and a loop.

It is to the daemon what `api` is to the command line. It stands apart so that a daemon starts without loading that.
"""

import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from git_ckpt import shells
from git_ckpt.agents.keeping import Keeper
from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hook import Hook
from git_ckpt.capture.publish import publish
from git_ckpt.capture.quiet import Quiet
from git_ckpt.capture.watcher import Watcher
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.repository import discover
from git_ckpt.ipc import control, sides
from git_ckpt.ipc.messages import Fields, ProtocolError
from git_ckpt.maintenance import background
from git_ckpt.platform import files, ownership, processes
from git_ckpt.workspace import Workspace


def tidy_for_daemon(root: str, log: Callable[[str], object]) -> None:
    """What the daemon's child process does."""
    try:
        began = time.time_ns()
        with Workspace(discover(root, obey_environment=False), lenient=True) as ws:
            ws.spare.take_over_from_hooks()
            background.run(ws, log)
            ownership.hand_back(ws.repo.common_dir, began)  # publishing takes no worktree's lock
            background.compress_while_idle(ws)
    except Exception as error:
        explained = explain(error)
        log(f"tidying failed: {explained.message!r}\n" if explained else traceback.format_exc())


def _answer_agent(hook: Hook) -> Fields:
    from git_ckpt.agents import serve

    return serve.answer(hook)


def _answer_editor(hook: Hook) -> Fields:
    """The client has left the announcement in a file, which any checkpoint reads."""
    with hook.ws.store.transaction():
        take(hook.ws, hook.hints())
    return {}


_HANDLERS = {
    "editor": _answer_editor,
    "review": shells.review,
    "begin": shells.begin,
    "end": shells.end,
    "agent": _answer_agent,
}


class HookService:
    """Keeps the workspace open between hooks. All that it holds is also on disk, or can be found by a scan.

    With `watch`, it follows changes to the files, so that a checkpoint need not scan them all. `log` is given
    the text of failures that no reply can carry.
    """

    def __init__(self, root: str, *, watch: bool, log: Callable[[str], object]) -> None:
        self._log = log
        self._repo = discover(root, obey_environment=False)
        if self._repo.root != root:
            raise CkptError("git has this repository's worktree somewhere else")
        control.stop_before_upgrade(self._repo)
        self.own_dir = self._repo.own_dir
        self.side_dir = sides.directory(self.own_dir)  # with the daemon's socket and log
        self.idle_seconds = 1800.0  # `daemon.idle_seconds`, once the settings have been read
        self._watcher = Watcher(root, self.side_dir) if watch else None
        self._quiet = Quiet(self._watcher) if self._watcher else None
        self._owners = processes.Owners()
        self._keeper = Keeper(self._repo)
        self._child = background.Child(root)
        self._ws: Workspace | None = None
        self._last_config: object = None

    def close(self) -> None:
        """Forgets everything. The next request opens the workspace again, and scans it."""
        self._owners.follow(())
        if self._watcher:
            self._watcher.lose_track()
        if self._ws:
            with suppress(Exception):
                self._ws.close()
            self._ws = None

    def answer(self, request: Fields, send_early: Callable[[Fields], None] | None = None) -> Fields:
        """A reply with an `error` field means that the hook's checkpoint was missed.

        If the client need not wait for all of the work, its reply is passed to `send_early`.
        """
        verb = request.get("verb", "")
        if verb in ("status", "stop"):
            return self._status()
        if verb not in _HANDLERS:
            raise ProtocolError(f"unknown request '{verb[:40]}'")
        reply = self._guarded(lambda ws: self._handle(ws, verb, request, send_early))
        if "error" in reply:  # the client would record the miss, but it does not wait for an end hook's reply
            with suppress(OSError), open(f"{self.own_dir}/missed", "wb", opener=files.open_private):
                pass
        return reply

    def _handle(self, ws: Workspace, verb: str, request: Fields, send_early: Callable[[Fields], None] | None) -> Fields:
        """Also keeps agents' hooks installed, and gives any warning about them to the next hook that can show it."""
        if verb != "review" and not request.get("only_review"):  # those two must not wait for the lock
            self._keeper.look(ws.store)
        if not (warning := self._keeper.warning):
            return _HANDLERS[verb](Hook(ws, request, self._quiet, send_early))
        if verb == "begin" and request.get("relayed"):
            return {"needs_client": "1"}
        reply = _HANDLERS[verb](Hook(ws, {**request, "warning": warning}, self._quiet))
        if verb == "begin" and reply.keys() <= {"stderr"}:
            reply = {"stderr": reply.get("stderr", "") + warning}
        if warning in reply.get("stderr", ""):
            self._keeper.mark_told()
        return reply

    def _status(self) -> Fields:
        watcher = self._watcher
        return {
            "pid": str(os.getpid()),
            "watches": str(watcher.count if watcher else 0),
            "scans_because": watcher.why_not if watcher and watcher.fd is None else "",
        }

    @property
    def change_fds(self) -> list[int]:
        """When one of these is readable, call `note_changes`."""
        return [self._watcher.fd] if self._watcher and self._watcher.fd is not None else []

    def note_changes(self) -> None:
        if self._watcher:
            self._watcher.drain()

    @property
    def owner_fds(self) -> list[int]:
        """When one of these is readable, the process of a running entry has ended: call `follow_owners`."""
        return self._owners.fds

    @property
    def is_needed(self) -> bool:
        """Whether the daemon has to stay although it is idle. Its death tells other sides that this one has gone."""
        return bool(self._owners.fds) and sides.has_several(self.own_dir)

    def follow_owners(self) -> None:
        """Call it after each request too. It ends each entry whose process has gone, and watches the others'.

        Left open, such an entry would be a suspect for every edit until the next hook.
        """

        def follow(ws: Workspace) -> None:
            owners = {entry.owner for entry in ws.journal.running()}
            self._owners.follow(owners)
            gone = {owner for owner in owners if not ws.store.presence.is_alive(owner)}
            if gone:
                with ws.store.transaction():
                    take(ws, Hook(ws, {}, self._quiet).hints())  # a checkpoint ends their entries
                self._owners.follow(owners - gone)
            if self._quiet:
                self._quiet.note_checkpoint(ws)

        if self._ws:
            self._guarded(follow)

    @property
    def is_tidying(self) -> bool:
        return self._child.is_running

    def start_tidying(self, *, only_if_urgent: bool = False) -> bool:
        """Has a child process do the work that no hook should wait for. Returns False if one is at it already."""

        def start(ws: Workspace) -> None:
            if only_if_urgent and not background.is_urgent(ws):
                return
            ws.store.size_to_publish = 0
            if ws.journal.checkpoints.unpublished() or background.has_other_work(ws):
                self._child.start()
            ws.worktree.save_table()
            ws.store.objects.close()
            ws.store.objects.forget_trees()
            ws.store.manifests.forget()

        if self.is_tidying:
            return False
        if self._ws:
            self._guarded(start)
        return True

    def tidy(self, *, only_publishing: bool = False) -> None:
        """Does that work in this process, which serves no more hooks."""

        def tidy(ws: Workspace) -> None:
            ws.worktree.save_table()
            if only_publishing:
                publish(ws.repo, ws.store, ws.journal)
            else:
                background.run(ws, self._log)

        if self._ws:
            self._guarded(tidy)

    def stop_tidying(self) -> None:
        self._child.stop()

    def _guarded(self, work: Callable[[Workspace], Fields | None]) -> Fields:
        """Turns any failure into a reply. After one, nothing that is in memory is trusted."""
        try:
            ws = self._workspace()
            with ws.holding_config():
                self._follow_config(ws)
                return work(ws) or {}
        except Exception as error:
            self.close()
            explained = explain(error)
            if explained is None:
                self._log(traceback.format_exc())
                explained = CkptError(f"an internal error; {self.side_dir}/daemon.log has the details")
            message = "; ".join([explained.message, *explained.hints])
            return {"error": "".join(each if each.isprintable() else "?" for each in message)}

    def _workspace(self) -> Workspace:
        if self._ws and self._ws.store.is_outdated:
            self.close()
        if self._ws is None:
            self._ws = Workspace(self._repo, lenient=True)
            self._ws.spare.is_patient = False
            self._ws.store.be_present()
        return self._ws

    def _follow_config(self, ws: Workspace) -> None:
        config = ws.config
        if config is not self._last_config:
            self._last_config = config
            self.idle_seconds = config["daemon.idle_seconds"]
            control.write_hook_settings(ws.worktree, config)
