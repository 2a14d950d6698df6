"""What an agent is told through its hooks.

It hears of each restore, so that it does not build on edits that are gone, and of the effects that outlast the restore,
so that it does not push or migrate twice. After a call that destroyed someone else's uncommitted work, it hears that.
"""

from collections.abc import Collection, Sequence

from git_ckpt import paths
from git_ckpt.agents.conversations import Conversation
from git_ckpt.agents.events import EDIT, Call, table
from git_ckpt.escaping import escape
from git_ckpt.journal.entries import BEGINNING, DESTRUCTIVE, PROMPT, Effect, RestoreEntry, ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.store.store import Store

# Limits on what an agent is told at one time.
_MOST_RESTORES = 3
_MOST_PATHS = 12
_MOST_LOST_PATHS = 5
_MOST_EFFECTS = 5
_MOST_CHARACTERS = 80  # of a command or prompt

# The inputs of the edit tools that replace a whole file. The others quote the lines that they replace.
_WHOLE_FILE_KEYS = ("content", "contents", "file_text")


def take_news(journal: Journal, conversation: Conversation) -> str:
    """Returns what the conversation has not been told yet, and marks it as told."""
    restores = [each for each in journal.entries_of(RestoreEntry, after=conversation.told) if each.ended is not None]
    news = conversation.news
    conversation.news = ""
    conversation.told = max((each.id for each in restores), default=conversation.told)
    changed = {each.id: set(journal.changes.paths_of(each.id)) for each in restores}
    restores = [each for each in restores if changed[each.id] and not _was_asked_for_by(journal, each, conversation)]
    if not restores:
        return news
    what = "; then ".join(_describe(journal, each) for each in reversed(restores[:_MOST_RESTORES]))
    causes = sorted({id for each in restores for id in each.left_standing})
    effects = [effect for id in causes for effect in journal.effects.standing(BEGINNING, id)]
    notice = (
        f"git ckpt: the workspace was restored since you last looked, by {what}. "
        f"This changed or removed: {listed(set().union(*(changed[each.id] for each in restores)))}. "
        "Earlier edits there may be gone, so read those files again before you build on them. "
        f"{of_effects(journal, effects)}"
    )
    return f"{news}\n{notice}".strip()


def _was_asked_for_by(journal: Journal, restore: RestoreEntry, conversation: Conversation) -> bool:
    """If so, the MCP server's answer has said it all. What a subagent was told, its parent was not."""
    call = journal.get(restore.asked_by)
    if not isinstance(call, ToolEntry) or call.subagent:
        return False
    return (call.agent, call.conversation) == (conversation.agent, conversation.id)


def _describe(journal: Journal, restore: RestoreEntry) -> str:
    first = journal.get(next(iter(restore.taken_back), None))
    if first is None:
        return f"`{restore.command}`"
    verb = "brought back" if restore.verb == "redo" else "took back"
    what = "the turn" if first.kind == PROMPT else "the step"
    return f"`{restore.command}`, which {verb} {what} {first.command[:_MOST_CHARACTERS]!r}"


def of_effects(journal: Journal, effects: Sequence[Effect]) -> str:
    """A sentence on the newest of some effects that still stand. It is empty if there are none."""
    effects = [each for each in effects if each.kind != DESTRUCTIVE]  # nobody is tempted to repeat those
    if not effects:
        return ""
    shown = effects[-_MOST_EFFECTS:]
    entries = journal.get_many(each.entry for each in shown)
    named = [f"{entries[each.entry].command[:_MOST_CHARACTERS]!r} ({each.kind})" for each in shown]
    if earlier := len(effects) - len(shown):
        named.append(f"and {earlier:,} earlier that `git ckpt effects` lists")
    return f"These effects were not taken back and still stand, so check before you repeat them: {', '.join(named)}."


def of_rewind(journal: Journal, not_restored: Collection[bytes], effects: Sequence[Effect]) -> str:
    """For a forked conversation, which remembers nothing that came after the point where it was cut."""
    standing = of_effects(journal, effects)
    if not not_restored:
        return standing and f"git ckpt: this conversation was rewound. {standing}"
    return (
        "git ckpt: this conversation was rewound, but these paths were not, and differ from how you last saw them: "
        f"{listed(not_restored)}. {standing}"
    ).strip()


def of_lost_work(store: Store, journal: Journal, entry: ToolEntry, call: Call) -> str:
    """One line, if a call that has ended deleted or overwrote uncommitted work that was not its conversation's."""
    if entry.before == entry.after:
        return ""
    from git_ckpt.agents import lost_work

    is_line_edit = call.kind == EDIT and table(call.input).keys().isdisjoint(_WHOLE_FILE_KEYS)
    lost = lost_work.find(store, journal, entry, only_deleted=is_line_edit)
    deeds = [f"{verb} {listed(some, _MOST_LOST_PATHS)}" for verb, some in lost._asdict().items() if some]
    if not deeds:
        return ""
    return (
        f"git ckpt: this call {escape(' and '.join(deeds))}: uncommitted work that was not yours. "
        f"If that was not meant, run `git ckpt undo {entry.id}`, or call ckpt's undo tool with entry {entry.id}."
    )


def listed(changed: Collection[bytes], most: int = _MOST_PATHS) -> str:
    """A few of the paths, the shallowest first, so that one large directory does not crowd out the sources."""
    names = {paths.INDEX: "git's index", paths.HEAD: "git's HEAD"}
    ordered = sorted(changed, key=lambda path: (b"node_modules/" in path, path.count(b"/"), path))
    shown = ", ".join(names.get(path) or paths.quoted(path)[:200] for path in ordered[:most])
    return f"{shown} and {len(ordered) - most:,} more" if len(ordered) > most else shown
