"""The actions, and what each would do. One that changes files is a command line, to be run once the screen is gone."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.agents import rewind
from git_ckpt.capture import recording
from git_ckpt.cli import context, conversation, report
from git_ckpt.cli.console import Console, escape
from git_ckpt.cli.gaps import gap_lines
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.holdings import not_stored_lines, summary
from git_ckpt.errors import CkptError
from git_ckpt.forks import fork, linked, portable
from git_ckpt.git import branches
from git_ckpt.journal.entries import Entry
from git_ckpt.resources.restoring import States
from git_ckpt.restore import goals, protocol, revisions, undo
from git_ckpt.restore.protocol import Aim
from git_ckpt.restore.revisions import Target
from git_ckpt.scope import included
from git_ckpt.workspace import Workspace

FILES, BOTH, CONVERSATION = "files", "files and conversation", "conversation"


class Request(NamedTuple):
    verb: str  # restore, revert, fork or save
    entry: Entry
    is_before: bool = False
    part: str = FILES
    keep_outside: bool = False
    move_head: bool = False
    put_states_back: bool = False
    path: bytes | None = None  # only this file
    name: str = ""  # the name to save under, or the fork's directory


class Plan(NamedTuple):
    lines: Sequence[str]  # escaped, and painted by the console
    words: Sequence[str]  # what follows `git ckpt`; none for a save, which `save_as` carries out
    essence: object = None  # if this is the same later, so is the plan


def make(ws: Workspace, request: Request, console: Console) -> Plan:
    if request.verb == "revert":
        return _dry_run(ws, console, partial(undo.revert, ws, entry=request.entry), ["revert", str(request.entry.id)])
    target = revisions.of_entry(ws, request.entry, before=request.is_before)
    return {"restore": _restore, "fork": _fork, "save": _save}[request.verb](ws, request, console, target)


def _dry_run(ws: Workspace, console: Console, aim: Aim, words: Sequence[str]) -> Plan:
    planned = protocol.restore(ws, aim, dry_run=True, companion=States(ws, put_back="--state" in words))
    essence = (
        [each[:2] for each in (*planned.changes, *planned.gaps)],
        planned.effects,
        planned.states,
        planned.head_now,
    )
    return Plan(list(report.lines(console, planned)), words, essence)


def _conversation(ws: Workspace, target: Target) -> list[str]:
    point = rewind.locate(ws, target)
    return list(conversation.lines(point, rewind.fork(ws, point, dry_run=True)))


def _spec(path: bytes) -> str:
    name = os.fsdecode(path)
    if paths.is_beyond(path):
        return f":(literal){name}"
    return f":/{name}" if re.fullmatch(r"[\w.][\w./-]*", name) else f":(top,literal){name}"


def _restore(ws: Workspace, request: Request, console: Console, target: Target) -> Plan:
    talk = [] if request.part == FILES else ["", *_conversation(ws, target)]
    if request.part == CONVERSATION:
        return Plan(["The files would be left as they are.", *talk], ["restore", target.label, "--only-conversation"])
    specs = [_spec(request.path)] if request.path else []
    options = {
        "--conversation": talk,
        "--keep-outside": request.keep_outside,
        "--head": request.move_head,
        "--state": request.put_states_back,
        "--": specs,
    }
    aim = partial(
        goals.of_target,
        ws,
        target=target,
        pathspec=context.pathspec(ws, specs),
        move_head=request.move_head,
        keep_outside=request.keep_outside,
    )
    plan = _dry_run(ws, console, aim, ["restore", target.label, *filter(options.get, options), *specs])
    return plan._replace(lines=[*plan.lines, *talk])


def _fork(ws: Workspace, request: Request, console: Console, target: Target) -> Plan:
    here = current_directory()
    directory = os.path.join(here, os.path.expanduser(request.name) or fork.default_directory(ws.repo, target.label))
    linked.check_free(ws.repo, directory := os.path.realpath(directory))
    branch = branches.new(ws.repo, None, branches.slug(os.path.basename(directory))).removeprefix(branches.HEADS)
    with ws.store.transaction(preview=True):
        state = included.without(ws.store.manifests, target.state)
        holds, left_out = summary(ws, state), portable.strip(ws.store.manifests, state.manifest)[1]
        unstored = not_stored_lines(ws, state)
    place = os.path.relpath(directory, here)
    lines = [
        f"{console.paint('Would fork', 'bold')} {target.label} into a new worktree, and leave this one as it is.",
        "",
        f"  where    {escape(place)}",
        f"  branch   {escape(branch)}, new, from {escape(state.head.describe())}",
        f"  holds    {holds}",
        *unstored,
        *gap_lines(console, "Missing:", left_out),
    ]
    if (left_out or unstored) and ws.config["fork.setup"]:
        lines.append(f"Then fork.setup would run there: {escape(ws.config['fork.setup'])}")
    words = ["fork", target.label, f"./{place}" if place.startswith("-") else place]
    if request.part == FILES:
        return Plan(lines, words, (directory, branch))
    return Plan([*lines, "", *_conversation(ws, target)], [*words, "--conversation"], (directory, branch))


def _save(ws: Workspace, request: Request, console: Console, target: Target) -> Plan:
    recording.check_name(request.name)
    if ws.store.objects.commit(ws.journal.saved_prefix + request.name):
        raise CkptError(f"a checkpoint named '{request.name}' already exists", "choose another name")
    lines = [
        f"{console.paint('Would save', 'bold')} {target.label} as {escape(request.name)}, which never expires.",
        "",
        f"  ref      {escape(ws.journal.saved_prefix + request.name)}",
        f"  holds    {summary(ws, target.state)}",
        *not_stored_lines(ws, target.state),
    ]
    return Plan(lines, [])


def save_as(ws: Workspace, request: Request) -> None:
    """An entry has one commit of its own, so a second name points at the same one."""
    entry = ws.journal.get(request.entry.id) or request.entry
    _save(ws, request, Console(), revisions.of_entry(ws, entry, before=False))  # which refuses what it must
    if (commit := entry.commit) in ws.store.refs.list(ws.journal.saved_prefix).values():
        ws.store.refs.update([(ws.journal.saved_prefix + request.name, str(commit))])
    else:
        recording.label(ws, entry, request.name)
