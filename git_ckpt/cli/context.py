"""What most commands begin with: the workspace that the user is in."""

from git_ckpt import api
from git_ckpt.cli import ahead
from git_ckpt.cli.console import Console

WHAT_ADDS_ENTRIES = "'git ckpt save' and 'run' add to it, and so does each command or tool call that a hook sees"


def open_workspace(console: Console) -> api.Workspace:
    """The workspace that the user is in, with its progress, warnings and hints going to the console."""

    def in_foreground(program: api.Child) -> api.Exit:
        from git_ckpt.cli import child

        return child.in_foreground(console, program)

    started = ahead.take()
    workspace = api.Workspace(
        progress=console.progress,
        on_warning=lambda message, hints: console.warn(message, *hints),
        on_hint=console.hint,
        ask=console.confirm,
        runner=in_foreground,
        discovery=started.discovery,
        early_scan=started.scan,
    )
    console.git_config = lambda: workspace.git_config
    return workspace
