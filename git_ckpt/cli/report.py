"""A restore's report, for people."""

from collections import defaultdict
from collections.abc import Iterator

from git_ckpt.cli import documents
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.words import SOURCE_STYLES, ago, count, fold, shorten, title, wrapped
from git_ckpt.journal.entries import BACKGROUND, CKPT, OUTSIDE, PROMPT
from git_ckpt.restore.report import Origin, Report

_VERBS = {
    "restore": ("Restored", "Would restore"),
    "undo": ("Undid", "Would undo"),
    "redo": ("Redid", "Would redo"),
    "revert": ("Reverted", "Would revert"),
    "abort": ("Went back to", "Would go back to"),
}
_MOST_ROWS = 20
_COVERAGE = {
    "none": "Commands were not recorded, effects unknown.",
    "some": "Only some commands were recorded; the effects of others are unknown.",
}


def show(console: Console, report: Report, **more: object) -> int:
    """Prints a report, with `more` in its JSON, and returns the exit status that it calls for."""
    if console.wants_json:
        console.json({**documents.of_report(report), **more})
    elif not console.is_quiet:
        console.say(*lines(console, report))
        console.hint(*_hints(report))
    elif not report.is_exact:
        console.write("".join(f"{line}\n" for line in (*_left_standing(console, report), _verdict(console, report))), 2)
    return DONE if report.is_exact else PARTIAL


def lines(console: Console, report: Report) -> Iterator[str]:
    yield _heading(console, report)
    for section in (_changes(console, report), _left_standing(console, report)):
        if section:
            yield from ("", *section)
    yield ""
    yield from _notes(report)
    yield _verdict(console, report)


def _heading(console: Console, report: Report) -> str:
    verb = _VERBS.get(report.verb, ("Applied", "Would apply"))[report.entry is None]
    if report.taken_back:
        first = report.taken_back[0]
        calls = f" and its {count(len(report.taken_back) - 1, 'tool call')}" * (first.kind == PROMPT)
        subject = f"#{first.id} {shorten(title(first), 60)}{calls} ({ago(first.began)})"
    else:
        subject = f"{escape(report.subject)} ({ago(report.time)})"
    parts = [count(len(report.changes), "path")] * bool(report.changes)
    parts += ["the index"] * report.index_restored + ["HEAD"] * (report.head_now != report.head_was)
    parts += [f"state '{escape(name)}'" for name, outcome, _ in report.states if outcome == "restored"]
    return f"{console.paint(verb, 'bold')} {subject}: {', '.join(parts) or 'nothing to change'}"


def _label(report: Report, origin: Origin) -> tuple[str, str]:
    """A source, and who that was."""
    entries = [report.entries[id] for id in origin.entries]
    entries = [entry for entry in entries if entry.source != CKPT] or entries[-1:]
    named = [entry for entry in entries if entry.kind != OUTSIDE]
    if not named:
        return OUTSIDE, title(entries[-1]) if entries and report.coverage != "none" else ""
    servers = [entry for entry in named if entry.role == BACKGROUND]
    lead = servers[0] if servers and len(entries) > 2 else named[-1]
    others = [f"#{entry.id}" for entry in named if entry is not lead]
    others = (others if len(others) < 3 else [f"{len(others)} others"]) + [OUTSIDE] * (len(named) < len(entries))
    joiner = " or " if origin.is_unsure else " and "
    who = f"#{lead.id} {shorten(title(lead), 30)}" + "".join(joiner + other for other in others)
    return "unsure" if origin.is_unsure else lead.source, who


def _changes(console: Console, report: Report) -> list[str]:
    by_origin, notes = defaultdict(list), {}
    for path, action, origin in report.changes:
        by_origin[origin].append(path)
        notes[path] = {"delete": "removed", "create": "brought back"}.get(action, "")
    rows: dict[tuple[str, str], list[bytes]] = defaultdict(list)
    for origin in sorted(by_origin):
        rows[_label(report, origin)] += by_origin[origin]
    ordered = sorted(rows.items(), key=lambda row: row[0][0] == OUTSIDE)
    if len(ordered) > _MOST_ROWS:
        earlier, ordered = ordered[: 1 - _MOST_ROWS], ordered[1 - _MOST_ROWS :]
        ordered.insert(0, (("", f"{len(earlier)} earlier entries"), [path for _, each in earlier for path in each]))
    if report.kept:
        ordered.append((("kept", "others' changes"), list(report.kept)))

    result, column = [], max((len(who) for (_, who), _ in ordered), default=0)
    for (source, who), changed in ordered:
        lead = f"  {console.paint(f'{source:<8}', SOURCE_STYLES.get(source))} {who:<{column}}  "
        phrases = fold(changed, {} if source == "kept" else notes)
        if column + 13 + 30 > console.width:  # too narrow for them to share a line
            result += [lead.rstrip(), *wrapped(" " * 13, 13, phrases, console.width)]
        else:
            result += wrapped(lead, column + 13, phrases, console.width)
    return result


def _left_standing(console: Console, report: Report) -> list[str]:
    result: list[str] = []
    groups: dict[tuple[str, str, str], list[bytes]] = defaultdict(list)
    for gap in report.gaps:
        groups[gap.kind, gap.reason, _label(report, gap.origin)[1] if gap.origin.entries else ""] += filter(
            None, [gap.path]
        )
    for (kind, reason, who), gap_paths in groups.items():
        lead = f"  {console.paint(f'{kind:<8}', 'red')} "
        if gap_paths:
            culprit = f"; changed by {who}" if who.startswith("#") else ""
            result += [lead + ", ".join(fold(gap_paths, most=4)) + culprit, " " * 11 + escape(reason)]
        else:
            result.append(lead + escape(reason))
    for effect in report.effects:
        who = f"#{effect.entry} {shorten(title(report.entries[effect.entry]), 60)}"
        advice = f"{escape(effect.reason)}; try 'git ckpt compensate {effect.entry}'"
        result += [f"  {console.paint('effect  ', 'red')} {who}", " " * 11 + advice]
    return ["Not taken back:", *result] if result else []


def _notes(report: Report) -> Iterator[str]:
    if report.head_now != report.head_was:
        yield escape(f"HEAD moves from {report.head_was.describe()} to {report.head_now.describe()}.")
    elif report.head_now != report.head_then:
        index = " and the index stay" if report.head_now.commit != report.head_then.commit else " stays"
        yield escape(
            f"HEAD has moved from {report.head_then.describe()} to {report.head_now.describe()}; it{index} so."
        )
    for name, outcome, captured in report.states:
        if outcome in ("same", "restored"):
            yield f"State '{escape(name)}' is{' put back' * (outcome == 'restored')} as it was captured at #{captured}."
        elif outcome == "unknown":
            yield f"State '{escape(name)}' was not captured for this checkpoint."
    if report.coverage in _COVERAGE and not report.taken_back:
        yield _COVERAGE[report.coverage]


def _verdict(console: Console, report: Report) -> str:
    would = report.entry is None
    if report.is_exact:
        match = "would match" if would else "matches"
        if report.is_mix:
            mix = f"The workspace {'would be' if would else 'is'} a mix of then and now."
            return f"{console.paint('Exact', 'green')} in what was asked for. {mix}"
        return f"{console.paint('Exact', 'green')}: the workspace {match} the checkpoint."
    parts = [count(len(report.gaps), "gap") if report.gaps else "files match the checkpoint"]
    if report.is_mix and not report.gaps:
        parts = ["files are a mix of then and now, as asked"]
    if report.effects:
        parts.append(
            f"{count(len(report.effects), 'effect')} still {'stands' if len(report.effects) == 1 else 'stand'}"
        )
    return f"{console.paint('Partial', 'red')}: {', '.join(parts)}."


def _hints(report: Report) -> Iterator[str]:
    did_something = report.changes or report.index_restored or report.head_now != report.head_was
    put_back = any(each.outcome == "restored" for each in report.states)
    if report.entry and (did_something or put_back) and report.verb != "abort":
        yield f"'git ckpt {'redo' if report.verb == 'undo' else 'undo'}' returns to where you were"
    if report.verb == "restore" and report.coverage != "none" and not report.is_mix:
        origins = {change.origin for change in report.changes}
        if any(OUTSIDE in report.sources(origin) for origin in origins):
            yield "--keep-outside would keep your own edits"
    if report.head_now != report.head_then:
        yield "--head moves HEAD back too"
    if any(gap.kind == "conflict" for gap in report.gaps):
        yield f"'git ckpt restore {report.subject} -- PATH' takes a file back whole"
