"""`task` and its subcommands."""

import os
import shlex
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable

from git_ckpt.capture import record
from git_ckpt.capture.checkpoint import take
from git_ckpt.cli import child, context, gating, handoff
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.tail import Tail
from git_ckpt.cli.words import ago, shorten
from git_ckpt.effects.approvals import require_person
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.journal.entries import COMMAND, SHELL, Entry
from git_ckpt.journal.redact import redact
from git_ckpt.tasks import acceptance, checks, standing, store, updates
from git_ckpt.tasks.model import CHECKED, COMPLETED, MERGED, OPEN, SAVED, Task
from git_ckpt.tasks.store import Revision
from git_ckpt.workspace import Workspace

Action = Callable[[Workspace, Namespace, Console], int]


def configure(parser: ArgumentParser, command: str) -> None:
    actions = parser.add_subparsers(metavar="<action>", title="actions", prog=parser.prog)
    parser.set_defaults(action=_list, open=False)

    def add(name: str, action: Action, summary: str, *, names: str | None = "1") -> ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        sub.add_argument("--json", action="store_true", default=SUPPRESS, help="print one JSON document")
        sub.add_argument("-q", "--quiet", action="store_true", default=SUPPRESS, help="print only what is wrong")
        sub.set_defaults(action=action)
        if names:
            sub.add_argument("name", nargs="?" if names == "?" else None, metavar="NAME", help="or REMOTE/NAME")
        return sub

    save = add("save", _save, "create or update a task, at a checkpoint of the workspace")
    save.add_argument("--goal", metavar="TEXT", help="what the work is for")
    save.add_argument("--decision", action="append", default=[], metavar="TEXT", help="add a choice that was made")
    save.add_argument("--next", metavar="TEXT", help="the one thing to do next")
    save.add_argument("--artifact", action="append", default=[], metavar="PATH", help="add a path or URL to look at")
    save.add_argument("--no-artifact", action="append", default=[], metavar="PATH", help="take one off")
    save.add_argument("--check", metavar="CMD", help="the shell command that shows the work to be done")
    save.add_argument("--reopen", action="store_true", help="open a completed or retired task again")
    add("resume", _resume, "print a task as markdown, with what has changed since", names="?")
    add("list", _list, "list tasks", names=None).add_argument("--open", action="store_true", help="only open ones")
    add("log", _log, "list checks and outcomes; with a name, that task's whole history", names="?")

    verify = add("verify", _check, "run a check and record it; the task stays open")
    verify.set_defaults(completes=False, manual=None, outcome="")
    complete = add("complete", _check, "run a check, and complete the task if it passes")
    complete.set_defaults(completes=True)
    ways = complete.add_mutually_exclusive_group()
    for place in (verify, ways):
        place.add_argument("--run", metavar="CMD", help="a shell command; by default, the task's check")
    ways.add_argument("--manual", metavar="REASON", help="complete it with no check, and say so ever after")
    for sub in (verify, complete):
        sub.add_argument("--finding", metavar="TEXT", help="what the check shows; by default, its last line")

    close = add("close", _close, "retire a task that will not be done")
    supersede = add("supersede", _supersede, "retire a task in favour of another")
    supersede.add_argument("new", metavar="NEW", help="the task that takes its place")
    for sub in (complete, close, supersede):
        sub.add_argument("--outcome", default="", metavar="TEXT", help="what came of it")

    add("accept", _accept, "accept a fetched task's text, so that its check may run")
    sides = add("merge", _merge, "join a fetched version of a task with this one").add_mutually_exclusive_group()
    for side, whose in (("ours", "this repository's"), ("theirs", "the fetched")):
        help = f"where both changed a field, keep {whose} text"
        sides.add_argument(f"--{side}", dest="prefer", action="store_const", const=side, help=help)
    add("drop", _drop, "delete a task and its history, and let its checkpoints expire")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws:
        return int(args.action(ws, args, console))


def _standings(ws: Workspace, revisions: list[Revision]) -> list[standing.Standing]:
    with ws.locked():
        current = ws.state(take(ws)) if revisions else None
        return [standing.of(ws, revision, current) for revision in revisions if current]


def _report(ws: Workspace, console: Console, revision: Revision, line: str) -> int:
    if console.wants_json:
        console.json(handoff.of_standing(_standings(ws, [revision])[0]))
    console.say(line)
    for rival in store.rivals(ws, revision):
        joiner = f"'git ckpt task merge {shlex.quote(rival)}' joins them"
        console.warn(f"'{rival}' has updates that this task lacks", joiner)
    return DONE


def _everything(ws: Workspace, console: Console) -> list[Revision]:
    revisions, problems = store.everything(ws)
    for problem in problems:
        console.warn(problem.message, *problem.hints)
    return revisions


def _save(ws: Workspace, args: Namespace, console: Console) -> int:
    if not all((*args.artifact, *args.no_artifact)):
        raise UsageError("an artifact is a path or a URL, and cannot be empty")
    added, removed = (
        [updates.artifact_name(ws, each, context.current_directory()) for each in given]
        for given in (args.artifact, args.no_artifact)
    )
    edit = updates.Edit(args.goal, args.next, args.check, args.decision, added, removed)
    base = store.lookup(ws, args.name)
    revision = updates.save(ws, args.name, edit, reopen=args.reopen)
    for name in added:
        if "://" not in name and not os.path.lexists(os.path.join(ws.repo.root, name)):
            console.warn(f"the artifact '{name}' does not exist yet")
    texts = filter(None, (args.goal, args.next, args.check, *args.decision))
    if any(redact(each, ws.config["journal.redact"]) != each for each in texts):
        console.warn("the task may hold a secret: its text is stored as written, and 'git ckpt push' sends it")
    origin = f", building on {escape(base.label)}" if base and base.remote else ""
    _report(ws, console, revision, f"Saved task {escape(revision.name)}{origin}")
    if not revision.task.next:
        console.hint("--next tells whoever resumes it what to do first")
    return DONE


def _resume(ws: Workspace, args: Namespace, console: Console) -> int:
    opened = [] if args.name else [each for each in _everything(ws, console) if each.task.status == OPEN]
    if not (args.name or opened):
        raise CkptError("no task is open", "'git ckpt task save NAME' starts one; 'git ckpt task list' shows all")
    opened.sort(key=lambda each: each.remote is not None)  # a fetched task's time is its sender's word
    (found,) = _standings(ws, [opened[0] if opened else store.find(ws, args.name)])
    if args.json:
        console.json(handoff.of_standing(found))
    console.say(*handoff.markdown(found))
    if len(opened) > 1:
        console.hint(f"also open: {', '.join(each.label for each in opened[1:])}")
    return DONE


def _list(ws: Workspace, args: Namespace, console: Console) -> int:
    revisions = [each for each in _everything(ws, console) if each.task.status == OPEN or not args.open]
    if args.json:
        console.json([handoff.of_standing(each) for each in _standings(ws, revisions)])
    elif revisions:
        rows = [
            (escape(each.label), task.status + " (manual)" * bool(task.manual), ago(task.time), _headline(task))
            for each in revisions
            for task in [each.task]
        ]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        console.page("  ".join([*map(str.ljust, row, widths), row[3]]).rstrip() for row in rows)
    else:
        console.hint("there is no task; 'git ckpt task save NAME --goal TEXT --next TEXT' starts one")
    return DONE


def _headline(task: Task) -> str:
    return shorten(escape(task.goal.partition("\n")[0]), 70)


def _log(ws: Workspace, args: Namespace, console: Console) -> int:
    tips = [store.find(ws, args.name)] if args.name else _everything(ws, console)
    unique = {each.commit: each for tip in reversed(tips) for each in store.history(ws, tip)}
    events = [each for each in unique.values() if args.name or each.task.event not in (SAVED, MERGED)]
    events.sort(key=lambda each: each.task.time, reverse=True)
    if args.json:
        newest = {each.revision.commit: each for each in _standings(ws, [tip for tip in tips if tip in events])}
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


def _check(ws: Workspace, args: Namespace, console: Console) -> int:
    if args.manual is not None:
        if not args.manual.strip():
            raise UsageError("--manual needs the reason why no check can show that the task is done")
        revision = updates.complete_manually(ws, args.name, args.manual.strip(), args.outcome)
        return _report(ws, console, revision, f"Task {escape(revision.name)} is {handoff.status(revision.task)}")
    if args.run is not None and not args.run.strip():
        raise UsageError("--run needs a command")

    base = updates.current(ws, args.name, must_be_open=args.completes)
    command = args.run or _own_check(ws, console, base, args.completes)
    words, shown = ["sh", "-c", command], redact(command, ws.config["journal.redact"])
    entry = gating.begin(ws, console, words, Entry(COMMAND, SHELL, shown, "."))
    signals: list[int] = []
    with Tail(console, checks.KEPT_BYTES) as tail:
        status = child.run(console, words, directory=ws.repo.root, output=tail.fd, signals=signals)
    with ws.locked():
        entry = record.end(ws, entry, status or (128 + signals[0] if signals else 0))
        recorded = command if command == base.task.check else shown
        check = checks.of_entry(ws, base.name, entry, recorded, tail.kept, args.finding)
        revision = updates.add_check(ws, args.name, check, completes=args.completes, outcome=args.outcome)

    name, task = escape(revision.name), revision.task
    verdict = f"failed with exit {check.exit}" if check.exit else "passed"
    stands = "stays open" if task.status == OPEN else f"is {handoff.status(task)}"
    _report(ws, console, revision, f"The check {verdict}. Task {name} {stands}.")
    if check.exit and (console.is_quiet or console.wants_json):
        console.complain(CkptError(f"the check {verdict}"))
    return FAILED if check.exit or (args.completes and task.status != COMPLETED) else DONE


def _own_check(ws: Workspace, console: Console, revision: Revision, completes: bool) -> str:
    command, label = revision.task.check, shlex.quote(revision.label)
    if not command:
        manual = ["--manual REASON completes it with none"] * completes
        raise CkptError(f"task '{revision.label}' has no check", "give one with --run CMD", *manual)
    if "check" not in acceptance.unaccepted(ws, revision.name, revision.task):
        return command
    if os.isatty(0) and os.isatty(2) and not console.wants_json:
        require_person(ws, "task accept")
        console.write(f"This check was written on another machine:\n\n    {escape(command)}\n\nRun it? [y/N] ", 2)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            acceptance.accept(ws, revision.name, [("check", command)])
            return command
    raise CkptError(
        f"the check of task '{revision.label}' was written on another machine, and is not accepted: {command}",
        f"read it, then run 'git ckpt task accept {label}'",
    )


def _accept(ws: Workspace, args: Namespace, console: Console) -> int:
    require_person(ws, "task accept")
    revision = store.find(ws, args.name)
    texts = acceptance.texts(revision.task)
    acceptance.accept(ws, revision.name, texts)
    if args.json:
        console.json(handoff.of_revision(revision))
    console.say(f"Accepted task {escape(revision.label)}:", *(f"  {field}: {escape(text)}" for field, text in texts))
    return DONE


def _close(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.close(ws, args.name, args.outcome)
    return _report(ws, console, revision, f"Closed task {escape(revision.name)}")


def _supersede(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.supersede(ws, args.name, args.new, args.outcome)
    return _report(ws, console, revision, f"Task {escape(revision.name)} is {handoff.status(revision.task)}")


def _merge(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.merge(ws, args.name, args.prefer)
    line = f"Merged the fetched version into task {escape(revision.name)}"
    return _report(ws, console, revision, line)


def _drop(ws: Workspace, args: Namespace, console: Console) -> int:
    commit = updates.drop(ws, args.name)
    if args.json:
        console.json({"dropped": args.name, "commit": commit})
    console.say(f"Dropped task {escape(args.name)} (was {commit[:7]})")
    return DONE
