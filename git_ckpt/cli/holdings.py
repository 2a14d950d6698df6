"""What a checkpoint holds, and what it does not, in words."""

from git_ckpt.cli.console import escape
from git_ckpt.cli.words import count
from git_ckpt.scope import survey
from git_ckpt.scope.survey import WORDS
from git_ckpt.sizes import format_size
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import as_root
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_MOST_LISTED = 10


def summary(ws: Workspace, state: State) -> str:
    files, sizes, _ = ws.store.manifests.totals(as_root(state.manifest))
    in_vault = f", {files[Tier.VAULT]:,} in the vault ({format_size(sizes[Tier.VAULT])})"
    return f"{count(files[Tier.GIT], 'file')} in git" + in_vault * bool(files[Tier.VAULT])


def not_stored_lines(ws: Workspace, state: State) -> list[str]:
    lines = [
        f"  {escape(each.path)}{'/' * each.is_directory} ({format_size(each.size)}): {WORDS[each.reason]}"
        for each in survey.roots(ws.store.manifests, state, Tier.WATCHED)
    ]
    lines += [f"  {escape(path)}: it kept changing while it was read" for path in sorted(state.unsettled)]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED:,} more: 'git ckpt scope --all' lists them"]
    return ["Not stored:", *lines] if lines else []
