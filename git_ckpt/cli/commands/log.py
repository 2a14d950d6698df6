"""`log`."""

import sqlite3
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from itertools import groupby

from git_ckpt.cli import context, documents
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.documents import Document
from git_ckpt.cli.words import SOURCE_STYLES, clock, count, fold, shorten, title, troubles, wrapped
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import COMMAND, PROMPT, TOOL, Entry, SaveEntry
from git_ckpt.paths import as_bytes
from git_ckpt.review import log
from git_ckpt.store.database import INTENT
from git_ckpt.workspace import Workspace

_SHOWN_BY_DEFAULT = 100
Row = tuple[Entry, Document]


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"'{text}' is not a whole number")
    return min(int(text), 2**31)


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] [-- PATH...]"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only entries that changed these")
    parser.add_argument("-n", "--max-count", type=_whole_number, metavar="N", help="only the newest N entries")
    parser.add_argument("--all", action="store_true", help="every entry, also those that changed nothing")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing entries as they come, oldest first")


def run(args: Namespace, console: Console) -> int:
    if counts := [word for word in args.paths if word[:1] == "-" and word[1:].isdecimal()]:  # git's `-3`
        args.max_count, args.paths = _whole_number(counts[-1][1:]), [word for word in args.paths if word not in counts]
    most = args.max_count if args.max_count is not None or args.json or args.all else _SHOWN_BY_DEFAULT
    with context.workspace(console, lenient=True, follow_hooks=True) as ws:
        pathspec = context.pathspec(ws, args.paths + args.rest)
        _catch_up(ws, console, look=bool(pathspec))
        if args.follow:
            return _follow(ws, console, pathspec, most, folded=not args.all)
        rows = _rows(ws, log.entries(ws.journal, pathspec, most))
    if args.json:
        console.json([document for _, document in rows])
        return DONE
    console.page(lines(console, _narrowed(rows, pathspec), folded=not args.all))
    if not rows and most != 0:
        console.hint(
            "no entry changed such a path" if pathspec else f"the journal is empty; {context.WHAT_ADDS_ENTRIES}"
        )
    elif len(rows) == most and args.max_count is None:
        console.hint("there may be more: -n N or --all goes further back")
    return DONE


def _catch_up(ws: Workspace, console: Console, *, look: bool) -> None:
    """Has the refs say what the journal says and, with `look`, the journal what the files say. Failing stops no log."""
    if ws.journal.facts.get(INTENT) or ws.journal.checkpoints.tip() is None:
        return
    if look or (ws.journal.checkpoints.unpublished() and ws.store.try_lock()):
        with ws.store.locked():
            from git_ckpt.capture.checkpoint import take
            from git_ckpt.capture.publish import publish

            try:
                if look:
                    take(ws)
                publish(ws.repo, ws.store, ws.journal)
            except (CkptError, OSError, sqlite3.Error) as error:
                console.warn(f"the newest changes may be missing: {explain(error) or error}")


def _rows(ws: Workspace, entries: Sequence[Entry]) -> list[Row]:
    gone = log.gone(ws.store.objects, ws.journal, entries)
    return [(entry, documents.of_entry(ws, entry, is_gone=entry.id in gone)) for entry in entries]


def _narrowed(rows: list[Row], pathspec: Pathspec) -> list[Row]:
    for _, document in rows if pathspec else ():
        document["paths"] = [path for path in document["paths"] if pathspec.matches(as_bytes(path))]
    return rows


def _follow(ws: Workspace, console: Console, pathspec: Pathspec, most: int | None, *, folded: bool) -> int:
    """A program hears of an entry each time that it changes, and a person once, when it has ended."""
    from git_ckpt.cli.following import batches

    ws.worktree.save_table()
    told: set[int] = set()
    for entries in batches(ws, pathspec, most):
        for entry, document in _rows(ws, entries):
            if console.wants_json:
                console.json(document)
            elif entry.ended is not None and entry.id not in told and not (folded and _is_idle((entry, document))):
                told.add(entry.id)
                console.say(*lines(console, _narrowed([(entry, document)], pathspec), folded=False))
    return DONE


def _is_idle(row: Row) -> bool:
    entry, document = row
    has_news = any(document.get(key) for key in ("paths", "index", "head", "effects", "missed", "gate", "kept"))
    return entry.kind in (COMMAND, TOOL) and not has_news and (entry.ended is not None or entry.role == "host")


def lines(console: Console, rows: Sequence[Row], *, folded: bool) -> Iterator[str]:
    """Newest first, but a prompt stands above its tool calls."""
    prompts = {entry.id for entry, _ in rows if entry.kind == PROMPT}
    calls: dict[int, list[Row]] = {id: [] for id in prompts}
    top: list[Row] = []
    for row in rows:
        (calls[row[0].turn] if row[0].turn in prompts and row[0].kind != PROMPT and row[0].turn else top).append(row)
    digits = len(str(rows[0][0].id)) + 1 if rows else 0

    def level(rows: Sequence[Row], indent: str) -> Iterator[str]:
        for is_idle, run in groupby(rows, lambda row: folded and _is_idle(row)):
            if is_idle:
                if idle := [entry for entry, _ in run if entry.role != "host"]:
                    noun = "tool call" if all(entry.kind == TOOL for entry in idle) else "command"
                    yield (
                        indent
                        + " " * (digits + 1)
                        + console.paint(f"({count(len(idle), noun)} changed nothing)", "dim")
                    )
                continue
            for row in run:
                yield from _entry(console, row, indent, digits)
                yield from level(calls.get(row[0].id, [])[::-1], indent + "  ")

    return level(top, "")


def _entry(console: Console, row: Row, indent: str, digits: int) -> Iterator[str]:
    entry, document = row
    marks = {
        **dict.fromkeys(troubles(entry), True),
        "checkpoint missed": entry.missed and entry.command,
        "gone": document["gone"],
        f"gate: {document.get('gate')}": document.get("gate"),
        f"saved as {document.get('kept')}": document.get("kept"),
        **{f"effect: {effect['kind']}": not effect["settled"] for effect in document["effects"]},
    }
    note = ", ".join(escape(mark) for mark, applies in marks.items() if applies)
    text = title(entry)
    if isinstance(entry, SaveEntry) and entry.message:
        text += ": " + escape(entry.message.partition("\n")[0])
    margin = len(indent) + digits + 17
    yield (
        f"{indent}{console.paint(f'#{entry.id}'.ljust(digits), 'yellow')} {clock(entry.began):<6} "
        f"{console.paint(f'{entry.source:<8}', SOURCE_STYLES.get(entry.source))} "
        + shorten(text, max(30, console.width - margin - len(note) - 3))
        + console.paint(f" ({note})", "red") * bool(note)
    )
    phrases = (
        fold(map(as_bytes, document["paths"]), most=5) + ["the index"] * document["index"] + ["HEAD"] * document["head"]
    )
    if phrases:
        yield from (
            console.paint(line, "dim") for line in wrapped(" " * (margin + 2), margin + 2, phrases, console.width)
        )
