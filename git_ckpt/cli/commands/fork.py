"""`fork`."""

import os
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from git_ckpt.cli import child, context, documents, forking
from git_ckpt.cli.console import DONE, PARTIAL, Console, escape
from git_ckpt.cli.documents import Document
from git_ckpt.cli.gaps import gap_lines, show_gaps
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.holdings import summary
from git_ckpt.cli.words import count
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.forks import fork, linked
from git_ckpt.git import branches
from git_ckpt.git.head import Head
from git_ckpt.restore import revisions
from git_ckpt.restore.report import Gap
from git_ckpt.restore.revisions import Target
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a name, an entry (12, 12^), latest or a time")
    parser.add_argument("directory", nargs="?", metavar="DIR", help="new or empty; by default, beside the workspace")
    parser.add_argument("-b", "--branch", metavar="BRANCH", help="the new branch; by default, named after DIR")
    parser.add_argument("--onto", metavar="BRANCH", help="begin at this branch, and replay the uncommitted work on it")
    parser.add_argument("--base", metavar="COMMIT", help="with --onto: replay all the work since this commit")
    parser.add_argument(
        "--conversation", action="store_true", help="also fork the agent's conversation, to go on there"
    )
    parser.add_argument(
        "--setup", action=BooleanOptionalAction, help="run fork.setup; by default, only if something is missing"
    )


def run(args: Namespace, console: Console) -> int:
    if args.base is not None and args.onto is None:
        raise UsageError("--base goes with --onto")
    with context.workspace(console) as ws, child.unwinding_on_signals():
        has_setup = bool(ws.config["fork.setup"])
        if args.setup and not has_setup:
            raise CkptError("there is no setup command", "set 'fork.setup'; a committed one needs 'git ckpt trust'")
        target = revisions.resolve(ws, args.checkpoint)
        if args.directory is None:
            directory = fork.default_directory(ws.repo, target.label)
        else:
            directory = os.path.realpath(os.path.join(current_directory(), args.directory))
        linked.check_free(ws.repo, directory)
        ref = branches.new(ws.repo, args.branch, branches.slug(os.path.basename(directory)))
        start = base = target.state.head.commit
        if args.onto is not None:
            from git_ckpt.forks import onto

            start = onto.commit_named(ws.repo, args.onto)
            base = base if args.base is None else onto.commit_named(ws.repo, args.base)

        if args.conversation:
            from git_ckpt.agents import rewind
            from git_ckpt.cli import conversation

            if target.fetched:
                raise CkptError(f"checkpoint {target.label} was fetched, and conversations never travel")
            point = rewind.locate(ws, target)

        more: Document = {}
        with fork.made(ws, target, directory, Head(start, ref)) as made:
            gaps = list(made.gaps)
            if args.onto is not None and start:
                gaps += onto.replay(made.ws, base, start, args.onto)
                more["commits_left_behind"] = onto.commits_left_behind(ws.repo, base, start)
            holds = summary(made.ws, made.ws.store.state(made.ws.journal.checkpoints.newest()))
            status, left = _set_up(ws, console, made.ws, target, gaps, args.setup)
            if args.conversation:
                rewound = rewind.fork(ws, point, directory)
                more["conversation"] = rewound._asdict()

    branch, rebuilt = ref.removeprefix(branches.HEADS), [gap for gap in gaps if gap not in left]
    if args.json:
        places = {"path": directory, "branch": branch, "head": start, "checkpoint": target.label}
        outcome = {"gaps": documents.of_gaps(left), "rebuilt": documents.of_gaps(rebuilt), "setup": status}
        console.json({**places, "verdict": "partial" if left else "exact", **outcome, **more})
    console.say(f"Forked {escape(target.label)} into {escape(directory)}, on branch {escape(branch)}: {holds}")
    console.say(*gap_lines(console, "Made afresh:", [gap._replace(reason="by fork.setup") for gap in rebuilt]))
    show_gaps(console, "Missing:", left)
    if args.conversation:
        console.say(*conversation.lines(point, rewound))
    if behind := more.get("commits_left_behind") if args.base is None else 0:
        console.warn(
            f"only uncommitted work was replayed: '{args.onto}' lacks {count(behind, 'commit')} that it was built on",
            "--base COMMIT replays everything since that commit",
        )
    if status is None and forking.needs_setup(left) and args.setup is None:
        console.hint(
            "--setup runs fork.setup on a fetched checkpoint" if has_setup else "'fork.setup' can make such paths"
        )
    return PARTIAL if left else DONE


def _set_up(
    ws: Workspace, console: Console, made: Workspace, target: Target, gaps: list[Gap], choice: bool | None
) -> tuple[int | None, list[Gap]]:
    """The command is trusted, but on a fetched checkpoint it would run another's scripts. That takes asking for."""
    if choice is None:
        choice = bool(ws.config["fork.setup"]) and forking.needs_setup(gaps) and not target.fetched
    return forking.set_up(ws, console, made, gaps) if choice else (None, gaps)
