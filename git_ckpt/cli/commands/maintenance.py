"""`gc`, `fsck`, `purge` and `doctor`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from git_ckpt import api
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, FAILED, PARTIAL, Console, escape
from git_ckpt.cli.parser import Parser
from git_ckpt.cli.words import count, fold
from git_ckpt.errors import UsageError
from git_ckpt.sizes import format_size

_WHERE_IT_REMAINS = {
    "in_workspace": "in the workspace, where the next checkpoint takes it again unless 'scope.skip' names it",
    "in_index": "in git's index, which every checkpoint holds; 'git rm --cached' takes it out",
    "in_history": "in your own commits; once you rewrite those, drop the checkpoints that were taken on them",
    "copies": "the same content under another name; purge that too",
}
_FINDING_STYLES = {"ok": "green", "note": "yellow", "problem": "red"}


def configure(parser: Parser, command: str) -> None:
    if command == "gc":
        parser.add_argument("-n", "--dry-run", action="store_true", help="say what would go, and change nothing")
    elif command == "fsck":
        choice = parser.exclusive_group()
        choice.add_argument("-n", "--dry-run", action="store_true", help="name what is damaged, and repair nothing")
        choice.add_argument(
            "--drop", action="store_true", help="give up checkpoints that cannot be repaired, saved ones too"
        )
    elif command == "purge":
        parser.usage = "%(prog)s [<options>] [--] PATH...\n       %(prog)s --all [--force]"
        parser.add_argument("paths", nargs="*", metavar="PATH", help="what to take out of all checkpoints, for good")
        parser.add_argument("--all", action="store_true", help="remove all checkpoints, the journal and our settings")
        parser.add_argument("-f", "--force", action="store_true", help="confirm --all, or paths that match everything")
        parser.add_argument("-n", "--dry-run", action="store_true", help="say what would go, and change nothing")


def run(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        return {"gc": _gc, "fsck": _fsck, "purge": _purge, "doctor": _doctor}[args.command](workspace, args, console)


def _gc(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    done = workspace.gc(dry_run=args.dry_run)
    if args.json:
        console.json(done)
    dropped = f"{count(done.dropped, 'automatic checkpoint')} and {count(done.forgotten, 'entry')}"
    freed = f", {format_size(done.size_before - done.size)} less" if done.size < done.size_before else ""
    thinned = f"{'Would thin' if args.dry_run else 'Thinned'} {count(done.thinned, 'old version')} of files that churn"
    console.say(
        f"{'Would drop' if args.dry_run else 'Dropped'} {dropped}, keeping {count(done.kept, 'checkpoint')}",
        *(f"  those of the removed worktree {escape(worktree)}" for worktree in done.worktrees),
        *([thinned] if done.thinned else []),
        f"The vault {'would hold' if args.dry_run else 'holds'} {format_size(done.size)}{freed}",
        f"Checkpoints {'would take' if args.dry_run else 'take'} {format_size(done.git_size)} of git's objects",
    )
    return DONE


def _fsck(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    result = workspace.fsck(dry_run=args.dry_run, drop=args.drop)
    notes = [escape(note[0].upper() + note[1:]) for note in result.notes]
    damaged = list(_damage_lines("Damaged", result.damaged))
    if args.json:
        console.json(result)
    elif console.is_quiet:  # in a dry run, the notes are what needs repair
        console.write("".join(f"{line}\n" for line in (notes + damaged if args.dry_run else damaged)))
    else:
        lines = [*notes, *_damage_lines("Repaired", result.repaired), *_damage_lines("Dropped", result.dropped)]
        outcome = "no damage left" if lines else "no damage"
        if result.damaged:
            outcome = f"{len(result.damaged):,} damaged"
        checked = f"Checked {count(result.checkpoints, 'checkpoint')} and {count(result.blobs, 'blob')}"
        console.say(*lines, *damaged, f"{checked}: {outcome}")
    if args.dry_run and not result.ok:
        console.hint("'git ckpt fsck' repairs what it can")
    elif result.damaged:
        console.hint(
            "'git ckpt restore CKPT -- PATH...' still brings back the other paths",
            "'git ckpt fsck --drop' gives these checkpoints up",
        )
    return DONE if result.ok else FAILED


def _damage_lines(label: str, group: Sequence[api.Damage]) -> Iterator[str]:
    """Checkpoints with the same damage share a line."""
    by_reason: dict[str, list[str]] = {}
    for damage in group:
        lost = fold(f"{path}/" if path in damage.directories else path for path in damage.paths)
        reasons = [f"no content for {', '.join(lost)}", *damage.reasons] if lost else damage.reasons
        by_reason.setdefault("; ".join(reasons), []).append(escape(damage.checkpoint))
    for reason, checkpoints in by_reason.items():
        yield f"{label} {', '.join(dict.fromkeys(checkpoints))}: {reason}"


def _purge(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    if args.all == bool(args.paths):
        raise UsageError("name some paths, or give --all", "'git ckpt purge -h' explains both")
    if args.all:
        return _purge_all(workspace, args, console)
    done = workspace.purge(args.paths, force=args.force, dry_run=args.dry_run)
    if done.paths:
        moves = f", which moves {count(len(done.refs), 'ref')}" if done.refs else ""
        verb = "Would purge" if args.dry_run else "Purged"
        console.say(f"{verb} {', '.join(fold(done.paths))} from {count(done.checkpoints, 'checkpoint')}{moves}")
    else:
        console.say("No checkpoint holds such a path.")
    remains = [
        f"  {', '.join(fold(paths))}: {_WHERE_IT_REMAINS[key]}\n" for key, paths in vars(done.remains).items() if paths
    ]
    if args.json:
        console.json(done)
    elif remains:
        console.write("".join(["Still there:\n", *remains]))
    if done.paths:
        console.say(
            *_prune_lines(done.prune),
            "Not searched: command lines, conversations, nested repositories' history, and what was pushed or fetched.",
        )
    return PARTIAL if done.is_partial else DONE


def _purge_all(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    removed = workspace.purge_all(force=args.force, dry_run=args.dry_run)
    if args.json:
        console.json(removed)
    console.say(
        *(f"Removed the hooks from {escape(path)}" for path in removed.unhooked),
        f"{'Would remove' if args.dry_run else 'Removed'} {removed.summary}",
        *_prune_lines(removed.prune),
        "Not touched: your files, hooks in your own shell and agent settings, and whatever was pushed.",
    )
    return DONE


def _prune_lines(command: str | None) -> list[str]:
    return [f"Objects that git no longer needs stay on disk until: {escape(command)}"] if command else []


def _doctor(workspace: api.Workspace, args: Namespace, console: Console) -> int:
    def show(finding: api.Finding) -> None:
        if finding.status == "problem" or not console.is_quiet:
            status = console.paint(f"{finding.status:<8}", _FINDING_STYLES[finding.status])
            fix = f"{'':<18}fix: {escape(finding.fix)}\n" if finding.fix else ""
            console.write(f"{status}{finding.check:<10}{escape(finding.detail)}\n{fix}")

    diagnosis = workspace.doctor(on_finding=None if args.json else show)
    if args.json:
        console.json(diagnosis)
    problems = sum(finding.status == "problem" for finding in diagnosis.findings)
    console.say("", f"{count(problems, 'problem')} found." if problems else "No problem found.")
    return DONE if diagnosis.healthy else FAILED
