"""What an entry changed, or how the workspace differs from it, as highlighted lines."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, takewhile

from rich.text import Text

from git_ckpt.cli import context
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import ago, count, title
from git_ckpt.journal.entries import PROMPT, SAVE, Entry, SaveEntry
from git_ckpt.restore import revisions
from git_ckpt.review import patch
from git_ckpt.scope import included
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace

_MOST_FILES, _MOST_BYTES, _MOST_LINES, _MOST_COLUMNS = 60, 1 << 20, 3000, 500
_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}


def since(ws: Workspace, entry: Entry) -> list[Difference]:
    """From the checkpoint after an entry to the workspace as it is. It needs a preview transaction."""
    then = revisions.of_entry(ws, entry, before=entry.ended is None).state
    with context.present_state(ws) as now:
        return included.changes(ws.store.manifests, then, now)


def made_by(ws: Workspace, entry: Entry) -> list[Difference]:
    """A prompt's changes are those of its tool calls. What others changed meanwhile is left out."""
    group = ws.journal.of_turn(entry.id) if entry.kind == PROMPT else [entry]
    own = {path for each in group for path in ws.journal.changes.paths_of(each.id)}
    if not own:
        return []
    last = max(group, key=lambda each: (each.ended is None, each.after or 0))
    after = (
        ws.store.state(ws.journal.checkpoints.newest())
        if last.ended is None
        else revisions.of_entry(ws, last, before=False).state
    )
    return [
        each
        for each in included.changes(ws.store.manifests, revisions.of_entry(ws, entry, before=True).state, after)
        if each[0] in own
    ]


def files(ws: Workspace, entry: Entry) -> list[tuple[bytes, bool]]:
    """The files worth restoring, each with whether the entry changed it. Those come first."""
    with ws.store.transaction(preview=True):
        own = dict.fromkeys((path for path, _, _ in sorted(made_by(ws, entry), key=_interest)), True)
        others = [(path, False) for path, _, _ in sorted(since(ws, entry), key=_interest) if path not in own]
    return [*own.items(), *others]


def _interest(change: Difference) -> tuple[bool, bytes]:
    """Sources and lone files like `.env` come before the likes of `node_modules`."""
    path, old, new = change
    return b"/" in path and all(item.tier == Tier.VAULT for item in (old, new) if item), path


def lines(ws: Workspace, entry: Entry, *, to_now: bool) -> list[Text]:
    to_now |= entry.kind == SAVE  # which changes nothing itself
    with ws.store.transaction(preview=True):
        changes = sorted(since(ws, entry) if to_now else made_by(ws, entry), key=_interest)
        whose = "changed since" if to_now else "changed by its tool calls" if entry.kind == PROMPT else "changed"
        result = [*_heading(ws, entry), Text(f"{count(len(changes), 'path') if changes else 'No file'} {whose}", "dim")]
        shown, room = [], _MOST_BYTES
        for path, old, new in changes[:_MOST_FILES]:
            size = sum(item.size for item in (old, new) if item and not item.is_directory)
            remark = patch.remark(path, old, new) or ("too large to show here" if size > room else None)
            if remark:
                result.append(Text(f"{escape(path)}: {remark}", "yellow"))
            if size <= room:
                room -= size
                shown.append((path, old, new))
        options = ["--patch", "--no-color", "--no-prefix"]
        output = patch.render(ws.worktree, ws.store, shown, options) if shown else b""
    body = list(islice(_highlighted(os.fsdecode(output).split("\n")[:-1]), _MOST_LINES))
    if len(changes) > _MOST_FILES or len(body) == _MOST_LINES:
        whole = f"diff {entry.id}" if to_now else f"diff {entry.id}^" if entry.kind == PROMPT else f"show {entry.id}"
        body += [Text(), Text(f"There is more: 'git ckpt {whole}' has all of it.", "yellow")]
    return result + body


def _heading(ws: Workspace, entry: Entry) -> Iterator[Text]:
    yield Text(f"#{entry.id} {title(entry)}"[:_MOST_COLUMNS], "bold")
    facts = [f"{time.strftime('%a %b %d %H:%M:%S', time.localtime(entry.began))} ({ago(entry.began)})"]
    facts += [f"exit {entry.exit}"] * (entry.exit is not None)
    facts += [f"in {escape(entry.directory)}/"] * (entry.directory not in ("", "."))
    yield Text(", ".join(facts), "dim")
    yield from (
        Text(escape(line)) for line in (entry.message if isinstance(entry, SaveEntry) else "").splitlines()[:20]
    )
    for effect in ws.journal.effects.standing(entry.began):
        if effect.entry == entry.id:
            yield Text(f"effect: {escape(effect.reason)}; no restore takes it back", "red")


def _highlighted(patch_lines: Sequence[str]) -> Iterator[Text]:
    """git's five lines about each file become one."""
    starts = [at for at, line in enumerate(patch_lines) if line.startswith("diff --git ")]
    for start, end in zip(starts, [*starts[1:], len(patch_lines)], strict=False):
        section = patch_lines[start:end]
        first_hunk = next((at for at, line in enumerate(section) if line.startswith("@@")), len(section))
        yield from (Text(), _file_heading(section[:first_hunk]))
        runs = [list(run) for _, run in groupby(section[first_hunk:], lambda line: line[:1])]
        for before, run, after in zip([[], *runs], runs, [*runs[1:], []], strict=False):
            other = {"-": after, "+": before}.get(run[0][:1], [])
            is_paired = len(other) == len(run) and other[0][:1] in ("+", "-")
            for at, line in enumerate(run):
                yield _line(line, other[at] if is_paired else None)


def _file_heading(header: Sequence[str]) -> Text:
    def field(prefix: str) -> str:
        return next((line.removeprefix(prefix) for line in header if line.startswith(prefix)), "")

    names = field("diff --git ")
    name = field("rename to ") or names[: len(names) // 2]
    if name.startswith('"'):  # git's C-style quoting
        name = os.fsdecode(os.fsencode(name[1:-1]).decode("unicode_escape").encode("latin-1"))
    notes = {
        "new": field("new file"),
        "removed": field("deleted file"),
        f"renamed from {field('rename from ')}": field("rename from "),
        f"mode {field('new mode ')}": field("new mode "),
        "binary": field("Binary files"),
    }
    note = ", ".join(escape(each) for each, applies in notes.items() if applies)
    return Text.assemble((escape(name), "bold yellow"), (f" ({note})" * bool(note), "yellow"))


def _printable(line: str) -> str:
    return escape(line[:1] + line[1:_MOST_COLUMNS].expandtabs(4)) + "…" * (len(line) > _MOST_COLUMNS)


def _line(line: str, counterpart: str | None) -> Text:
    """As git's diff-highlight does, marks the part in which a line differs from the one that it replaces."""
    text = Text(_printable(line), _STYLES.get(line[:1], ""))
    if counterpart:
        ours, theirs = (re.findall(r"\w+|.", each[1:]) for each in (text.plain, _printable(counterpart)))
        head = _agreeing(ours, theirs)
        tail = _agreeing(ours[len(head) :][::-1], theirs[len(head) :][::-1])
        if "".join(head + tail).strip():
            text.stylize("reverse", 1 + len("".join(head)), len(text) - len("".join(tail)))
    return text


def _agreeing(ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))]
