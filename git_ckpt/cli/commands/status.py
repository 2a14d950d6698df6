"""`status`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import ago, count, fold, git_state, shorten, spare_summary
from git_ckpt.sizes import format_size

_LABEL = 11  # columns
_MOST_LISTED = 3


def configure(parser: Parser, command: str) -> None:
    parser.epilog = "It changes no file. 'git ckpt doctor' tests the hooks themselves."
    parser.add_argument("--brief", action="store_true", help="only say whether recording is on, without a scan")


def run(args: Namespace, console: Console) -> int:
    if args.brief:
        return _brief(args, console)
    with context.open_workspace(console) as workspace:
        status = workspace.status()
    if args.json:
        console.json(status)
        return DONE
    sections = {
        "Recording": list(_recording(status)),
        "Undo": list(_undo(status.undo_preview)),
        "Saved": list(_saved(status)),
        "Effects": _newest([f"#{each.entry} {escape(each.command)}" for each in status.effects], "effects"),
        "Running": _newest(
            [f"#{each.entry} {escape(each.title)} ({ago(each.began)})" for each in status.running], "log"
        ),
        "Disk": [_disk(status)] if status.disk else [],
        "Budget": list(_budget(status.budget)) if status.budget else [],
        "Spare": [spare_summary(status.spare)] if status.spare else [],
        "Shared": list(_sides(status.sides)) if status.sides else [],
        "Problems": list(map(escape, status.problems)),
    }
    for label, lines in sections.items():
        is_trouble = label in ("Effects", "Problems")
        if args.quiet and not is_trouble:
            continue
        for position, line in enumerate(lines):
            lead = console.paint(f"{'' if position else label:<{_LABEL}}", "red" if is_trouble else "bold")
            is_whole = label in ("Recording", "Budget", "Spare", "Shared", "Problems")
            shown = line if is_whole else shorten(line, max(69, console.width - _LABEL))
            console.write(f"{lead}{shown}\n")
    return DONE


def _brief(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        status = workspace.brief_status()
    if args.json:
        console.json(status)
    elif status.workspace:
        console.say(f"Recording is {'on' if status.enabled else 'off'} in {escape(status.workspace)}")
    else:
        console.say(f"Nothing is recorded: {escape(status.lost or 'there is no repository here')}")
    return DONE


def _recording(status: api.Status) -> Iterator[str]:
    recording = status.recording
    if not status.enabled:
        yield "off: hooks do nothing here until 'git ckpt enable'"
    elif recording.terminal:
        yield "this terminal"
    else:
        yield "not this terminal: see 'git ckpt init -h'"
    for agent in recording.agents:
        heard = f"last heard from {ago(agent.last_heard)}" if agent.last_heard else "not heard from yet"
        yield f"{escape(agent.name)}, {heard}" if agent.installed else f"{escape(agent.name)} (not installed), {heard}"
        yield from (f"  {escape(note)}" for note in agent.notes or ())
    if status.enabled and not recording.agents:
        yield "no agent: 'git ckpt install AGENT'"
    for editor in recording.editors:
        heard = f"the last {ago(editor.last_heard)}" if editor.last_heard else "none yet"
        yield f"saves in {escape(editor.name)}, {heard}"


def _undo(preview: api.UndoPreview) -> Iterator[str]:
    if preview.refusal:
        yield escape(f"would refuse: {preview.refusal}" if preview.readings else preview.refusal)
        yield from map(escape, preview.hints)
        return
    first = preview.entries[0]
    calls = f" and its {count(len(preview.entries) - 1, 'tool call')}" if first.kind == "prompt" else ""
    yield f"would take back #{first.id} ({ago(first.began)}) {escape(first.title)}{calls}"
    changes = [*fold(preview.paths, most=_MOST_LISTED), *git_state(preview.git_state, most=_MOST_LISTED)]
    yield ", ".join(changes) or "but could change nothing; 'git ckpt undo -n' says why"


def _saved(status: api.Status) -> Iterator[str]:
    if status.saved is None:
        yield "nothing yet: 'git ckpt save NAME' keeps a checkpoint for good"
        return
    name = escape(status.saved.name) if status.saved.name else f"#{status.saved.id}"
    changed = count(len(status.changed), "path") if status.changed else "nothing"
    yield f"{name} ({ago(status.saved.time)}); {changed} changed since"
    if status.changed:
        yield ", ".join(fold(status.changed, most=_MOST_LISTED))


def _newest(lines: Sequence[str], command: str) -> list[str]:
    """`lines` are oldest first. `command` lists them all."""
    shown = [*reversed(lines[-_MOST_LISTED:])]
    if len(lines) > _MOST_LISTED:
        shown.append(f"and {len(lines) - _MOST_LISTED:,} more: 'git ckpt {command}'")
    return shown


def _disk(status: api.Status) -> str:
    parts = ", ".join(f"{name} {format_size(size)}" for name, size in status.disk.items())
    return f"{format_size(sum(status.disk.values()))} ({parts})"


def _sides(sides: api.SidesStatus) -> Iterator[str]:
    """Nothing, for a local disk that only this side uses."""
    if sides.others:
        yield f"also recording on {escape(', '.join(sides.others))}"
    if sides.reason:
        yield f"rollback journal, one machine at a time: {escape(sides.reason)}"


def _budget(budget: api.BudgetStatus) -> Iterator[str]:
    """Nothing, until it has cost something."""
    if not (budget.thinned or budget.dropped):
        return
    yield f"{format_size(budget.used)} of {format_size(budget.limit)} (vault.max_size); to make room, these went:"
    for each in budget.thinned[:_MOST_LISTED]:
        yield f"{count(each.versions, 'old version')} of {escape(each.path)}, the newest from {ago(each.until)}"
    if more := budget.thinned[_MOST_LISTED:]:
        yield f"old versions of {count(len(more), 'more path')}: see --json"
    if dropped := budget.dropped:
        which = "automatic checkpoint" if dropped.checkpoints == 1 else "automatic checkpoints"
        number = "" if dropped.checkpoints == 1 else f"{dropped.checkpoints:,} "
        yield f"the {number}oldest {which}, up to {ago(dropped.until)}"
