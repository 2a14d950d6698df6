"""What most commands begin with: the workspace that the user is in."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from git_ckpt import api
from git_ckpt.cli import here
from git_ckpt.cli.console import Console
from git_ckpt.config.enabling import enabled_since, is_home
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository, discover
from git_ckpt.ipc import control
from git_ckpt.platform import files
from git_ckpt.store.database import INTENT
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.git.pathspec import Pathspec
    from git_ckpt.store.state import State

WHAT_ADDS_ENTRIES = "'git ckpt save' and 'run' add to it, and so does each command or tool call that a hook sees"


def open_workspace(console: Console) -> api.Workspace:
    """The workspace that the user is in, with its progress, warnings and hints going to the console."""

    def in_foreground(program: api.Child) -> api.Exit:
        from git_ckpt.cli import child

        return child.in_foreground(console, program)

    workspace = api.Workspace(
        progress=console.progress,
        on_warning=lambda message, hints: console.warn(message, *hints),
        on_hint=console.hint,
        ask=console.confirm,
        runner=in_foreground,
        discovery=here.take_discovery(),
    )
    console.git_config = lambda: workspace.git_config
    return workspace


def repository(console: Console) -> Repository:
    repo = here.repository()
    console.git_config = lambda: repo.settings
    return repo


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
    # The projects in a home directory are no part of it to anyone who works in them.
    return repo if repo is not inner and enabled_since(repo) and not is_home(repo) else inner


@contextmanager
def workspace(
    console: Console, *, lenient: bool = False, mention_interrupted: bool = True, follow_hooks: bool = False
) -> Iterator[Workspace]:
    """With `lenient`, a broken settings file is a warning. `follow_hooks` is for commands that go by the journal."""
    repo = repository(console)
    if follow_hooks and (outer := _where_hooks_journal(repo)) is not repo:
        console.hint(f"this repository has no journal, so this is about the workspace around it, '{outer.root}'")
        repo = outer
    control.settle(repo)
    with Workspace(repo, console.progress, lenient=lenient) as ws:
        if os.path.exists(f"{ws.worktree.own_dir}/hook-settings"):
            control.write_hook_settings(ws.worktree, ws.config)
        for warning in ws.config.warnings:
            console.warn(warning)
        if mention_interrupted and ws.journal.facts.get(INTENT):
            from git_ckpt.restore import intent

            if unfinished := intent.interrupted(ws.worktree, ws.store, ws.journal):
                console.warn(
                    f"an earlier {unfinished.verb} was interrupted, and the workspace is in between", intent.WAYS_OUT
                )
        yield ws
        ws.worktree.save_table()


def tidy_up(ws: Workspace, console: Console) -> None:
    """Runs a gc if one is due. Its failure is not the command's."""
    from git_ckpt.maintenance import gc

    if failure := gc.run_if_due(ws):
        console.warn(f"old checkpoints were not thinned: {failure.message}", *failure.hints)


def pathspec(ws: Workspace, specs: Sequence[str]) -> "Pathspec":
    from git_ckpt.git.pathspec import Pathspec

    directory = os.path.realpath(here.current_directory())
    is_inside = files.is_within(directory, ws.repo.root)
    beyond = bool(ws.config["scope.include"])
    return Pathspec(specs, ws.repo.root, directory if is_inside else ws.repo.root, beyond=beyond)


@contextmanager
def present_state(ws: Workspace) -> Iterator["State"]:
    """The state of the workspace right now, without keeping a checkpoint of it."""
    from git_ckpt.capture.checkpoint import take

    with ws.store.transaction(preview=True):
        yield ws.store.state(take(ws))
