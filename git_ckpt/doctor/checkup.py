"""All the checks, in the order that they are shown."""

from collections.abc import Callable, Iterator

from git_ckpt.doctor import agents, editors, machine, probe, repository, shells
from git_ckpt.doctor.findings import Finding
from git_ckpt.git.repository import Repository


def run(find_repository: Callable[[], Repository | None]) -> Iterator[Finding]:
    """git is checked before the repository is looked for, because one that is too old fails at that."""
    yield machine.git()
    repo = find_repository()
    yield machine.manual()
    with probe.scratch() as scratch:
        yield machine.client(scratch)
        yield from shells.check(scratch)
        yield from agents.check(scratch, repo)
        yield from editors.check(scratch)
    if repo:
        yield from repository.check(repo)
