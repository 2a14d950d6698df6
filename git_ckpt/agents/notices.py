"""Tells an agent what was taken back, so that it does not build on edits that are gone."""

from git_ckpt import paths
from git_ckpt.agents.conversations import Conversation
from git_ckpt.journal.entries import PROMPT, RESTORE, Entry
from git_ckpt.workspace import Workspace

_MOST_RESTORES, _MOST_PATHS, _MOST_CHARACTERS = 3, 12, 80


def take(ws: Workspace, conversation: Conversation) -> str:
    """What the conversation has not been told yet, which from now on it has."""
    restores = list(ws.journal.select("kind = ? AND id > ? AND ended NOT NULL", RESTORE, conversation.told))
    news, conversation.news = conversation.news, ""
    conversation.told = max((each.id for each in restores), default=conversation.told)
    changed = {each.id: set(ws.journal.changes.paths_of(each.id)) for each in restores}
    if not (restores := [each for each in restores if changed[each.id]]):
        return news
    what = "; then ".join(_describe(ws, each) for each in reversed(restores[:_MOST_RESTORES]))
    notice = (
        f"git ckpt: the workspace was restored since you last looked, by {what}. "
        f"This changed or removed: {listed(set().union(*changed.values()))}. "
        "Earlier edits there may be gone, so read those files again before you build on them."
    )
    return f"{news}\n{notice}".strip()


def _describe(ws: Workspace, restore: Entry) -> str:
    first = ws.journal.get(next(iter(restore.details.get("taken_back", ())), None))
    if first is None:
        return f"`{restore.command}`"
    verb = "brought back" if restore.details["verb"] == "redo" else "took back"
    what = "the turn" if first.kind == PROMPT else "the step"
    return f"`{restore.command}`, which {verb} {what} {first.command[:_MOST_CHARACTERS]!r}"


def listed(changed: set[bytes]) -> str:
    """A few of the paths, the shallowest first, so that one large directory does not crowd out the sources."""
    names = {paths.INDEX: "git's index", paths.HEAD: "git's HEAD"}
    ordered = sorted(changed, key=lambda path: (b"node_modules/" in path, path.count(b"/"), path))
    shown = ", ".join(names.get(path) or paths.quoted(path)[:200] for path in ordered[:_MOST_PATHS])
    return shown + f" and {len(ordered) - _MOST_PATHS:,} more" * (len(ordered) > _MOST_PATHS)
