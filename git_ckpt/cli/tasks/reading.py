"""`task resume`, `list` and `log`, and how any action reports on a task."""

import shlex
from argparse import Namespace

from git_ckpt.capture.checkpoint import take
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.tasks import handoff
from git_ckpt.cli.words import ago, aligned, shorten
from git_ckpt.errors import CkptError
from git_ckpt.tasks import standing, storage
from git_ckpt.tasks.model import CHECKED, COMPLETED, MERGED, OPEN, SAVED, Task
from git_ckpt.tasks.storage import Revision
from git_ckpt.workspace import Workspace


def standings(ws: Workspace, revisions: list[Revision]) -> list[standing.Standing]:
    with ws.store.locked():
        current = ws.store.state(take(ws)) if revisions else None
        return [standing.of(ws, revision, current) for revision in revisions if current]


def report(ws: Workspace, console: Console, revision: Revision, line: str) -> int:
    if console.wants_json:
        console.json(handoff.of_standing(standings(ws, [revision])[0]))
    console.say(line)
    for rival in storage.rivals(ws.repo, ws.store.refs, revision):
        joiner = f"'git ckpt task merge {shlex.quote(rival)}' joins them"
        console.warn(f"'{rival}' has updates that this task lacks", joiner)
    return DONE


def everything(ws: Workspace, console: Console) -> list[Revision]:
    revisions, problems = storage.everything(ws.repo, ws.store)
    for problem in problems:
        console.warn(problem.message, *problem.hints)
    return revisions


def resume(ws: Workspace, args: Namespace, console: Console) -> int:
    opened = [] if args.name else [each for each in everything(ws, console) if each.task.status == OPEN]
    if not (args.name or opened):
        raise CkptError("no task is open", "'git ckpt task save NAME' starts one; 'git ckpt task list' shows all")
    opened.sort(key=lambda each: each.remote is not None)  # a fetched task's time is its sender's word
    (found,) = standings(ws, [opened[0] if opened else storage.find(ws.repo, ws.store, args.name)])
    if args.json:
        console.json(handoff.of_standing(found))
    console.say(*handoff.markdown(found))
    if len(opened) > 1:
        console.hint(f"also open: {', '.join(each.label for each in opened[1:])}")
    return DONE


def list_all(ws: Workspace, args: Namespace, console: Console) -> int:
    revisions = [each for each in everything(ws, console) if each.task.status == OPEN or not args.open]
    if args.json:
        console.json([handoff.of_standing(each) for each in standings(ws, revisions)])
    elif revisions:
        rows = [
            (escape(each.label), task.status + " (manual)" * bool(task.manual), ago(task.time), _headline(task))
            for each in revisions
            for task in [each.task]
        ]
        console.page("  ".join(row).rstrip() for row in aligned(rows))
    else:
        console.hint("there is no task; 'git ckpt task save NAME --goal TEXT --next TEXT' starts one")
    return DONE


def _headline(task: Task) -> str:
    return shorten(escape(task.goal.partition("\n")[0]), 70)


def log(ws: Workspace, args: Namespace, console: Console) -> int:
    tips = [storage.find(ws.repo, ws.store, args.name)] if args.name else everything(ws, console)
    unique = {each.commit: each for tip in reversed(tips) for each in storage.history(ws.repo, ws.store.objects, tip)}
    events = [each for each in unique.values() if args.name or each.task.event not in (SAVED, MERGED)]
    events.sort(key=lambda each: each.task.time, reverse=True)
    if args.json:
        newest = {each.revision.commit: each for each in standings(ws, [tip for tip in tips if tip in events])}
        console.json(
            [handoff.of_standing(newest[e.commit]) if e.commit in newest else handoff.of_revision(e) for e in events]
        )
    else:
        console.page(line for each in events for line in _event_lines(console, each))
    return DONE


def _event_lines(console: Console, revision: Revision) -> list[str]:
    task = revision.task
    what = escape(task.event) if task.event in (SAVED, CHECKED, MERGED) else handoff.status(task)
    who = f", by {escape(task.by)}" * bool(task.by)
    details = [("goal", task.goal if task.event != CHECKED else ""), ("next", task.next if task.event == SAVED else "")]
    if task.checks and (task.event == CHECKED or (task.event == COMPLETED and not task.manual)):
        check = task.checks[-1]
        details += [("check", f"{check.command} (exit {check.exit})"), ("finding", check.finding)]
    details.append(("outcome", task.outcome if task.event == task.status else ""))
    heading = f"{console.paint(escape(revision.label), 'yellow')}: {what} ({ago(task.time)}{who})"
    return [heading, *(f"    {field}: {escape(value)}" for field, value in details if value)]
