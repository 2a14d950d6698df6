"""Answers one workspace's requests. It holds nothing that is not also on disk, or can be found by a scan."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

from git_ckpt.capture.checkpoint import take
from git_ckpt.capture.hook import Fields, Hook
from git_ckpt.capture.publish import publish
from git_ckpt.capture.watcher import Watcher
from git_ckpt.daemon import shell
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.repository import Repository
from git_ckpt.ipc.control import write_hook_settings
from git_ckpt.ipc.messages import ProtocolError
from git_ckpt.maintenance import gc
from git_ckpt.platform import processes
from git_ckpt.platform.processes import Owners
from git_ckpt.workspace import Workspace


def _agent(hook: Hook) -> Fields:
    from git_ckpt.agents import serve

    return serve.answer(hook)


_HANDLERS = {"review": shell.review, "begin": shell.begin, "end": shell.end, "agent": _agent}


class Service:
    def __init__(self, repo: Repository, watcher: Watcher | None) -> None:
        self._repo = repo
        self._watcher = watcher
        self._ws: Workspace | None = None
        self._config: object = None
        self.idle_seconds = 1800.0
        self.owners = Owners()

    def _workspace(self) -> Workspace:
        if self._ws and self._ws.store.is_outdated:
            self.close()
        if self._ws is None:
            self._ws = Workspace(self._repo, lenient=True)
        return self._ws

    def _follow_config(self, ws: Workspace) -> None:
        if self._config is not (config := ws.config):
            self._config, self.idle_seconds = config, config["daemon.idle_seconds"]
            write_hook_settings(ws.worktree, ws.config)

    def close(self) -> None:
        self.owners.follow(())
        if self._watcher:
            self._watcher.lose_track()
        if ws := self._ws:
            self._ws = None
            with suppress(Exception):
                ws.close()

    def _guarded(self, work: Callable[[Workspace], Fields]) -> Fields:
        """After any failure, nothing in memory is trusted."""
        try:
            ws = self._workspace()
            with ws.holding_config():
                self._follow_config(ws)
                return work(ws)
        except Exception as error:
            self.close()
            if (explained := explain(error)) is None:
                traceback.print_exc()
                explained = CkptError(f"an internal error; {self._repo.own_dir}/daemon.log has the details")
            return {
                "error": "".join(
                    each if each.isprintable() else "?" for each in "; ".join([explained.message, *explained.hints])
                )
            }

    def answer(self, fields: Fields) -> Fields:
        verb = fields.get("verb", "")
        if verb in ("status", "stop"):
            watcher = self._watcher
            why_not = watcher.why_not if watcher and watcher.fd is None else ""
            return {"pid": str(os.getpid()), "watches": str(watcher.count if watcher else 0), "scans_because": why_not}
        if verb not in _HANDLERS:
            raise ProtocolError(f"unknown request '{verb[:40]}'")
        reply = self._guarded(lambda ws: _HANDLERS[verb](Hook(ws, fields, self._watcher)))
        if "error" in reply:  # the client does not wait to hear this of an end hook
            with suppress(OSError), open(f"{self._repo.own_dir}/missed", "wb"):
                pass
        return reply

    def follow_owners(self, *, some_ended: bool = False) -> None:
        """An entry ends with its process. Left open, it would be a suspect for every edit until the next hook."""

        def work(ws: Workspace) -> Fields:
            owners = {entry.owner for entry in ws.journal.running()}
            if some_ended:
                if gone := {owner for owner in owners if not processes.is_alive(owner)}:
                    with ws.store.transaction():
                        take(ws, Hook(ws, {}, self._watcher).hints())
                owners -= gone
            self.owners.follow(owners)
            return {}

        if self._ws:
            self._guarded(work)

    def tidy(self, *, is_idle: bool = False, is_wanted: Callable[[], bool] = lambda: False) -> None:
        """The work that no hook should wait for. A gc needs quiet, and ends early if we are wanted."""

        def work(ws: Workspace) -> Fields:
            publish(ws.repo, ws.store, ws.journal)
            if is_idle and (failure := gc.run_if_due(ws, is_wanted)):
                print(f"gc failed: {failure.message!r}", file=sys.stderr)
            ws.worktree.save_table()
            ws.store.objects.close()
            ws.store.objects.forget_trees()
            ws.store.manifests.forget()
            return {}

        if self._ws:
            self._guarded(work)
