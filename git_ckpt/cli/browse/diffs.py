"""What an entry changed, or how the workspace differs from it, as highlighted lines."""

import os
import re
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice, takewhile

from rich.text import Text

from git_ckpt import api
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import ago, count

_MOST_LINES, _MOST_COLUMNS = 3000, 500
_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}


def lines(workspace: api.Workspace, id: int, *, to_now: bool, first: Collection[str] = ()) -> list[Text]:
    preview = workspace.preview(id, since=to_now, first=first)
    if preview.is_since:
        whose, whole = "changed since", f"diff {id}"
    elif preview.entry.kind == "prompt":
        whose, whole = "changed by its tool calls", f"show {id}"
    else:
        whose, whole = "changed", f"show {id}"
    body = list(islice(_highlighted(preview.patch.split("\n")[:-1]), _MOST_LINES))
    if preview.is_cut or len(body) == _MOST_LINES:
        body += [Text(), Text(f"There is more: 'git ckpt {whole}' has all of it.", "yellow")]
    return [
        *_heading(preview.entry),
        *(Text(f"effect: {escape(reason)}; no restore takes it back", "red") for reason in preview.effects),
        Text(f"{count(preview.paths, 'path') if preview.paths else 'No file'} {whose}", "dim"),
        *(Text(f"{escape(path)}: {escape(remark)}", "yellow") for path, remark in preview.remarks),
        *body,
    ]


def mark(lines: Sequence[Text], text: str) -> int:
    """Highlights a text in the lines that were added or removed, and returns the position of the first."""
    changed = [at for at, line in enumerate(lines) if line.plain.startswith(("+", "-"))]
    return min((at for at in changed if lines[at].highlight_words([escape(text)], "bold underline")), default=0)


def _heading(entry: api.Entry) -> Iterator[Text]:
    yield Text(f"#{entry.id} {escape(entry.title)}"[:_MOST_COLUMNS], "bold")
    facts = [f"{time.strftime('%a %b %d %H:%M:%S', time.localtime(entry.began))} ({ago(entry.began)})"]
    if entry.exit is not None:
        facts.append(f"exit {entry.exit}")
    if entry.directory and entry.directory != ".":
        facts.append(f"in {escape(entry.directory)}/")
    yield Text(", ".join(facts), "dim")
    if entry.kind == "save":
        yield from (Text(escape(line)) for line in entry.message.splitlines()[:20])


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
                yield highlighted_line(line, other[at] if is_paired else None)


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
    return Text.assemble((escape(name), "bold yellow"), (f" ({note})" if note else "", "yellow"))


def _printable(line: str) -> str:
    shown = escape(line[:1] + line[1:_MOST_COLUMNS].expandtabs(4))
    return f"{shown}…" if len(line) > _MOST_COLUMNS else shown


def highlighted_line(line: str, counterpart: str | None = None) -> Text:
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
