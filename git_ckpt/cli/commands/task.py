"""`task` and its actions."""

import os
import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Callable

from git_ckpt import api
from git_ckpt.cli import context, handoff
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import ago, aligned, shorten
from git_ckpt.errors import CkptError
from git_ckpt.platform import files

Action = Callable[[api.Workspace, Namespace, Console], int]


def configure(parser: Parser, command: str) -> None:
    add_action = parser.add_subcommands(metavar="<action>", title="actions", prog=parser.prog)
    parser.set_defaults(action=_list, open=False)

    def add(name: str, action: Action, summary: str, *, names: str | None = "1") -> Parser:
        sub = add_action(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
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
    listing = add("list", _list, "list tasks", names=None)
    listing.add_argument("--open", action="store_true", help="only open ones")
    add("log", _log, "list checks and outcomes; with a name, that task's whole history", names="?")

    verify = add("verify", _verify, "run a check and record it; the task stays open")
    complete = add("complete", _complete, "run a check, and complete the task if it passes")
    ways = complete.exclusive_group()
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
    merge = add("merge", _merge, "join a fetched version of a task with this one")
    sides = merge.exclusive_group()
    for side, whose in (("ours", "this repository's"), ("theirs", "the fetched")):
        help = f"where both changed a field, keep {whose} text"
        sides.add_argument(f"--{side}", dest="prefer", action="store_const", const=side, help=help)
    add("drop", _drop, "delete a task and its history, and let its checkpoints expire")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        return int(args.action(workspace, args, console))


def _show(console: Console, result: object, *lines: str) -> int:
    if console.wants_json:
        console.json(result)
    console.say(*lines)
    return DONE


def _save(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_save(
        args.name,
        goal=args.goal,
        next=args.next,
        check=args.check,
        decisions=args.decision,
        artifacts=args.artifact,
        remove_artifacts=args.no_artifact,
        reopen=args.reopen,
    )
    origin = f", building on {escape(task.built_on)}" if task.built_on else ""
    _show(console, task, f"Saved task {escape(task.name)}{origin}")
    if not task.next:
        console.hint("--next tells whoever resumes it what to do first")
    return DONE


def _resume(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_resume(args.name)
    _show(console, task, *handoff.markdown(task))
    if task.also_open:
        console.hint(f"also open: {', '.join(task.also_open)}")
    return DONE


def _list(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    tasks = workspace.task_list(only_open=args.open, compare=args.json)
    if args.json:
        console.json(tasks)
    elif not tasks:
        console.hint("there is no task; 'git ckpt task save NAME --goal TEXT --next TEXT' starts one")
    elif not console.is_quiet:
        console.page("  ".join(row).rstrip() for row in aligned([_row(task) for task in tasks]))
    return DONE


def _row(task: api.TaskRevision) -> list[str]:
    status = f"{task.status} (manual)" if task.manual else task.status
    headline = (task.goal or "").partition("\n")[0]
    return [escape(task.name), status, ago(task.time), shorten(escape(headline), 70)]


def _log(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    revisions = workspace.task_log(args.name, compare=args.json)
    if args.json:
        console.json(revisions)
    elif not console.is_quiet:
        console.page(line for revision in revisions for line in _log_lines(console, revision))
    return DONE


def _log_lines(console: Console, task: api.TaskRevision) -> list[str]:
    """What one update did, with the fields that matter for that kind of update."""
    details: dict[str, str | None] = {}
    if task.event != "checked":
        details["goal"] = task.goal
    if task.event == "saved":
        details["next"] = task.next
    if task.checks and (task.event == "checked" or (task.event == "completed" and not task.manual)):
        check = task.checks[-1]
        details |= {"check": f"{check.command} (exit {check.exit})", "finding": check.finding}
    if task.event == task.status:
        details["outcome"] = task.outcome
    what = task.event if task.event in ("saved", "checked", "merged") else handoff.status(task)
    author = f", by {escape(task.by)}" if task.by else ""
    heading = f"{console.paint(escape(task.name), 'yellow')}: {what} ({ago(task.time)}{author})"
    return [heading, *(f"    {field}: {escape(text)}" for field, text in details.items() if text)]


def _verify(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_verify(
        args.name, run=args.run, finding=args.finding, on_output=_output_to(console), confirm=_confirmer(console)
    )
    _show_check(console, task)
    return FAILED if task.checks[-1].exit else DONE


def _complete(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_complete(
        args.name,
        run=args.run,
        manual=args.manual,
        finding=args.finding,
        outcome=args.outcome,
        on_output=_output_to(console),
        confirm=_confirmer(console),
    )
    if args.manual is not None:
        return _show(console, task, f"Task {escape(task.name)} is {handoff.status(task)}")
    _show_check(console, task)
    if task.checks[-1].exit:
        return FAILED
    if task.status != "completed" and console.is_quiet:
        console.complain(CkptError(f"task '{task.name}' was {task.status} while its check ran"))
    return DONE if task.status == "completed" else FAILED


def _output_to(console: Console) -> Callable[[bytes], None] | None:
    """With --json, standard output is for the document alone."""
    fd = 2 if console.wants_json else 1
    return None if console.is_quiet else lambda data: files.write_all(fd, data)


def _confirmer(console: Console) -> Callable[[str], bool] | None:
    """None if there is nobody to ask."""

    def confirm(command: str) -> bool:
        console.write(f"This check was written on another machine:\n\n    {escape(command)}\n\nRun it? [y/N] ", 2)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return confirm if os.isatty(0) and os.isatty(2) and not console.wants_json else None


def _show_check(console: Console, task: api.Task) -> None:
    check = task.checks[-1]
    stands = "stays open" if task.status == "open" else f"is {handoff.status(task)}"
    _show(console, task, f"The check {handoff.verdict(check)}. Task {escape(task.name)} {stands}.")
    if check.exit and (console.is_quiet or console.wants_json):
        console.complain(CkptError(f"the check {handoff.verdict(check)}"))


def _close(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_close(args.name, outcome=args.outcome)
    return _show(console, task, f"Closed task {escape(task.name)}")


def _supersede(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_supersede(args.name, args.new, outcome=args.outcome)
    return _show(console, task, f"Task {escape(task.name)} is {handoff.status(task)}")


def _accept(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_accept(args.name)
    texts = [("goal", task.goal), ("next", task.next), ("check", task.check)]
    texts += [("decisions", decision) for decision in task.decisions]
    lines = [f"  {field}: {escape(text)}" for field, text in texts if text]
    return _show(console, task, f"Accepted task {escape(task.name)}:", *lines)


def _merge(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    task = workspace.task_merge(args.name, prefer=args.prefer)
    return _show(console, task, f"Merged the fetched version into task {escape(task.name)}")


def _drop(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    dropped = workspace.task_drop(args.name)
    return _show(console, dropped, f"Dropped task {escape(dropped.dropped)} (was {dropped.commit[:7]})")
