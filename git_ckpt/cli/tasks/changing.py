"""The actions that change a task and run nothing."""

import os
from argparse import Namespace

from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.here import current_directory
from git_ckpt.cli.tasks import handoff
from git_ckpt.cli.tasks.reading import report
from git_ckpt.errors import UsageError
from git_ckpt.gate import require_person
from git_ckpt.journal.redact import redact
from git_ckpt.tasks import acceptance, storage, updates
from git_ckpt.workspace import Workspace


def save(ws: Workspace, args: Namespace, console: Console) -> int:
    if not all((*args.artifact, *args.no_artifact)):
        raise UsageError("an artifact is a path or a URL, and cannot be empty")
    added, removed = (
        [updates.artifact_name(ws.repo, each, current_directory()) for each in given]
        for given in (args.artifact, args.no_artifact)
    )
    edit = updates.Edit(args.goal, args.next, args.check, args.decision, added, removed)
    base = storage.lookup(ws.repo, ws.store, args.name)
    revision = updates.save(ws, args.name, edit, reopen=args.reopen)
    for name in added:
        if "://" not in name and not os.path.lexists(os.path.join(ws.repo.root, name)):
            console.warn(f"the artifact '{name}' does not exist yet")
    texts = filter(None, (args.goal, args.next, args.check, *args.decision))
    if any(redact(each, ws.config["journal.redact"]) != each for each in texts):
        console.warn("the task may hold a secret: its text is stored as written, and 'git ckpt push' sends it")
    origin = f", building on {escape(base.label)}" if base and base.remote else ""
    report(ws, console, revision, f"Saved task {escape(revision.name)}{origin}")
    if not revision.task.next:
        console.hint("--next tells whoever resumes it what to do first")
    return DONE


def accept(ws: Workspace, args: Namespace, console: Console) -> int:
    require_person(ws.journal, "task accept")
    revision = storage.find(ws.repo, ws.store, args.name)
    texts = acceptance.texts(revision.task)
    acceptance.accept(ws.store, revision.name, texts)
    if args.json:
        console.json(handoff.of_revision(revision))
    console.say(f"Accepted task {escape(revision.label)}:", *(f"  {field}: {escape(text)}" for field, text in texts))
    return DONE


def close(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.close(ws.repo, ws.store, args.name, args.outcome)
    return report(ws, console, revision, f"Closed task {escape(revision.name)}")


def supersede(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.supersede(ws.repo, ws.store, args.name, args.new, args.outcome)
    return report(ws, console, revision, f"Task {escape(revision.name)} is {handoff.status(revision.task)}")


def merge(ws: Workspace, args: Namespace, console: Console) -> int:
    revision = updates.merge(ws.repo, ws.store, args.name, args.prefer)
    line = f"Merged the fetched version into task {escape(revision.name)}"
    return report(ws, console, revision, line)


def drop(ws: Workspace, args: Namespace, console: Console) -> int:
    commit = updates.drop(ws.repo, ws.store, args.name)
    if args.json:
        console.json({"dropped": args.name, "commit": commit})
    console.say(f"Dropped task {escape(args.name)} (was {commit[:7]})")
    return DONE
