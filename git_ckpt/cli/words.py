"""Counts, times, paths and entries as a person in a hurry would want them."""

import os
import time
from collections.abc import Mapping, Sequence

from git_ckpt import api
from git_ckpt.cli.console import escape
from git_ckpt.phrases import ago as ago
from git_ckpt.phrases import count as count
from git_ckpt.phrases import fold as fold
from git_ckpt.phrases import shorten as shorten
from git_ckpt.sizes import format_size

SOURCE_STYLES = {"agent": "magenta", "shell": "cyan", "outside": "yellow", "ckpt": "blue", "unsure": "yellow"}
OBSERVED = {"full": "observed", "some": "partly observed", "none": "not observed"}
_MOST_NOT_STORED = 10
_GIT_STATE = {
    "logs": "the reflogs",
    "repository": "the repository",
    "ckpt/vault": "the vault",
    "index": "the index",
    "HEAD": "HEAD",
    "refs/stash": "the stash",
    "operation": "the operation in progress",
}
_KINDS_OF_REF = {"refs/heads/": "branch", "refs/tags/": "tag", "refs/remotes/": "remote-tracking branch"}


def clock(when: float) -> str:
    """The time of day, or the date if it was another day."""
    then = time.localtime(when)
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%b %d", then)


def git_state(names: Sequence[str], notes: Mapping[str, str] = {}, most: int = 6) -> list[str]:
    """Refs and other parts of git state, as git's users call them. A name's note follows it."""
    phrases = []
    for name in names[:most] if len(names) > most + 1 else names:
        phrase = escape(_git_state_phrase(name))
        phrases.append(f"{phrase} ({notes[name]})" if notes.get(name) else phrase)
    if len(names) > len(phrases):
        phrases.append(f"and {len(names) - most:,} more in git")
    return phrases


def _git_state_phrase(name: str) -> str:
    for prefix, kind in _KINDS_OF_REF.items():
        if name.startswith(prefix):
            return f"{kind} {name.removeprefix(prefix)}"
    if name.startswith("worktrees/"):  # and the workspace's id, which is its name and a random suffix
        return f"worktree {name.removeprefix('worktrees/').rpartition('-')[0]}"
    return _GIT_STATE.get(name) or (name if name.startswith("refs/") else f"git's {name}")


def changed_in_git(entry: api.Entry, most: int = 6) -> list[str]:
    """Phrases for all the git state that an entry changed."""
    firsts = {"index": entry.index, "HEAD": entry.head}
    notes = {ref.name: {"create": "new", "delete": "deleted"}.get(ref.action, "") for ref in entry.refs}
    return git_state([*filter(firsts.get, firsts), *notes, *entry.git_files], notes, most)


def outside_files(files: Sequence[api.OutsideFile], most: int = 8) -> list[str]:
    """Each with what became of it. A directory that was made or removed stands for what is in it."""
    actions = {"create": "new", "delete": "deleted"}
    notes = {
        file.path: ", ".join(filter(None, [actions.get(file.action), file.unsaved and "not saved"])) for file in files
    }
    tops = [path for path, note in notes.items() if not note or notes.get(os.path.dirname(path)) != note]
    phrases = [f"{escape(path)} ({notes[path]})" if notes[path] else escape(path) for path in tops]
    return at_most(phrases, most)


def at_most(phrases: Sequence[str], most: int) -> list[str]:
    return [*phrases[:most], f"and {len(phrases) - most:,} more"] if len(phrases) > most + 1 else list(phrases)


def summary(contents: api.Contents) -> str:
    in_git = f"{count(contents.files_in_git, 'file')} in git"
    if not contents.files_in_vault:
        return in_git
    return f"{in_git}, {contents.files_in_vault:,} in the vault ({format_size(contents.bytes_in_vault)})"


def not_stored_lines(contents: api.Contents) -> list[str]:
    lines = [f"  {path_of(each)} ({format_size(each.bytes)}): {each.reason}" for each in contents.not_stored]
    lines += [f"  {escape(path)}: it kept changing while it was read" for path in contents.unsettled]
    if len(lines) > _MOST_NOT_STORED:
        lines[_MOST_NOT_STORED:] = [f"  and {len(lines) - _MOST_NOT_STORED:,} more: 'git ckpt scope --all' lists them"]
    return ["Not stored:", *lines] if lines else []


def path_of(covered: api.Covered) -> str:
    return f"{escape(covered.path)}/" if covered.directory else escape(covered.path)


def wrapped(lead: str, lead_width: int, phrases: Sequence[str], width: int) -> list[str]:
    """A lead, then phrases with commas between, going on below where the line is full."""
    lines, used = [lead], lead_width
    for position, phrase in enumerate(phrases):
        if position < len(phrases) - 1:
            phrase += ","
        if position and used + 1 + len(phrase) > width:
            lines.append(" " * lead_width)
            used = lead_width
        elif position:
            phrase = " " + phrase
        lines[-1] += phrase
        used += len(phrase)
    return [line.rstrip() for line in lines]


def aligned(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """The cells of a table, each but the last padded to the width of its column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[*map(str.ljust, row[:-1], widths), row[-1]] for row in rows]


def spare_summary(spare: api.SpareStatus) -> str:
    if not spare.enabled:
        return "off: deleting .git deletes the checkpoints" + (
            f"; an old one is in {escape(spare.directory)}" if spare.directory else ""
        )
    if spare.directory is None:
        return "none" if spare.problem else "none yet: the next checkpoint makes it"
    return f"{format_size(spare.size)} ({format_size(spare.own_size)} of it not shared) in {escape(spare.directory)}"
