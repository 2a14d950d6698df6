"""`enable`, `disable`, `install`, `uninstall` and `daemon`: turning the hooks on and off.

With `all` or `user`, these methods also work outside a repository.
"""

import os
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base, explaining_errors
from git_ckpt.api.results import IN_JSON_IF_SET, NOT_IN_JSON, Result
from git_ckpt.api.saving import Contents, describe_contents
from git_ckpt.config import enabling
from git_ckpt.editors import NAMES, VSCODE
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.ipc import control
from git_ckpt.workspace import Workspace as Core

if TYPE_CHECKING:
    from git_ckpt.agents.adapters.base import Adapter
    from git_ckpt.agents.installing import Installation, Outcome

_HOME_REFUSAL = "this workspace is your home directory, so every checkpoint would take in all of it"


class Enabled(Result):
    enabled: bool
    all: bool
    workspace: str | None  # its root, if there is one here
    contents: Contents | None = field(default=None, metadata=NOT_IN_JSON)  # of the checkpoint that was taken


class Registered(Result):
    path: str  # the agent's file of MCP servers
    changed: bool


class Installed(Result):
    agent: str
    path: str  # the agent's settings file, or the editor's plugin
    changed: bool
    shared: bool  # teammates get the file once it is committed
    enabled: bool  # hooks act in this repository
    observed: bool  # the agent starts its shell commands under the observer
    title: str = field(metadata=NOT_IN_JSON)  # the agent's full name
    advice: str | None = field(metadata=NOT_IN_JSON)  # what the user has yet to do in the agent
    is_usually_shared: bool = field(metadata=NOT_IN_JSON)  # the agent has no project file meant for one person
    contents: Contents | None = field(metadata=NOT_IN_JSON)  # of the checkpoint that was taken
    mcp: Registered | None = field(default=None, metadata=IN_JSON_IF_SET)  # if our server was asked for, or removed


class DaemonStatus(Result):
    running: bool
    pid: int | None
    watches: int | None  # directories
    scans_because: str | None  # why it has to scan in full at each hook


class DaemonStopped(Result):
    running: bool
    pid: None
    stopped: int | None  # the pid that it had


def agents() -> list[str]:
    """The agents that `install` takes."""
    from git_ckpt.agents.adapters import AGENTS

    return list(AGENTS)


def editors() -> list[str]:
    """The editors that `install` takes."""
    return list(NAMES)


def vscode_programs(program: str | None = None) -> list[str]:
    """The commands of the editors that `install("vscode")` would set up. Raises `CkptError` if there is none."""
    from git_ckpt.editors import vscode

    return [editor.program for editor in vscode.editors_to_set_up(program)]


class SetupMethods(Base):
    @explaining_errors()
    def enable(self, *, all: bool = False, force: bool = False, shadow: bool = False) -> Enabled:
        """Lets hooks act here, or with `all` in every repository that has made no choice, and takes a checkpoint.

        `shadow` makes a plain directory a workspace. A home directory needs `force`.
        """
        if shadow and all:
            raise UsageError("--shadow is for one directory, and does not go with --all")
        if all:
            return self._set_enabled_everywhere(True)
        if shadow:
            self._make_shadow(force)
        with self._open() as ws:
            if enabling.is_home(ws.repo) and not force:
                raise _home_refusal("enable")
            return Enabled(enabled=True, all=False, workspace=ws.repo.root, contents=_enable(ws))

    @explaining_errors()
    def disable(self, *, all: bool = False) -> Enabled:
        """Stops hooks from acting here, or with `all` wherever they were not enabled by name. Checkpoints are kept."""
        if all:
            return self._set_enabled_everywhere(False)
        with self._open(lenient=True) as ws:
            enabling.set_enabled(ws.repo, False)
            _stop_recording(ws)
            return Enabled(enabled=False, all=False, workspace=ws.repo.root)

    def _set_enabled_everywhere(self, is_on: bool) -> Enabled:
        enabling.set_enabled_everywhere(is_on)
        if not self._repo_if_any():
            return Enabled(enabled=is_on, all=True, workspace=None)
        contents = None
        with self._open(lenient=not is_on) as ws:
            if enabling.enabled_since(ws.repo) is None:
                _stop_recording(ws)
            elif is_on:
                contents = _first_checkpoint(ws)
        return Enabled(enabled=is_on, all=True, workspace=self.root, contents=contents)

    def _make_shadow(self, force: bool) -> None:
        from git_ckpt.git import shadow

        if shadow.find(self.directory):
            return
        if self.directory == os.path.realpath(os.path.expanduser("~")) and not force:
            raise _home_refusal("enable --shadow")
        shadow.create(self.directory)

    @explaining_errors()
    def install(
        self,
        agent: str,
        *,
        user: bool = False,
        observe: bool | None = None,
        mcp: bool = False,
        program: str | None = None,
        vsix: str | None = None,
    ) -> Installed:
        """Puts our hooks in an agent's settings for this worktree, or for the `user`, and enables them here.

        `observe` says whether its shell commands are to run under the observer. By default, that stays as it is.
        With `mcp`, our MCP server is registered too.
        `agent` may also be an editor. Its plugin is always for the user, and enables nothing.
        For `vscode`, `program` is the one editor to set up, and `vsix` a file to write the extension to instead.
        """
        from git_ckpt.agents import unread
        from git_ckpt.agents.installing import Installation
        from git_ckpt.agents.registering import Registration

        if (program or vsix) and agent != VSCODE:
            raise UsageError("--program and --vsix go only with 'vscode'")
        if agent in NAMES:
            if observe or mcp:
                raise UsageError(f"{'--mcp' if mcp else '--observe'} is for an agent, and not for an editor")
            if vsix:
                return self._write_vsix(os.path.join(self.directory, vsix))
            return (
                self._set_up_vscode(program, install=True) if agent == VSCODE else self._set_up_vim(agent, install=True)
            )
        adapter = _adapter_for(agent)
        repo = self._repo_if_any() if user else self._repo
        installation = Installation(adapter, None if user else repo)
        server = Registration(adapter, None if user else repo)
        if mcp:
            server.check()
        contents = None
        if repo is None or (user and enabling.is_home(repo)):
            outcome = installation.install(observe=observe)
            registered = server.install() if mcp else None
        elif enabling.is_home(repo) and enabling.enabled_since(repo) is None:
            raise CkptError(
                _HOME_REFUSAL,
                f"'git ckpt install {adapter.name} --user' installs the hooks for all of your projects",
                "if you do mean this one, run 'git ckpt enable --force' first",
            )
        else:
            with self._open() as ws:
                outcome = installation.install(observe=observe)
                registered = server.install() if mcp else None
                contents = _enable(ws)  # afterwards, so that a restore to this checkpoint keeps the hooks

        if repo:
            unread.forget(repo.own_dir, adapter.name)
        if not (user or adapter.is_read_from_above):
            self._hint(
                f"{adapter.title} reads {adapter.project_file} only when it is started at the root; "
                f"'git ckpt install {adapter.name} --user' also covers subdirectories"
            )
        if observe and not outcome.is_observed:
            self._warn_not_observed(adapter)
        if outcome.is_shared:
            self._warn(
                f"{adapter.project_file} is shared with teammates once committed, and names this machine's paths",
                f"'git ckpt install {adapter.name} --user' keeps them out of the project",
            )
        if repo and _also_has_hooks(Installation(adapter, repo if user else None), outcome):
            self._warn(
                "the hooks are in both your settings and this worktree's, and would run twice in some agents",
                f"'git ckpt uninstall {adapter.name}' takes out this worktree's",
            )
        if registered and registered.changed and server.advice:
            self._hint(server.advice)
        return self._describe_installed(adapter, outcome, contents, registered)

    def _warn_not_observed(self, adapter: "Adapter") -> None:
        if not adapter.shell_prefix_variable:
            self._warn(
                f"{adapter.title} has no setting that would put its commands under the observer",
                f"start it with 'git ckpt run --observe -- {adapter.name}'; its hooks then tell its calls apart",
            )
        else:
            self._warn("its commands are not observed: the observer is built only for Linux on x86-64 and AArch64")

    @explaining_errors()
    def uninstall(self, agent: str, *, user: bool = False, program: str | None = None) -> Installed:
        """Takes our hooks and server out of an agent's settings: the worktree's if they are there, else the user's."""
        from git_ckpt.agents.installing import Installation
        from git_ckpt.agents.registering import Registration

        if agent == VSCODE:
            return self._set_up_vscode(program, install=False)
        if program:
            raise UsageError("--program goes only with 'vscode'")
        if agent in NAMES:
            return self._set_up_vim(agent, install=False)
        adapter = _adapter_for(agent)
        repo = None if user else self._repo_if_any()
        server = Registration(adapter, repo).uninstall()  # first, since it may be in the file that the hooks made
        outcome = Installation(adapter, repo).uninstall()
        if repo and not (outcome.changed or server.changed):
            for_user = Installation(adapter, None)
            if _also_has_hooks(for_user, outcome):
                server = Registration(adapter, None).uninstall()
                outcome = for_user.uninstall()
        return self._describe_installed(adapter, outcome, None, server if server.changed else None)

    def _set_up_vim(self, name: str, *, install: bool) -> Installed:
        from git_ckpt.editors.vim import Plugin

        plugin = Plugin(name)
        changed = plugin.install() if install else plugin.uninstall()
        advice = f"a {plugin.title} that is open now announces its saves once you start it again"
        return self._describe_editor(name, plugin.title, plugin.path, changed, advice)

    def _set_up_vscode(self, program: str | None, *, install: bool) -> Installed:
        """An editor that fails does not keep the others from being set up."""
        from git_ckpt.editors import vscode

        if install or program:
            found = vscode.editors_to_set_up(program)
        else:
            found = list(dict.fromkeys([*vscode.available_editors(), *vscode.set_up_editors()]))
        changed, failures = [], []
        for editor in found:
            try:
                if editor.install() if install else editor.uninstall():
                    changed.append(editor.title)
            except CkptError as error:
                failures.append(error)
        if failures:
            others = [*(error.message for error in failures[1:]), *(f"it worked for {title}" for title in changed)]
            raise CkptError(failures[0].message, *failures[0].hints, *others)
        titles = ", ".join(changed or [editor.title for editor in found]) or "any editor"
        advice = "in a window that is open now, run 'Developer: Reload Window'; then open the Checkpoints view"
        return self._describe_editor(VSCODE, titles, str(vscode.package_path()), bool(changed), advice)

    def _write_vsix(self, path: str) -> Installed:
        from git_ckpt.editors import vscode

        vscode.write_vsix(path)
        return self._describe_editor(VSCODE, "VS Code", path, True, "'Extensions: Install from VSIX' installs it")

    def _describe_editor(self, name: str, title: str, path: str, changed: bool, advice: str) -> Installed:
        repo = self._repo_if_any()
        return Installed(
            observed=False,
            agent=name,
            path=path,
            changed=changed,
            shared=False,
            enabled=bool(repo and enabling.enabled_since(repo)),
            title=title,
            advice=advice if changed else None,
            is_usually_shared=False,
            contents=None,
        )

    def _describe_installed(
        self, adapter: "Adapter", outcome: "Outcome", contents: Contents | None, server: "Outcome | None"
    ) -> Installed:
        repo = self._repo_if_any()
        return Installed(
            agent=adapter.name,
            path=outcome.path,
            changed=outcome.changed,
            shared=outcome.is_shared,
            enabled=bool(repo and enabling.enabled_since(repo)),
            observed=outcome.is_observed,
            title=adapter.title,
            advice=adapter.advice or None,
            is_usually_shared=adapter.is_project_file_shared,
            mcp=Registered(path=server.path, changed=server.changed) if server else None,
            contents=contents,
        )

    @explaining_errors()
    def daemon_status(self) -> DaemonStatus:
        """The process that serves this worktree's hooks. Asking does not start one."""
        answer = control.ask(self._repo.own_dir, "status") or {}
        return DaemonStatus(
            running="pid" in answer,
            pid=int(answer["pid"]) if "pid" in answer else None,
            watches=int(answer["watches"]) if answer.get("watches") else None,
            scans_because=answer.get("scans_because") or None,
        )

    @explaining_errors()
    def daemon_stop(self) -> DaemonStopped:
        """The next hook starts it again."""
        return DaemonStopped(running=False, pid=None, stopped=control.stop(self._repo.own_dir))


def _home_refusal(command: str) -> CkptError:
    way_on = f"leave out what does not belong with 'scope.skip', then confirm with 'git ckpt {command} --force'"
    return CkptError(_HOME_REFUSAL, way_on)


def _enable(ws: Core) -> Contents:
    with ws.store.locked():  # so that a hook waits for the first checkpoint, and does not race to take it
        enabling.set_enabled(ws.repo, True)
        return _first_checkpoint(ws)


def _first_checkpoint(ws: Core) -> Contents:
    from git_ckpt.capture import checkpoint
    from git_ckpt.capture.publish import publish

    control.write_hook_settings(ws.worktree, ws.config)
    state = ws.store.state(checkpoint.take(ws))
    publish(ws.repo, ws.store, ws.journal)
    return describe_contents(ws, state)


def _stop_recording(ws: Core) -> None:
    """Stops the daemons, and ends the running entries, since no end hook will come for them."""
    from git_ckpt.capture import recording
    from git_ckpt.capture.publish import publish

    control.stop_all(ws.repo.common_dir)
    for entry in ws.journal.running():
        if entry.hooked:
            recording.end(ws, entry, None)
    publish(ws.repo, ws.store, ws.journal)


def _adapter_for(agent: str) -> "Adapter":
    from git_ckpt.agents.adapters import adapter_for

    if agent not in agents():
        raise UsageError(f"unknown agent '{agent}'", f"choose from {', '.join([*agents(), *editors()])}")
    return adapter_for(agent)


def _also_has_hooks(other: "Installation", done: "Outcome") -> bool:
    """Whether another settings file has our hooks. The user did not ask about that file, so it may be broken."""
    try:
        return other.path != done.path and other.is_present()
    except (CkptError, OSError):
        return False
