"""`task`. Its actions are in `cli/tasks`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable

from git_ckpt.cli import context
from git_ckpt.cli.console import Console
from git_ckpt.cli.tasks import changing, checking, reading
from git_ckpt.workspace import Workspace

Action = Callable[[Workspace, Namespace, Console], int]


def configure(parser: ArgumentParser, command: str) -> None:
    actions = parser.add_subparsers(metavar="<action>", title="actions", prog=parser.prog)
    parser.set_defaults(action=reading.list_all, open=False)

    def add(name: str, action: Action, summary: str, *, names: str | None = "1") -> ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)
        sub.add_argument("--json", action="store_true", default=SUPPRESS, help="print one JSON document")
        sub.add_argument("-q", "--quiet", action="store_true", default=SUPPRESS, help="print only what is wrong")
        sub.set_defaults(action=action)
        if names:
            sub.add_argument("name", nargs="?" if names == "?" else None, metavar="NAME", help="or REMOTE/NAME")
        return sub

    save = add("save", changing.save, "create or update a task, at a checkpoint of the workspace")
    save.add_argument("--goal", metavar="TEXT", help="what the work is for")
    save.add_argument("--decision", action="append", default=[], metavar="TEXT", help="add a choice that was made")
    save.add_argument("--next", metavar="TEXT", help="the one thing to do next")
    save.add_argument("--artifact", action="append", default=[], metavar="PATH", help="add a path or URL to look at")
    save.add_argument("--no-artifact", action="append", default=[], metavar="PATH", help="take one off")
    save.add_argument("--check", metavar="CMD", help="the shell command that shows the work to be done")
    save.add_argument("--reopen", action="store_true", help="open a completed or retired task again")
    add("resume", reading.resume, "print a task as markdown, with what has changed since", names="?")
    add("list", reading.list_all, "list tasks", names=None).add_argument(
        "--open", action="store_true", help="only open ones"
    )
    add("log", reading.log, "list checks and outcomes; with a name, that task's whole history", names="?")

    verify = add("verify", checking.run, "run a check and record it; the task stays open")
    verify.set_defaults(completes=False, manual=None, outcome="")
    complete = add("complete", checking.run, "run a check, and complete the task if it passes")
    complete.set_defaults(completes=True)
    ways = complete.add_mutually_exclusive_group()
    for place in (verify, ways):
        place.add_argument("--run", metavar="CMD", help="a shell command; by default, the task's check")
    ways.add_argument("--manual", metavar="REASON", help="complete it with no check, and say so ever after")
    for sub in (verify, complete):
        sub.add_argument("--finding", metavar="TEXT", help="what the check shows; by default, its last line")

    close = add("close", changing.close, "retire a task that will not be done")
    supersede = add("supersede", changing.supersede, "retire a task in favour of another")
    supersede.add_argument("new", metavar="NEW", help="the task that takes its place")
    for sub in (complete, close, supersede):
        sub.add_argument("--outcome", default="", metavar="TEXT", help="what came of it")

    add("accept", changing.accept, "accept a fetched task's text, so that its check may run")
    sides = add(
        "merge", changing.merge, "join a fetched version of a task with this one"
    ).add_mutually_exclusive_group()
    for side, whose in (("ours", "this repository's"), ("theirs", "the fetched")):
        help = f"where both changed a field, keep {whose} text"
        sides.add_argument(f"--{side}", dest="prefer", action="store_const", const=side, help=help)
    add("drop", changing.drop, "delete a task and its history, and let its checkpoints expire")


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console) as ws:
        return int(args.action(ws, args, console))
