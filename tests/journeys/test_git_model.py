"""Random git and file commands, each followed by `undo`, and often by `redo`, and compared with git's own view.

GIT_CKPT_TEST_GIT_MODEL=STEPS:SEED runs more of it, or other histories. The steps are shared among four kinds of
repository. With `-s`, the counts are printed. A history that fails is printed as commands, and the others go on.
"""

import json
import os
import random
import shutil
from collections import Counter
from typing import NamedTuple

import git_commands as commands
import pytest
from forked import ForkedProject
from git_view import Viewer, describe_difference, differing
from hook_client import Session
from support import stop_daemons

STEPS, SEED = map(int, os.environ.get("GIT_CKPT_TEST_GIT_MODEL", "32:1").split(":"))
CURRENT_GIT = os.environ.get("GIT_CKPT_TEST_GIT")  # read now: each test's environment is cleared
LONGEST_HISTORY = 50
ELSEWHERE = ("ref", "refs/heads/elsewhere")  # the branch of the main worktree, when the history is in a linked one


class Step(NamedTuple):
    before: dict
    after: dict


def is_remote_tracking(key):
    return key[0] == "ref" and key[1].startswith("refs/remotes/")


def names_in(view, kind, prefix=""):
    return sorted(name.removeprefix(prefix) for each, name in view if each == kind and name.startswith(prefix))


class History:
    """One repository. `standing` holds the steps that repeated undos must take back, the last one first."""

    def __init__(self, directory, seed, counts, *, reftable, linked, hooked):
        self.random, self.counts, self.transcript = random.Random(seed), counts, []
        self.number, self.standing, self.pushed = 0, [], []
        self.project = self.main = ForkedProject.create(directory / "main", *["--ref-format=reftable"] * reftable)
        self.main.sh(commands.START, env=self.environment())
        if linked:
            self.main.sh("git switch -q elsewhere; git worktree add -q ../linked main")
            self.project = ForkedProject(directory / "linked")
        self.project.sh(commands.UNTRACKED)
        # However busy this machine is. Without the spare, only our refs keep a prune from taking what undo needs.
        self.main.configure("[hooks]\ndeadline = 60\n[spare]\nenabled = false\n")
        self.project.ckpt("enable")
        self.session = Session(self.project) if hooked else None
        self.viewer = Viewer(self.project)
        self.elsewhere = self.main.git("rev-parse", "elsewhere")
        self.look()

    def environment(self):
        """The dates are fixed, so that a seed always gives the same commits."""
        date = f"{1_700_000_000 + self.number} +0000"
        return {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date, "GIT_EDITOR": "true"}

    def look(self):
        self.now = self.viewer.view()
        assert self.now.pop(ELSEWHERE, None) == self.elsewhere, "a branch that no command named has moved"

    def chance(self, probability):
        return self.random.random() < probability

    # Doing things

    def fill_in(self, template, **more):
        choose = self.random.choice
        branches = names_in(self.now, "ref", "refs/heads/") or ["none"]
        files = [name for name in names_in(self.now, "file") if self.now["file", name][0][0] == "-" and name[0] != "."]
        return template.format(
            number=self.number,
            line=choose("1159"),
            mode=choose(["755", "644", "600"]),
            file=choose([*files, "one", "two"]),
            name=choose(["a", "b", "main", "topic", "topic/inner", "fix"]),
            branch=choose(branches),
            tag=choose(names_in(self.now, "ref", "refs/tags/") or ["none"]),
            stash=self.random.randrange(len(self.now["git", "stash"]) or 1),
            commit=choose(["HEAD", "HEAD~", "HEAD~2", choose(branches), f"{choose(branches)}~"]),
            common=os.path.relpath(self.viewer.common_dir, self.project.root),
            **more,
        )

    def choose_command(self):
        operation = next((what for name, what in commands.IN_PROGRESS.items() if ("operation", name) in self.now), None)
        if operation and self.chance(0.6):
            group = commands.DURING_BISECT if operation == "bisect" else commands.DURING_OTHERS
        else:
            group = self.random.choice(commands.ANY_TIME)
        return self.fill_in(self.random.choice(group), operation=operation)

    def record(self, line):
        """Runs a line between a shell's hooks, or under `run`. Returns its exit status."""
        self.transcript.append(line)
        if not self.session:
            return self.project.ckpt("run", "--", "sh", "-c", line, status=None, env=self.environment()).returncode
        with self.session.running(line):
            return self.project.call("sh", "-c", line, status=None, env=self.environment()).returncode

    def meanwhile(self):
        """What may come between a command and its undo, and must make no difference."""
        if self.chance(0.12):
            self.counts["prunes"] += 1
            self.transcript.append(f"{commands.PRUNE}  # not recorded, or it would be what undo takes back")
            self.project.call("sh", "-c", commands.PRUNE)  # the expiry may fail, as when HEAD has no reflog
        if self.main is not self.project and self.chance(0.15):
            self.transcript.append("git -C ../main commit --allow-empty -m elsewhere  # not recorded")
            self.main.git("commit", "--allow-empty", "-m", "elsewhere", env=self.environment())
            self.elsewhere = self.main.git("rev-parse", "HEAD")

    def ask(self, verb):
        done = self.project.ckpt(verb, "--json", status=None)
        self.transcript.append(f"git ckpt {verb}  # exit {done.returncode}")
        self.counts[verb] += 1
        assert done.returncode in (0, 3), f"{verb} refused: {done.stdout}{done.stderr}"
        report = json.loads(done.stdout)
        assert report["verdict"] == ("partial" if done.returncode else "exact")
        self.look()
        lost = self.viewer.lost_objects(self.now)
        assert not lost, f"git lacks objects after {verb}: {lost}"
        return report

    # What must come of them

    def expect(self, report, wanted):
        said = f"{report['action']} said {report['verdict']}, gaps {report['gaps']}, effects {report['effects']}"
        assert self.now == wanted, f"{said}, but\n{describe_difference(self.now, wanted)}"
        assert report["verdict"] == "exact", f"{said}, but all is as it was"

    def would_unpush(self, step):
        """Whether taking a step back moves a branch behind a commit that was pushed."""
        for key in differing(*step):
            old, new = step.before.get(key), step.after.get(key)
            if self.pushed and key[1].startswith("refs/heads/") and old and new:
                leaving = self.project.git("rev-list", new, f"^{old}").split()
                if set(leaving).intersection(self.pushed):
                    return True
        return False

    def undo_and_redo(self, depth, redo):
        undone = []
        while self.standing and len(undone) < depth:
            step = self.standing.pop()
            report = self.ask("undo")
            if self.now != step.before and report["gaps"] and self.would_unpush(step):
                self.counts["kept for a push"] += 1
                self.standing.clear()
                return
            self.expect(report, step.before)
            undone.append(step)
        if redo:
            self.meanwhile()
            for step in reversed(undone):
                self.expect(self.ask("redo"), step.after)
                self.standing.append(step)

    def after_push(self, line, status):
        self.standing.clear()
        if status == 0:
            self.pushed += self.project.git("rev-list", line.split()[-1], "--").split()
            before, report = self.now, self.ask("undo")
            assert self.now == before, f"undo went past a push\n{describe_difference(self.now, before)}"
            assert [effect["kind"] for effect in report["effects"]] == ["push"]
            assert report["verdict"] == "partial"

    def after_fetch(self, fetched):
        """Undo passes over it, so what it brought is part of each state that undo can reach."""
        if any(is_remote_tracking(key) for step in self.standing for key in differing(*step)):
            self.standing.clear()
        for view in (view for step in self.standing for view in step):
            for key in fetched:
                view.pop(key, None)
            view.update({key: self.now[key] for key in fetched if key in self.now})

    def step(self):
        self.number += 1
        line, before = self.choose_command(), self.now
        if line.startswith(("git fetch", "git pull")) and self.chance(0.7):
            self.transcript.append("# the remote's main gains a commit")
            theirs = commands.COLLEAGUE.format(number=self.number, file=self.random.choice(["one", "theirs"]))
            self.project.sh(theirs, env=self.environment())
        status = self.record(line)
        self.look()
        self.counts["steps"] += 1
        changed = differing(before, self.now)
        self.counts.update({f"changed {name if kind == 'git' else kind}" for kind, name in changed})
        if line.startswith("git push"):
            self.after_push(line, status)
            return
        if line.startswith(("git fetch", "git pull")) and all(map(is_remote_tracking, changed)):
            self.after_fetch(changed)
        elif changed:
            self.standing.append(Step(dict(before), dict(self.now)))
        self.meanwhile()
        self.undo_and_redo(depth=3 if self.chance(0.05) else 1, redo=not changed or self.chance(0.7))

    def finish(self):
        self.project.ckpt("daemon", "stop")  # git's fsck takes a ref that moves while it runs for a broken one
        self.project.git("fsck", "--no-dangling", "--no-progress")
        self.project.ckpt("fsck")


@pytest.mark.parametrize("linked", [False, True], ids=["main", "linked"])
@pytest.mark.parametrize("reftable", [False, True], ids=["files", "reftable"])
def test_undo_takes_back_any_git_command(tmp_path, home, monkeypatch, reftable, linked):
    if reftable:
        (home / "bin").mkdir()
        (home / "bin/git").symlink_to(CURRENT_GIT or pytest.skip("needs a current git in GIT_CKPT_TEST_GIT"))
        monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    with open(home / ".gitconfig", "a") as config:
        config.write("[gc]\nauto = 0\n[maintenance]\nauto = false\n")  # they would run on after their command

    counts, failures = Counter(), []
    for number, first in enumerate(range(0, STEPS // 4, LONGEST_HISTORY)):
        directory, hooked = tmp_path / f"history-{number}", (number + reftable + linked) % 3 != 2
        seed = f"{SEED} {reftable} {linked} {number}"
        history = History(directory, seed, counts, reftable=reftable, linked=linked, hooked=hooked)
        try:
            for _ in range(min(LONGEST_HISTORY, STEPS // 4 - first)):
                history.step()
            history.finish()
        except AssertionError as error:
            how = "between hooks" if hooked else "under run"
            failures.append("\n    ".join([f"{directory}, {how}:", *history.transcript]) + f"\n{error}")
            print(failures[-1], flush=True)  # a long run shows it at once
        else:
            stop_daemons(directory)
            shutil.rmtree(directory)
        stop_daemons(directory)
    print(dict(counts))
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert counts["undo"] and counts["redo"] and counts["changed ref"]
