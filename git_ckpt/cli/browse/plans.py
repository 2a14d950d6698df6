"""The actions, and what each would do. One that changes files is a command line, to be run once the screen is gone."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from git_ckpt import api
from git_ckpt.cli import report
from git_ckpt.cli.console import Console, escape
from git_ckpt.cli.words import not_stored_lines, summary

FILES, BOTH, CONVERSATION = "files", "files and conversation", "conversation"


class Request(NamedTuple):
    verb: str  # restore, revert, fork or save
    entry: api.EntrySummary
    is_before: bool = False
    part: str = FILES
    keep_outside: bool = False
    move_head: bool = False
    put_states_back: bool = False
    path: str | None = None  # only this file
    hunks: Sequence[str] = ()  # only the hunks with these ids
    name: str = ""  # the name to save under, or the fork's directory

    @property
    def checkpoint(self) -> str:
        return f"{self.entry.id}^" if self.is_before else str(self.entry.id)


class Plan(NamedTuple):
    lines: Sequence[str]  # escaped, and painted by the console
    words: Sequence[str]  # what follows `git ckpt`; none for a save, which the browser carries out itself
    essence: object = None  # if this is the same later, so is the plan


def make(workspace: api.Workspace, request: Request, console: Console) -> Plan:
    return {"restore": _restore, "revert": _revert, "fork": _fork, "save": _save}[request.verb](
        workspace, request, console
    )


def _of_report(console: Console, planned: api.Report, words: Sequence[str]) -> Plan:
    essence = (
        [(change.path, change.action) for change in planned.changes],
        [(each.name, each.action) for each in (*planned.refs, *planned.git_files)],
        [(gap.kind, gap.path) for gap in planned.gaps],
        (planned.effects, planned.states, planned.head.now_in_words),
    )
    return Plan([*report.lines(console, planned), *_conversation_lines(planned.conversation)], words, essence)


def _conversation_lines(conversation: api.Conversation | None) -> list[str]:
    return ["", *report.conversation_lines(conversation)] if conversation else []


def _pathspec(path: str) -> str:
    if os.path.isabs(path):
        return f":(literal){path}"
    return f":/{path}" if re.fullmatch(r"[\w.][\w./-]*", path) else f":(top,literal){path}"


def _revert(workspace: api.Workspace, request: Request, console: Console) -> Plan:
    planned = workspace.revert(request.entry.id, hunks=request.hunks or None, dry_run=True)
    return _of_report(console, planned, ["revert", str(request.entry.id), *(f"--hunk={id}" for id in request.hunks)])


def _restore(workspace: api.Workspace, request: Request, console: Console) -> Plan:
    if request.part == CONVERSATION:
        conversation = workspace.restore(request.checkpoint, only_conversation=True, dry_run=True).conversation
        lines = ["The files would be left as they are.", *_conversation_lines(conversation)]
        return Plan(lines, ["restore", request.checkpoint, "--only-conversation"])
    paths = [_pathspec(request.path)] if request.path else []
    options = {
        "conversation": request.part == BOTH,
        "keep_outside": request.keep_outside,
        "head": request.move_head,
        "state": request.put_states_back,
    }
    flags = [f"--{name.replace('_', '-')}" for name, is_on in options.items() if is_on]
    words = ["restore", request.checkpoint, *flags, *(["--", *paths] if paths else [])]
    return _of_report(console, workspace.restore(request.checkpoint, paths, dry_run=True, **options), words)


def _fork(workspace: api.Workspace, request: Request, console: Console) -> Plan:
    directory = os.path.expanduser(request.name) or None
    fork = workspace.plan_fork(request.checkpoint, directory, conversation=request.part != FILES)
    place = os.path.relpath(fork.path, workspace.directory)
    lines = [
        f"{console.paint('Would fork', 'bold')} {request.checkpoint} into a new worktree, and leave this one as it is.",
        "",
        f"  where    {escape(place)}",
        f"  branch   {escape(fork.branch)}, new, from {escape(fork.contents.head)}",
        f"  holds    {summary(fork.contents)}",
        *not_stored_lines(fork.contents),
        *report.gap_lines(console, "Missing:", fork.gaps),
    ]
    if fork.setup:
        lines.append(f"Then fork.setup would run there: {escape(fork.setup)}")
    words = ["fork", request.checkpoint, f"./{place}" if place.startswith("-") else place]
    if fork.conversation:
        words.append("--conversation")
    return Plan([*lines, *_conversation_lines(fork.conversation)], words, (fork.path, fork.branch))


def _save(workspace: api.Workspace, request: Request, console: Console) -> Plan:
    saved = workspace.save_entry(request.entry.id, request.name, dry_run=True)
    lines = [
        f"{console.paint('Would save', 'bold')} {request.checkpoint} as {escape(request.name)}, which never expires.",
        "",
        f"  ref      {escape(saved.ref)}",
        f"  holds    {summary(saved.contents)}",
        *not_stored_lines(saved.contents),
    ]
    return Plan(lines, [])
