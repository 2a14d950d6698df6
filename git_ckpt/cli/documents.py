"""Entries, saves and reports as JSON. Scripts rely on these keys: add to them, never rename."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from git_ckpt import paths
from git_ckpt.journal.entries import Effect, Entry
from git_ckpt.journal.rows import details_of
from git_ckpt.paths import as_text

if TYPE_CHECKING:
    from git_ckpt.git.head import Head
    from git_ckpt.restore.report import Gap, Report
    from git_ckpt.scope.survey import Covered
    from git_ckpt.store.commits import Saved
    from git_ckpt.workspace import Workspace

Document = dict[str, Any]
TIERS = ("git", "vault", "watched", "skipped")


def of_saved(saved: "Saved") -> Document:
    return saved._asdict()


def of_covered(covered: "Covered", reason: str) -> Document:
    return {
        "path": as_text(covered.path),
        "tier": TIERS[covered.tier],
        "reason": reason,
        "files": covered.files,
        "bytes": covered.size,
    }


def of_entry(ws: "Workspace", entry: Entry, *, is_gone: bool = False) -> Document:
    changed = ws.journal.changes.paths_of(entry.id)
    details = {key: value for key, value in details_of(entry).items() if key not in ("passed", "private", "later")}
    effects = ws.journal.effects.of_entry(entry.id).items()
    return {
        **details,
        "id": entry.id,
        "kind": entry.kind,
        "source": entry.source,
        "command": entry.command or None,
        "directory": entry.directory or None,
        "began": entry.began,
        "ended": entry.ended,
        "exit": entry.exit,
        "paths": [as_text(path) for path in changed if not paths.is_git_state(path)],
        "index": paths.INDEX in changed,
        "head": paths.HEAD in changed,
        "effects": [{"kind": each.kind, "reason": each.reason, "settled": settled} for each, settled in effects],
        "parent": entry.parent,
        "turn": entry.turn,
        "background": entry.role == "background",
        "missed": bool(entry.missed),
        "undone": entry.undone,
        "gone": is_gone,
    }


def of_effect(effect: Effect, entry: Entry) -> Document:
    return {"entry": effect.entry, "kind": effect.kind, "command": entry.command, "reason": effect.reason}


def of_gaps(gaps: Sequence["Gap"]) -> list[Document]:
    return [{"kind": gap.kind, "path": gap.path and as_text(gap.path), "reason": gap.reason} for gap in gaps]


def _of_gap(report: "Report", gap: "Gap") -> Document:
    commands = [f"#{id} {report.entries[id].command}" for id in gap.origin.entries if report.entries[id].command]
    reason = gap.reason + f"; changed by {', '.join(commands[-3:])}" * bool(commands)
    return {"kind": gap.kind, "path": gap.path and as_text(gap.path), "reason": reason, "entries": gap.origin.entries}


def _branch(head: "Head") -> str | None:
    return head.branch and os.path.relpath(head.branch, "refs/heads")


def of_report(report: "Report") -> Document:
    return {
        "verdict": "exact" if report.is_exact else "partial",
        "action": report.verb,
        "checkpoint": report.subject,
        "taken_back": [entry.id for entry in report.taken_back],
        "dry_run": report.entry is None,
        "id": report.entry,
        "safety": f"{report.entry}^" if report.entry else None,
        "coverage": report.coverage,
        "mix": report.is_mix,
        "head": {
            "then": report.head_then.commit,
            "now": report.head_now.commit,
            "was": report.head_was.commit,
            "branch_then": _branch(report.head_then),
            "branch_now": _branch(report.head_now),
        },
        "index": report.index_restored,
        "changes": [
            {
                "path": as_text(path),
                "action": action,
                "sources": report.sources(origin),
                "entries": origin.entries,
                "unsure": origin.is_unsure,
            }
            for path, action, origin in report.changes
        ],
        "kept": [as_text(path) for path in report.kept],
        "states": [each._asdict() for each in report.states],
        "gaps": [_of_gap(report, gap) for gap in report.gaps],
        "effects": [of_effect(effect, report.entries[effect.entry]) for effect in report.effects],
    }
