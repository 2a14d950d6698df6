"""The product and its peers behind one interface. Each works in a tree of its own."""

import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import trees
from sandbox import Result, Sandbox, check


@dataclass(frozen=True)
class Saved:
    """How a tool's `restore` names what it saved, and what saving cost."""

    name: str
    cost: Result


class Tool(ABC):
    label: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.root = box.cwd
        self.store = box.cwd.parent / "store"  # For what a tool keeps outside its tree.

    @cached_property
    def ten(self) -> list[Path]:
        return trees.ten_sources(self.root)

    def first_save(self) -> Saved:
        return self.save()

    @abstractmethod
    def save(self) -> Saved: ...

    @abstractmethod
    def restore(self, saved: Saved) -> Result: ...


class Committer(Tool):
    """A tool whose saves are git commits, so that git can check them."""

    git_dir: ClassVar[str] = ".git"

    def commit(self, saved: Saved) -> str:
        return saved.name

    def check_saved(self, saved: Saved) -> None:
        git = ("git", "--git-dir", self.git_dir)
        for path in self.ten:
            name = path.relative_to(self.root)
            stored = self.box.run(*git, "rev-parse", f"{self.commit(saved)}:{name}").stdout
            live = self.box.run(*git, "hash-object", "--no-filters", name).stdout
            check(stored == live, f"{self.label} did not save {name} as it is")


class Ckpt(Committer):
    label = "git ckpt"
    programs = ("git-ckpt",)

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box.setting(GIT_CKPT_DAEMON="0"))
        self.commits: dict[str, str] = {}

    def save(self) -> Saved:
        result = self.box.run("git", "ckpt", "save", "--json")
        report = json.loads(result.stdout)
        self.commits[str(report["id"])] = report["commit"]
        return Saved(str(report["id"]), result)

    def restore(self, saved: Saved) -> Result:
        return self.box.run("git", "ckpt", "restore", saved.name)

    def commit(self, saved: Saved) -> str:
        return self.commits[saved.name]


class Git(Committer):
    """Git's own snapshot, on a private index."""

    label = "git"
    programs = ("git",)
    add_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, box: Sandbox) -> None:
        index = box.cwd / ".git/snapshot-index"
        shutil.copy2(box.cwd / ".git/index", index)
        super().__init__(box.setting(GIT_INDEX_FILE=str(index)))

    def save(self) -> Saved:
        add = self.box.run("git", "add", "--all", *self.add_options)
        tree = self.box.run("git", "write-tree")
        commit = self.box.run("git", "commit-tree", "-p", "HEAD", "-m", "Snapshot", tree.stdout.strip())
        ref = self.box.run("git", "update-ref", "refs/snapshot", commit.stdout.strip())
        seconds = sum(step.seconds for step in (add, tree, commit, ref))
        return Saved(commit.stdout.strip(), Result("", seconds))

    def restore(self, saved: Saved) -> Result:
        safety = self.save()
        read = self.box.run("git", "read-tree", "--reset", "-u", saved.name)
        return Result("", safety.cost.seconds + read.seconds)


class GitForced(Git):
    """Git made to take ignored files, and to bring them back with no safety snapshot."""

    label = "git add -f, checkout"
    add_options = ("--force",)

    def restore(self, saved: Saved) -> Result:
        return self.box.run("git", "checkout", saved.name, "--", ".")


class Jj(Committer):
    """jj as `jj git init` sets it up in a clone, beside git."""

    label = "jj"
    programs = ("jj",)

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box.setting(JJ_USER="Benchmark", JJ_EMAIL="benchmark@example.com"))

    def first_save(self) -> Saved:
        return self._saved(self.box.run("jj", "git", "init", "--colocate"))

    def save(self) -> Saved:
        return self._saved(self.box.run("jj", "util", "snapshot"))

    def restore(self, saved: Saved) -> Result:
        return self.box.run("jj", "restore", "--from", saved.name)

    def _saved(self, cost: Result) -> Saved:
        log = self.box.run("jj", "log", "--ignore-working-copy", "--no-graph", "-r", "@", "-T", "commit_id")
        return Saved(log.stdout.strip(), cost)


class JjAlone(Jj):
    """jj at its fastest, with no git index to keep in step."""

    label = "jj, not colocated"
    git_dir = ".jj/repo/store/git"

    def first_save(self) -> Saved:
        saved = super().first_save()
        self.box.run("jj", "git", "colocation", "disable")
        return saved


class Restic(Tool):
    label = "restic"
    programs = ("restic",)

    def __init__(self, box: Sandbox, directory: str = "node_modules") -> None:
        super().__init__(box)
        self.directory = directory
        self.box = box.setting(RESTIC_REPOSITORY=str(self.store), RESTIC_PASSWORD="benchmark")
        self.box.run("restic", "init")

    def save(self) -> Saved:
        return Saved("latest", self.box.run("restic", "backup", "--quiet", self.directory))

    def restore(self, saved: Saved) -> Result:
        return self.box.run("restic", "restore", "--quiet", saved.name, "--target", ".")


class Copy(Tool):
    label = "cp -a"
    programs = ("cp",)

    def save(self) -> Saved:
        return Saved(str(self.store), self.box.run("cp", "-a", "node_modules", self.store))

    def restore(self, saved: Saved) -> Result:
        return self.box.run("cp", "-a", saved.name, "node_modules")
