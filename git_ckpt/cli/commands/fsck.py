"""`fsck`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.words import count, fold
from git_ckpt.errors import CkptError
from git_ckpt.maintenance import fsck
from git_ckpt.maintenance.damage import Damaged
from git_ckpt.paths import as_text
from git_ckpt.store import integrity


def configure(parser: ArgumentParser, command: str) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("-n", "--dry-run", action="store_true", help="name what is damaged, and repair nothing")
    choice.add_argument(
        "--drop", action="store_true", help="give up checkpoints that cannot be repaired, saved ones too"
    )


def run(args: Namespace, console: Console) -> int:
    repo = context.repository(console)
    fault = integrity.journal_fault(repo) if args.dry_run else integrity.set_aside_if_damaged(repo)
    if fault and args.dry_run:
        way_out = (
            f"'git ckpt fsck' sets it aside as {integrity.SET_ASIDE}, and makes another from the refs and the vault"
        )
        raise CkptError(f"the journal is damaged: {fault}", way_out)
    with context.workspace(console, lenient=True) as ws:
        verdict = fsck.check(ws, repair=not args.dry_run, drop=args.drop)
    notes = [f"the journal was damaged ({fault}), and is set aside as {integrity.SET_ASIDE}"] * bool(fault)
    notes += verdict.repairs
    is_clean = not verdict.damaged and not (args.dry_run and notes)
    groups = {"repaired": verdict.repaired, "dropped": verdict.dropped, "damaged": verdict.damaged}

    if args.json:
        counts = {"checkpoints": verdict.checkpoints, "blobs": verdict.blobs}
        lists = {key: list(map(_document, group)) for key, group in groups.items()}
        console.json({"ok": is_clean, **counts, "notes": notes, **lists})
    elif not (console.is_quiet and is_clean):
        lines = [escape(note[0].upper() + note[1:]) for note in notes]
        lines += [line for key, group in groups.items() for line in _lines(key, group)]
        outcome = f"{len(verdict.damaged):,} damaged" if verdict.damaged else "no damage" + " left" * bool(lines)
        checked = f"Checked {count(verdict.checkpoints, 'checkpoint')} and {count(verdict.blobs, 'blob')}"
        console.write("".join(f"{line}\n" for line in [*lines, f"{checked}: {outcome}"]))
    if args.dry_run and not is_clean:
        console.hint("'git ckpt fsck' repairs what it can")
    elif verdict.damaged:
        console.hint(
            "'git ckpt restore CKPT -- PATH...' still brings back the other paths",
            "'git ckpt fsck --drop' gives these checkpoints up",
        )
    return DONE if is_clean else FAILED


def _document(damaged: Damaged) -> dict[str, object]:
    subject, paths = damaged.subject, [as_text(path) for path in sorted(damaged.lost)]
    return {"checkpoint": subject.name, "ref": subject.ref, "paths": paths, "reasons": damaged.faults}


def _lines(label: str, group: Sequence[Damaged]) -> Iterator[str]:
    """Checkpoints with the same damage share a line."""
    names: dict[str, dict[str, None]] = {}
    for each in group:
        lost = fold(path + b"/" * item.is_directory for path, item in each.lost.items())
        reasons = [f"no content for {', '.join(lost)}"] * bool(lost) + each.faults
        names.setdefault("; ".join(reasons), {})[escape(each.subject.name)] = None
    for reason, checkpoints in names.items():
        yield f"{label.capitalize()} {', '.join(checkpoints)}: {reason}"
