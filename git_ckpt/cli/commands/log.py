"""`log`."""

import os
from argparse import ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby, islice
from typing import Any

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.patch_text import patch_text
from git_ckpt.cli.words import (
    OBSERVED,
    SOURCE_STYLES,
    at_most,
    changed_in_git,
    clock,
    count,
    fold,
    outside_files,
    shorten,
    wrapped,
)
from git_ckpt.paths import as_text
from git_ckpt.platform.files import has_no_reader

_SHOWN_BY_DEFAULT = 100
_CONDITIONS = ("before", "since", "until", "source", "agent", "grep", "search")
_HasRow = Callable[[api.Entry], bool]


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"'{text}' is not a whole number")
    return min(int(text), 2**31)


def configure(parser: Parser, command: str) -> None:
    parser.usage = "%(prog)s [<options>] [-- PATH...]"
    parser.set_defaults(takes_rest=True)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only entries that changed these")
    parser.add_argument("-n", "--max-count", type=_whole_number, metavar="N", help="show only the newest N entries")
    parser.add_argument("--before", type=_whole_number, metavar="ENTRY", help="only entries with a lower number")
    parser.add_argument("--all", action="store_true", help="every entry, also those that changed nothing")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing entries as they come, oldest first")
    parser.add_argument("-p", "--patch", action="store_true", help="print each entry's patch")
    parser.add_argument("--stat", action="store_true", help="print how much each file changed")
    parser.add_argument("-S", dest="search", metavar="TEXT", help="only entries that added or removed this text")
    parser.add_argument("--grep", metavar="PATTERN", help="only those whose command, prompt or message matches")
    parser.add_argument("-i", dest="ignore_case", action="store_true", help="ignore case in those two")
    parser.add_argument("--since", metavar="TIME", help="only entries that had not ended by then")
    parser.add_argument("--until", metavar="TIME", help="only entries that had begun by then")
    parser.add_argument("--source", choices=api.SOURCES, metavar="SOURCE", help="only agent, shell, outside or ckpt")
    parser.add_argument("--agent", metavar="AGENT", help="only this agent's prompts and calls")


def run(args: Namespace, console: Console) -> int:
    if counts := [word for word in args.paths if word[:1] == "-" and word[1:].isdecimal()]:  # git's `-3`
        args.max_count, args.paths = _whole_number(counts[-1][1:]), [word for word in args.paths if word not in counts]
    most = args.max_count if args.max_count is not None or args.json or args.all else _SHOWN_BY_DEFAULT
    paths = args.paths + args.rest

    def has_row(entry: api.Entry) -> bool:
        if args.quiet:
            return bool(_troubles(entry))
        return args.all or not entry.is_idle or (args.grep is not None and not entry.is_host)

    with context.open_workspace(console) as workspace:
        options = _options(workspace, args, console, has_paths=bool(paths))
        if args.follow:
            following = workspace.follow(paths, max_count=most, wait=lambda time: not has_no_reader(1, time), **options)
            return _follow(following, console, has_row)
        if args.json:
            console.json(list(map(_with_remarks, workspace.log(paths, max_count=most, **options))))
            return DONE
        with closing(workspace.iterate_log(paths, **options)) as journal:
            if args.patch or args.stat or args.search is not None or args.grep is not None:
                rows = _stream(console, islice(filter(has_row, journal), most))
                is_empty = not rows
            else:
                entries = _up_to(journal, most, has_row)
                journal.close()
                console.page(_lines(console, list(filter(has_row, entries)) if args.quiet else entries, has_row))
                rows, is_empty = sum(map(has_row, entries)), not entries
    if is_empty and most != 0:
        console.hint(_why_empty(args, paths))
    elif args.max_count is None and rows == most:
        console.hint("there may be more: -n N or --all goes further back")
    return DONE


def _options(workspace: api.Workspace, args: Namespace, console: Console, *, has_paths: bool) -> dict[str, Any]:
    workspace.find()  # since git's settings decide about colour
    return {
        **{name: getattr(args, name) for name in (*_CONDITIONS, "ignore_case", "patch", "stat")},
        "fold": not (args.json or has_paths or args.search),  # someone who names paths or a text wants to see them
        "colour": console.uses_colour() and not args.json,
        "width": min(console.width, 120),
    }


def _why_empty(args: Namespace, paths: Sequence[str]) -> str:
    if any(getattr(args, name) is not None for name in _CONDITIONS):
        return "no entry matches"
    return "no entry changed such a path" if paths else f"the journal is empty; {context.WHAT_ADDS_ENTRIES}"


def _with_remarks(entry: api.Entry) -> api.Entry:
    """In JSON, `patch` is the text that would have been printed."""
    if entry.diff:
        entry.diff.patch = as_text(patch_text(entry.diff, for_terminal=False))
    return entry


def _stream(console: Console, entries: Iterable[api.Entry]) -> int:
    """Prints each entry as soon as it is found, and returns how many there were. So a call comes before its prompt."""
    rows = 0

    def pieces() -> Iterator[bytes]:
        nonlocal rows
        for entry in entries:
            rows += 1
            yield _alone(console, entry)

    console.stream(pieces())
    return rows


def _alone(console: Console, entry: api.Entry) -> bytes:
    """An entry with its prompt, if it has one, and with its patch if that was asked for."""
    digits = len(f"#{entry.id}")
    row, *paths = _row(console, entry, "", digits)
    if entry.kind == "tool" and entry.prompt:
        prompt = shorten(escape(f'for #{entry.turn} "{entry.prompt}"'), max(30, console.width - digits - 19))
        paths.insert(0, " " * (digits + 19) + console.paint(prompt, "dim"))
    changes = patch_text(entry.diff, for_terminal=os.isatty(1)) if entry.diff else b""
    return os.fsencode("".join(f"{line}\n" for line in (row, *paths))) + (changes and b"\n" + changes + b"\n")


def _up_to(journal: Iterator[api.Entry], most: int | None, has_row: _HasRow) -> list[api.Entry]:
    """The newest entries, until `most` of them have a row of their own."""
    entries, rows = [], 0
    while rows != most and (entry := next(journal, None)):
        entries.append(entry)
        rows += has_row(entry)
    return entries


def _follow(entries: Iterable[api.Entry], console: Console, has_row: _HasRow) -> int:
    """A program hears of an entry each time that it changes, and a person once, when it has ended."""
    told: set[int] = set()
    for entry in entries:
        if console.wants_json:
            console.json(_with_remarks(entry))
        elif entry.ended is not None and entry.id not in told and has_row(entry):
            told.add(entry.id)
            if entry.diff:
                console.write(_alone(console, entry))
            else:
                console.write("".join(f"{line}\n" for line in _lines(console, [entry], has_row)))
    return DONE


def _lines(console: Console, entries: Sequence[api.Entry], has_row: _HasRow) -> Iterator[str]:
    """Newest first, but a prompt stands above its tool calls, which are in the order that they ran."""
    prompts = {entry.id for entry in entries if entry.kind == "prompt"}
    under: dict[int | None, list[api.Entry]] = defaultdict(list)
    for entry in entries:
        under[entry.turn if entry.turn in prompts and entry.kind != "prompt" else None].append(entry)
    digits = len(f"#{entries[0].id}") if entries else 0

    def level(entries: Iterable[api.Entry], indent: str) -> Iterator[str]:
        for have_rows, run in groupby(entries, has_row):
            if have_rows:
                for entry in run:
                    yield from _row(console, entry, indent, digits)
                    yield from level(reversed(under[entry.id]), indent + "  ")
            elif idle := [entry for entry in run if not entry.is_host]:  # which leaves out our own commands
                noun = "tool call" if all(entry.kind == "tool" for entry in idle) else "command"
                yield f"{indent}{'':{digits}} " + console.paint(f"({count(len(idle), noun)} changed nothing)", "dim")

    return level(under[None], "")


def _troubles(entry: api.Entry) -> list[str]:
    """What went wrong with an entry, or still stands."""
    marks = {
        f"exit {entry.exit}": entry.exit,
        "checkpoint missed": entry.missed,
        "gone": entry.gone,
        f"gate: {entry.details.get('gate')}": entry.details.get("gate"),
        f"saved as {entry.details.get('kept')}": entry.details.get("kept"),
        **{f"effect: {effect.kind}": True for effect in entry.effects if effect.stands},
    }
    return [mark for mark, applies in marks.items() if applies]


def _row(console: Console, entry: api.Entry, indent: str, digits: int) -> Iterator[str]:
    marks = _troubles(entry)
    if entry.kind == "outside" and entry.missed:  # its title says so
        marks.remove("checkpoint missed")
    if entry.ended is None:
        marks.append("running")
    if entry.observed != "none" or entry.blind_spots:
        marks.append(OBSERVED[entry.observed])
    if entry.undone and entry.undone != entry.id:
        marks.append("undone")
    note = f" ({escape(', '.join(marks))})" if marks else ""
    title = entry.title
    if entry.kind == "save" and entry.message:
        title += ": " + entry.message.partition("\n")[0]
    if entry.kind == "restore" and entry.verb in ("undo", "redo") and entry.taken_back:
        title += f": #{entry.taken_back[0]}"
    margin = len(indent) + digits + 17
    yield (
        f"{indent}{console.paint(f'#{entry.id}'.ljust(digits), 'yellow')} {clock(entry.began):<6} "
        f"{console.paint(f'{entry.source:<8}', SOURCE_STYLES.get(entry.source))} "
        f"{shorten(escape(title), max(30, console.width - margin - len(note)))}{console.paint(note, 'red')}"
    )
    paths = entry.paths if entry.matching_paths is None else entry.matching_paths
    outside = outside_files([file for file in entry.outside_files if not file.is_harmless], most=3)
    connections = at_most([f"connected to {escape(address)}" for address in entry.connections], 2)
    if phrases := [*fold(paths, most=5), *changed_in_git(entry), *outside, *connections]:
        for line in wrapped(" " * (margin + 2), margin + 2, phrases, console.width):
            yield console.paint(line, "dim")
