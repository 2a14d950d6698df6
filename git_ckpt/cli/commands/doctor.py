"""`doctor`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.words import count
from git_ckpt.doctor import NOTE, OK, PROBLEM, Finding, agents, machine, probe, repository, shells
from git_ckpt.git.repository import NoWorkspaceError

_STYLES = {OK: "green", NOTE: "yellow", PROBLEM: "red"}


def configure(parser: ArgumentParser, command: str) -> None:
    pass


def run(args: Namespace, console: Console) -> int:
    findings = []
    for finding in _findings(console):
        findings.append(finding)
        if not args.json and (finding.status == PROBLEM or not args.quiet):
            status = console.paint(f"{finding.status:<8}", _STYLES[finding.status])
            fix = f"{'':<18}fix: {escape(finding.fix)}\n" if finding.fix else ""
            console.write(f"{status}{finding.check:<10}{escape(finding.detail)}\n{fix}")
    problems = sum(finding.status == PROBLEM for finding in findings)
    if args.json:
        console.json({"healthy": not problems, "findings": [finding._asdict() for finding in findings]})
    console.say("", f"{count(problems, 'problem')} found." if problems else "No problem found.")
    return FAILED if problems else DONE


def _findings(console: Console) -> Iterator[Finding]:
    yield machine.git()
    try:
        repo = context.repository(console)
    except NoWorkspaceError:
        repo = None
    yield machine.manual()
    with probe.scratch() as scratch:
        yield machine.client(scratch)
        yield from shells.check(scratch)
        yield from agents.check(scratch, repo)
    yield from repository.check(repo) if repo else ()
