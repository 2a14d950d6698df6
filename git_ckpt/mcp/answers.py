"""The API's results as lines of text for a model. They spend its context, so lists are folded and the rest is paged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from git_ckpt import api
from git_ckpt.errors import UsageError
from git_ckpt.escaping import escape
from git_ckpt.phrases import ago, count, fold, shorten
from git_ckpt.sizes import format_size

MOST_STEPS = 15  # in one answer of `log`
_PAGE = 8000  # characters
_LONGEST_LINE = 500
_LONGEST_TITLE = 100
_MOST_LISTED = 5  # effects, warnings and the like
_DONE = {"create": "created", "modify": "modified", "delete": "deleted"}
_UNDONE = {"create": "brought back", "modify": "changed back", "delete": "removed"}


def page_of(lines: Sequence[str], number: int | None) -> str:
    """One page of whole lines. `number` is None for a tool that has no further pages to ask for."""
    pages: list[list[str]] = [[]]
    size = 0
    for line in lines:
        if len(line) > _LONGEST_LINE:
            line = f"{line[:_LONGEST_LINE]} [{len(line) - _LONGEST_LINE:,} more characters]"
        if size + len(line) > _PAGE:
            pages.append([])
            size = 0
        pages[-1].append(line)
        size += len(line) + 1
    if number is None:
        left_out = len(lines) - len(pages[0])
        return "\n".join([*pages[0], f"[{count(left_out, 'more line')}]"] if left_out else pages[0])
    if number > len(pages):
        raise UsageError(f"there is no page {number}: the answer has {count(len(pages), 'page')}")
    if len(pages) == 1:
        return "\n".join(pages[0])
    more = f"; ask for page {number + 1} to go on" if number < len(pages) else ""
    return "\n".join([*pages[number - 1], f"[page {number} of {len(pages)}{more}]"])


def error(failure: api.CkptError) -> list[str]:
    return [f"error: {escape(failure.message)}", *(f"hint: {escape(hint)}" for hint in failure.hints)]


def warnings(messages: Sequence[str]) -> list[str]:
    return [f"warning: {shorten(escape(message), _LONGEST_LINE)}" for message in messages[:_MOST_LISTED]]


def _title(text: str) -> str:
    return shorten(escape(text), _LONGEST_TITLE)


def _paths(paths: Iterable[str]) -> str:
    return ", ".join(fold(paths, most=6))


def _few(lines: Sequence[str]) -> list[str]:
    return [*lines[:_MOST_LISTED], f"  and {len(lines) - _MOST_LISTED:,} more"] if lines[_MOST_LISTED:] else [*lines]


def _step(step: api.Step) -> list[str]:
    marks = {
        "yours": step.is_own,
        "outside": step.kind == "outside",
        f"turn #{step.turn}": step.turn,
        ago(step.began): True,
        "running": step.is_running,
        "undone": step.undone,
        **{f"effect stands: {kind}": True for kind in step.effects},
    }
    heading = f"#{step.id} {_title(step.title)} ({', '.join(mark for mark, applies in marks.items() if applies)})"
    changed = _paths([*step.paths, *(f".git/{name}" for name in step.git_state)])
    return [heading, f"  {shorten(changed, 300)}"] if changed else [heading]


def _effects(effects: Sequence[api.Effect]) -> list[str]:
    lines = [f"  #{each.entry} {_title(each.command)}: {escape(each.reason)}" for each in reversed(effects)]
    return ["Effects that still stand, so check before you repeat them:", *_few(lines)] if lines else []


def _not_stored(contents: api.Contents) -> list[str]:
    return [f"  {escape(each.path)} ({format_size(each.bytes)}): {each.reason}" for each in contents.not_stored]


def _summary(contents: api.Contents) -> str:
    return f"{count(contents.files_in_git, 'file')}, and {contents.files_in_vault:,} that are ignored or large"


def _unprotected(contents: api.Contents) -> list[str]:
    return ["Not stored, so nothing brings these back:", *_few(_not_stored(contents))] if contents.not_stored else []


def _name(saved: api.Saved) -> str:
    return f"'{escape(saved.name)}' (#{saved.id})" if saved.name else f"#{saved.id}"


def status(overview: api.AgentOverview) -> list[str]:
    lines = [f"Stored: {_summary(overview.contents)}. HEAD is {escape(overview.contents.head)}."]
    if not overview.enabled:
        lines.append("Hooks are off here: your calls are not recorded, and undo will refuse.")
    elif not overview.is_known:
        lines.append("No hook announced this call: your calls may not be recorded, and undo will refuse.")
    elif overview.last_step:
        heading, *changed = _step(overview.last_step)
        lines += [f"Your last change: {heading}", *changed]
    else:
        lines.append("Your calls are recorded. Without an entry, undo would take nothing back.")
    if saved := overview.saved:
        lines.append(f"Last save: {_name(saved)}, {ago(saved.time)}.")
    return [*lines, *_effects(overview.effects), *_unprotected(overview.contents)]


def log(steps: Sequence[api.Step]) -> list[str]:
    """`steps` has one more than is shown, if there are more."""
    lines = [line for step in steps[:MOST_STEPS] for line in _step(step)]
    if steps[MOST_STEPS:]:
        lines.append(f"[there is more; ask with before={steps[MOST_STEPS - 1].id} to go on]")
    return lines or ["No such entry has changed anything."]


def _by_action(changes: Iterable[api.Change | api.RestoredPath], words: dict[str, str]) -> Iterator[str]:
    paths = defaultdict(list)
    for change in changes:
        paths[change.action].append(change.path)
    return (f"  {word}: {_paths(paths[action])}" for action, word in words.items() if action in paths)


def diff(result: api.AgentDiff) -> list[str]:
    lines = [f"{count(len(result.changes), 'path')} changed {_title(result.subject)}"]
    lines += _by_action(result.changes, _DONE)
    if result.private:
        lines.append(f"Content not shown (ignored, or kept in the vault): {_paths(result.private)}")
    if result.unread:
        lines.append(f"No longer stored: {_paths(result.unread)}")
    if result.unpatched:
        lines.append(f"The patch leaves out {count(result.unpatched, 'path')}; narrow it with paths.")
    patch = result.patch.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return [*lines, *(line for line in patch.split("\n") if line and not line.startswith("index "))]


def blame(result: api.Blame, first: int, last: int) -> list[str]:
    """Without the lines' text, which the agent can read for itself."""
    entries = {entry.id: entry for entry in result.entries}
    commits = {commit.commit: commit for commit in result.commits}

    def origin(line: api.BlamedLine) -> str:
        prompt = f', for the prompt "{_title(line.prompt)}"' if line.prompt else ""
        if line.entry:
            return f"#{line.entry} {_title(entries[line.entry].title)}{prompt}"
        if line.range:
            return f"unsure, at or before #{line.range.last}"
        if line.candidates:
            return f"unsure, {' or '.join(f'#{id}' for id in line.candidates)}{prompt}"
        if commit := commits.get(line.commit or ""):
            return f"commit {commit.commit[:10]} by {_title(commit.author)}: {_title(commit.summary)}"
        return "not recorded yet" if line.source else "uncommitted, and older than the journal"

    lines = []
    for who, run in groupby(result.lines[first - 1 : last], origin):
        numbers = [line.line for line in run]
        lines.append(f"{numbers[0]}-{numbers[-1]}: {who}" if numbers[1:] else f"{numbers[0]}: {who}")
    return lines or [f"{escape(result.path)} has {count(len(result.lines), 'line')}."]


def scope(result: api.AgentScope) -> list[str]:
    if result.paths:
        verdicts = {"git": "stored", "vault": "stored", "watched": "not stored", "skipped": "not stored"}
        return [
            f"{escape(each.path)}: {verdicts.get(each.tier, each.tier)} ({escape(each.reason)})"
            for each in result.paths
        ]
    return [
        f"Stored: {_summary(result.contents)}.",
        "Not stored:",
        *_not_stored(result.contents),
        "  caches such as __pycache__ and cargo's target, and whatever matches scope.skip",
        *(f"  {line}" for line in result.not_covered),
    ]


def save(result: api.AgentSave) -> list[str]:
    lines = [f"Saved {_name(result.saved)}: {_summary(result.contents)}.", *_unprotected(result.contents)]
    if result.uncaptured:
        lines.append(f"Not captured, because that runs a command: state {', '.join(map(escape, result.uncaptured))}.")
    return lines


def report(result: api.Report) -> list[str]:
    """The verdict and the effects come before the gaps, of which there can be more than fit."""
    first = result.entries[result.taken_back[0]]
    more = f" and {count(len(result.taken_back) - 1, 'later entry')}" if result.taken_back[1:] else ""
    verb = "Would undo" if result.dry_run else "Undid" if result.changes_anything or result.is_exact else "Cannot undo"
    lines = [f"{verb} #{first.id} {_title(first.title)}{more}", *_by_action(result.changes, _UNDONE)]
    in_git = [*["the index"] * result.index, *["HEAD"] * result.head.is_moved]
    if in_git := [*in_git, *(each.name for each in (*result.refs, *result.git_files))]:
        lines.append(f"  in git: {_paths(in_git)}")
    if result.unsure:
        lines.append(f"Kept, because someone else may have made the change: {_paths(result.unsure)}")
    if not result.is_exact:
        lines.append("Partial: not everything is taken back.")
    else:
        lines.append("Exact, apart from what is kept." if result.unsure else "Exact.")
    lines += _effects(result.effects)
    gaps: dict[str, list[str]] = defaultdict(list)
    for gap in result.gaps:
        gaps[gap.cause] += filter(None, [gap.path])
    if gaps:
        rows = [f"  {_paths(paths)}: {escape(why)}" if paths else f"  {escape(why)}" for why, paths in gaps.items()]
        lines += ["Not taken back:", *_few(rows)]
    lines += _few([escape(note) for note in result.notes])
    lines += _few([f"Still running from #{each.entry}: pid {each.pid}" for each in result.running])
    if result.dry_run:
        lines.append("Nothing was changed. Call undo again without dry_run to do this.")
    return lines
