"""A restore's report for people, and the gaps and conversations of a fork."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt import api
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.words import SOURCE_STYLES, ago, count, fold, git_state, shorten, wrapped

_VERBS = {
    "restore": ("Restored", "Would restore"),
    "undo": ("Undid", "Would undo"),
    "redo": ("Redid", "Would redo"),
    "revert": ("Reverted", "Would revert"),
    "recover": ("Recovered", "Would recover"),
    "abort": ("Went back to", "Would go back to"),
}
_ACTIONS = {"delete": "removed", "create": "brought back"}
_COVERAGE = {
    "none": "Commands were not recorded, effects unknown.",
    "some": "Only some commands were recorded; the effects of others are unknown.",
}
_OBSERVED = {
    "none": "Not observed: commands may also have changed files outside the workspace.",
    "some": "Only partly observed: commands may also have changed files outside the workspace.",
}
_PARTS_OF_GIT = ("repository", "worktrees", "logs", "objects", "modules", "lfs", "annex", "ckpt")  # that no state holds
_MOST_ROWS = 20
_WHILE_BUSY = ("database", "changed")
_MOST_PROCESSES = 5
_MOST_CALL = 2000
_MARGIN = 13  # the columns of a row that hold neither who made a change nor what it was


def show(console: Console, report: api.Report) -> int:
    """Prints a report, and returns the exit status that it calls for."""
    if console.wants_json:
        console.json(report)
    elif not console.is_quiet:
        console.say(*lines(console, report))
        console.hint(*_hints(report))
    elif report.unsure or not report.is_exact:
        console.write("".join(f"{line}\n" for line in (*_left_standing(console, report), _verdict(console, report))), 2)
    return DONE if report.is_exact else PARTIAL


def lines(console: Console, report: api.Report) -> Iterator[str]:
    yield _heading(console, report)
    for section in (_changes(console, report), _left_standing(console, report)):
        if section:
            yield from ("", *section)
    for other in report.worktrees or ():
        yield from ("", f"In the worktree {escape(other.path)}: {_outcome(other.report)}")
        yield from (*_changes(console, other.report), *_left_standing(console, other.report))
    yield ""
    yield from _notes(console, report)
    yield _verdict(console, report)


def _heading(console: Console, report: api.Report) -> str:
    done, planned = _VERBS.get(report.action, ("Applied", "Would apply"))
    verb = planned if report.dry_run else done
    if report.action == "undo" and not (report.changes_anything or report.worktrees or report.is_exact):
        verb = "Cannot undo"
    outcome = _outcome(report)
    if report.taken_back and report.action != "recover":
        first = report.entries[report.taken_back[0]]
        calls = f" and its {count(len(report.taken_back) - 1, 'tool call')}" if first.kind == "prompt" else ""
        after = f"{calls} ({ago(first.began)})"
        room = console.width - len(f"{verb} #{first.id} {after}: {outcome}")
        subject = f"#{first.id} {shorten(escape(first.title), max(60, room))}{after}"
    else:
        subject = f"{escape(report.checkpoint)} ({ago(report.time)})"
    return f"{console.paint(verb, 'bold')} {subject}: {outcome}"


def _outcome(report: api.Report) -> str:
    return ", ".join(_what_changes(report)) or ("nothing to change" if report.is_exact else "nothing was changed")


def _what_changes(report: api.Report) -> Iterator[str]:
    if report.changes:
        yield count(len(report.changes), "path")
    if report.index:
        yield "the index"
    if report.head.is_moved:
        yield "HEAD"
    if report.refs:
        yield count(len(report.refs), "ref")
    parts = [each.name for each in report.git_files if each.name.partition("/")[0] in _PARTS_OF_GIT]
    yield from git_state(parts)
    if any(each.name not in ("operation", *parts) for each in report.git_files):
        yield "git's settings"
    if any(each.name == "operation" for each in report.git_files):
        yield "the operation in progress"
    yield from (f"state '{escape(each.name)}'" for each in report.states if each.outcome == "restored")
    if report.worktrees:
        yield count(len(report.worktrees), "other worktree")


class _Author(NamedTuple):
    source: str
    who: str


def _author(report: api.Report, ids: Sequence[int], is_unsure: bool, width: int) -> _Author:
    """Who made a change, given the entries that may have. `width` is the console's."""
    entries = [report.entries[id] for id in ids]
    entries = [entry for entry in entries if entry.source != "ckpt"] or entries[-1:]
    named = [entry for entry in entries if entry.kind != "outside"]
    if not named:
        return _Author("outside", entries[-1].title if entries and report.coverage != "none" else "")
    servers = [entry for entry in named if entry.background]
    lead = servers[0] if servers and len(entries) > 2 else named[-1]
    others = [f"#{entry.id}" for entry in named if entry is not lead]
    if len(others) > 2:
        others = [f"{len(others)} others"]
    if len(named) < len(entries):
        others.append("outside")
    names = [f"#{lead.id} {shorten(escape(lead.title), max(30, width // 3))}", *others]
    return _Author("unsure", " or ".join(names)) if is_unsure else _Author(lead.source, " and ".join(names))


class _Row(NamedTuple):
    paths: list[str]
    git_state: list[str]


def _rows(report: api.Report, width: int) -> list[tuple[_Author, _Row]]:
    """What the restore changes, grouped by who had changed it. The oldest come first, and outside changes last."""
    by_origin: dict[tuple[tuple[int, ...], bool], _Row] = defaultdict(lambda: _Row([], []))
    for change in report.changes:
        by_origin[tuple(change.entries), change.unsure].paths.append(change.path)
    for ref in (*report.refs, *report.git_files):
        if ref.name != "operation":  # which has a note
            by_origin[tuple(ref.entries), ref.unsure].git_state.append(ref.name)
    by_author: dict[_Author, _Row] = defaultdict(lambda: _Row([], []))
    for (ids, is_unsure), row in sorted(by_origin.items()):
        merged = by_author[_author(report, ids, is_unsure, width)]
        merged.paths.extend(row.paths)
        merged.git_state.extend(row.git_state)

    rows = sorted(by_author.items(), key=lambda each: each[0].source == "outside")
    if len(rows) <= _MOST_ROWS:
        return rows
    earlier, latest = [row for _, row in rows[: 1 - _MOST_ROWS]], rows[1 - _MOST_ROWS :]
    merged = _Row([path for row in earlier for path in row.paths], [name for row in earlier for name in row.git_state])
    return [(_Author("", f"{len(earlier)} earlier entries"), merged), *latest]


def _changes(console: Console, report: api.Report) -> list[str]:
    path_notes = {change.path: _ACTIONS.get(change.action, "") for change in report.changes}
    git_notes = {each.name: _ACTIONS.get(each.action, "") for each in (*report.refs, *report.git_files)}
    rows = [
        (author, [*fold(row.paths, path_notes), *git_state(row.git_state, git_notes)])
        for author, row in _rows(report, console.width)
    ]
    if others := set(report.kept).difference(report.unsure):
        rows.append((_Author("kept", "others' changes"), fold(others)))
    if report.unsure:
        rows.append((_Author("kept", "may be your own edits"), fold(report.unsure)))

    result, column = [], max((len(author.who) for author, _ in rows), default=0)
    for (source, who), phrases in rows:
        lead = f"  {console.paint(f'{source:<8}', SOURCE_STYLES.get(source))} {who:<{column}}  "
        if _MARGIN + column + 30 > console.width:  # too narrow for them to share a line
            result += [lead.rstrip(), *wrapped(" " * _MARGIN, _MARGIN, phrases, console.width)]
        else:
            result += wrapped(lead, _MARGIN + column, phrases, console.width)
    return result


def _left_standing(console: Console, report: api.Report) -> list[str]:
    result: list[str] = []
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for gap in report.gaps:
        who = _author(report, gap.entries, gap.unsure, console.width).who if gap.entries else ""
        groups[gap.kind, gap.cause, who] += filter(None, [gap.path])
    for (kind, cause, who), paths in groups.items():
        lead = f"  {console.paint(f'{kind:<8}', 'red')} "
        if paths:
            culprit = f"; changed by {who}" if who.startswith("#") else ""
            result += [lead + ", ".join(fold(paths, most=4)) + culprit, " " * 11 + escape(cause)]
        else:
            result.append(lead + escape(cause))
    for effect in report.effects:
        who = shorten(f"#{effect.entry} {escape(report.entries[effect.entry].title)}", max(60, console.width - 11))
        advice = f"{escape(effect.reason)}; try 'git ckpt compensate {effect.entry}'"
        result += [f"  {console.paint('effect  ', 'red')} {who}", " " * 11 + advice]
    return ["Not taken back:", *result] if result else []


def _notes(console: Console, report: api.Report) -> Iterator[str]:
    head = report.head
    if head.is_moved:
        yield escape(f"HEAD moves from {head.was_in_words} to {head.now_in_words}.")
    elif not head.is_as_then:
        staying = "it stays" if head.now == head.then else "it and the index stay"
        yield escape(f"HEAD has moved from {head.then_in_words} to {head.now_in_words}; {staying} so.")
    yield from map(escape, report.notes)
    for state in report.states:
        if state.outcome in ("same", "restored"):
            verb = "is put back" if state.outcome == "restored" else "is"
            yield f"State '{escape(state.name)}' {verb} as it was captured at #{state.captured}."
        elif state.outcome == "unknown":
            yield f"State '{escape(state.name)}' was not captured for this checkpoint."
    for process in report.running[:_MOST_PROCESSES]:
        line = f"Still running from #{process.entry}: pid {process.pid}, {escape(process.command)}"
        yield shorten(line, max(60, console.width))
    if more := report.running[_MOST_PROCESSES:]:
        yield f"Also still running: pids {', '.join(str(process.pid) for process in more)}"
    if report.coverage in _COVERAGE and not report.taken_back:
        yield _COVERAGE[report.coverage]
    if report.ran_commands and report.observed in _OBSERVED and report.action != "redo":
        yield _OBSERVED[report.observed]


def _verdict(console: Console, report: api.Report) -> str:
    if report.is_exact and report.unsure:
        are = "would be" if report.dry_run else "is" if len(report.unsure) == 1 else "are"
        unsure = f"{count(len(report.unsure), 'path')} that {are} kept as unsure"
        return f"{console.paint('Exact', 'green')}, apart from {unsure}: you or a command may have made the change."
    if report.is_exact and report.mix:
        stay, be = ("would stay", "would be") if report.dry_run else ("stay", "is")
        mix = f"Other changes {stay}, so the workspace {be} a mix of then and now."
        return f"{console.paint('Exact', 'green')} in what was asked for. {mix}"
    if report.is_exact:
        match = "would match" if report.dry_run else "matches"
        return f"{console.paint('Exact', 'green')}: the workspace {match} the checkpoint."
    if report.gaps:
        parts = [count(len(report.gaps), "gap")]
    elif any(not other.report.is_exact for other in report.worktrees or ()):
        parts = ["not all is taken back in the other worktrees"]
    else:
        parts = ["the workspace is a mix of then and now, as asked" if report.mix else "files match the checkpoint"]
    if report.unsure:
        parts.append(f"{count(len(report.unsure), 'path')} kept as unsure")
    if report.effects:
        verb = "stands" if len(report.effects) == 1 else "stand"
        parts.append(f"{count(len(report.effects), 'effect')} still {verb}")
    return f"{console.paint('Partial', 'red')}: {', '.join(parts)}."


def _hints(report: api.Report) -> Iterator[str]:
    is_recovery = report.action == "recover" or any(each.name == "repository" for each in report.git_files)
    if is_recovery:
        if not report.dry_run and any(change.action != "create" for change in report.changes):
            yield f"the files that were in the way are saved: 'git ckpt restore {report.safety}' brings them back"
        return
    if (report.changes_anything or report.worktrees) and not report.dry_run and report.action != "abort":
        yield f"'git ckpt {'redo' if report.action == 'undo' else 'undo'}' returns to where you were"
    if report.passed_over:
        yield "another 'git ckpt undo' goes on past it, to the change before"
    if report.unsure and report.action == "undo":
        yield f"'git ckpt undo --unsure {report.taken_back[0]}' also takes back what may be your own edits"
    is_whole_restore = report.action == "restore" and report.coverage != "none" and not report.mix
    if is_whole_restore and any("outside" in change.sources for change in report.changes):
        yield "--keep-outside would keep your own edits"
    if not report.head.is_as_then:
        yield "--head moves HEAD back too"
    conflicts = [gap for gap in report.gaps if gap.kind == "conflict"]
    if outside := [gap.entries[0] for gap in conflicts if gap.entries and (gap.path or "").startswith("/")]:
        yield f"'git ckpt show {outside[0]}^:PATH' prints a file outside the workspace as it was before"
    if len(conflicts) > len(outside):
        yield f"'git ckpt restore {report.checkpoint} -- PATH' takes a file back whole"
    if report.action == "undo" and not report.dry_run and any(gap.kind in _WHILE_BUSY for gap in report.gaps):
        yield "stop the program that is in the way; the same undo then takes back the rest"


# Gaps where there is no report to hold them: in a fork, an isolated run or a promoted commit.


def gap_lines(console: Console, heading: str, gaps: Sequence[api.Gap]) -> list[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for gap in gaps:
        groups[gap.reason] += filter(None, [gap.path])
    lines = [
        f"  {', '.join(fold(paths, most=4))}: {escape(reason)}" if paths else f"  {escape(reason)}"
        for reason, paths in groups.items()
    ]
    return [console.paint(heading, "bold"), *lines] if lines else []


def show_gaps(console: Console, heading: str, gaps: Sequence[api.Gap], *, aside: bool = False) -> None:
    """Even when asked for quiet. With `aside`, they go to standard error, because standard output is a command's."""
    if not console.wants_json:
        lines = gap_lines(console, heading, gaps)
        console.write("".join(f"{line}\n" for line in lines), 2 if aside or console.is_quiet else 1)


def conversation_lines(conversation: api.Conversation) -> Iterator[str]:
    agent = escape(conversation.agent)
    if not conversation.is_stored:
        yield f"There is no transcript of {agent}'s conversation to resume."
    elif conversation.transcript is None:
        yield f"Would fork {agent}'s conversation {escape(conversation.original)}."
    elif conversation.resume:
        yield f"Forked {agent}'s conversation; the original is untouched."
        yield f"  resume   {escape(conversation.resume)}"
    else:
        yield f"{agent} cannot resume a fork, so this is a copy of the conversation as it was:"
        yield f"  copy     {escape(conversation.transcript)}"
    for position, line in enumerate((conversation.prompt or "").splitlines()):
        yield f"  {'' if position else 'prompt':<8} {escape(line)}"
    if call := conversation.pending_call:
        given = json.dumps(call["input"], ensure_ascii=False)
        yield f"  pending  {escape(call['tool'])} {escape(shorten(given, _MOST_CALL))}"
