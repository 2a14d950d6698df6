"""Random work, saves, restores, undos and gcs, checked against the model in model.py.

GIT_CKPT_TEST_MODEL=EXAMPLES:STEPS:SEED runs more of it. With `-s`, the counts are printed.
"""

import json
import os
import re
import shutil
import sys
from collections import Counter
from functools import cache
from shlex import quote

import model
from forked import ForkedProject, around, changes_of
from hook_client import Session
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import ODD_BYTE, snapshot, stop_daemons

from git_ckpt.capture.contents import Contents
from git_ckpt.scan.table import StatTable

EXAMPLES, STEPS, SEED = map(int, os.environ.get("GIT_CKPT_TEST_MODEL", "3:10:1").split(":"))

# Few names, so that operations meet. Any of them may be a file, a link or a directory.
ODD = ["with space", "new\nline", "漢é", os.fsdecode(ODD_BYTE * 2), "-rf", ":(top)*", 'q"\\', "A", ".GIT", "git~1"]
NAMES = st.sampled_from(["a", "b", "c"] * 8 + ODD)
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
DIRECTORIES = st.sampled_from(["", "", "a/", "b/", "a/b/"])
CONTENTS = st.sampled_from(["one\n", "two\n", "six\n", "", "a\r\nb\r\n", "\udc80 binary", "large " * 20])
RULES = st.lists(st.sampled_from(["a", "b/", "/c", "!a", "!b/", "a/*", "*e*", "**/b/c"]), max_size=3).map("\n".join)
ATTRIBUTES = st.sampled_from(["", "* text=auto", "a filter=unknown", "b text eol=crlf", "* -text"])
MODES = st.sampled_from(["644", "755", "600", "444", "750"])
PICK = st.integers(0, 999)
SECRET = "never in git's objects"


def word(path):
    return quote(f"./{path}")


def make_parents(path):
    """Whatever is in the way goes, so that nothing is written through a link."""
    steps = (word(each) for each in reversed([*model.parents(path)]))
    return "".join(f"if [ -L {each} ] || [ ! -d {each} ]; then rm -f {each}; mkdir {each}; fi; " for each in steps)


def clear(path):
    return f"{make_parents(path)}rm -rf {word(path)}; "


def write(path, content):
    return f"{clear(path)}printf %s {quote(content)} > {word(path)}"


def on_existing(script):
    """An operation on some path that exists when it runs."""
    return PICK.map(lambda pick: lambda paths: script(paths[pick % len(paths)]) if paths else ":")


def constant(strategy):
    return strategy.map(lambda script: lambda _: script)


def rename(source, target):
    aside = "../moving"
    if source.endswith(".env"):
        return ":"
    return f"mv {word(source)} {aside}; {clear(target)}mv {aside} {word(target)}"


def rewrite(path):
    """The same inode, size and mtime: only the ctime tells."""
    file = word(path)
    shift = f"tr a-z b-za < {file} > ../shifted; cat ../shifted > {file}"
    return f"if [ -f {file} -a ! -L {file} ]; then touch -r {file} ../time; {shift}; touch -r ../time {file}; fi"


def chmod(path, mode):
    file = word(path)
    return f"[ -L {file} ] || {{ chmod {mode} {file}; [ -f {file} ] || chmod u+rwx {file}; }}"


def link(path, target):
    return f"{clear(path)}ln -s -- {target} {word(path)}"


TARGETS = st.sampled_from(["a", "nowhere", "..", '"$HOME/../outside"', '"$HOME/../outside/a"'])
GIT_ON_PATH = st.sampled_from(
    [
        "add",
        "add -N",
        "rm -qr --cached",
        "checkout -q",
        "update-index --assume-unchanged",
        "update-index --skip-worktree",
        "update-index --chmod=+x",
    ]
)
GIT = st.sampled_from(
    [
        "add -A --ignore-errors",
        "add -A --ignore-errors; git commit -qm work",
        "commit -qam work",
        "commit -q --amend -m amended",
        "reset -q",
        "reset -q --hard",
        "reset -q --soft HEAD~",
        "reset -q --hard HEAD~",
        "checkout -q --detach",
        "checkout -q -B side",
        "checkout -q main",
        "stash -q",
        "stash pop -q",
        "clean -qfdx",
    ]
)
OPERATIONS = st.one_of(
    constant(st.builds(write, PATHS, CONTENTS)),
    CONTENTS.flatmap(lambda content: on_existing(lambda path: write(path, content))),
    on_existing(rewrite),
    on_existing(clear),
    on_existing(lambda path: write(f"{path}/a", "below\n")),
    PATHS.flatmap(lambda target: on_existing(lambda path: rename(path, target))),
    MODES.flatmap(lambda mode: on_existing(lambda path: chmod(path, mode))),
    TARGETS.flatmap(lambda target: on_existing(lambda path: link(path, target))),
    constant(PATHS.map(lambda path: f"{clear(path)}mkdir {word(path)}")),
    constant(st.builds(lambda directory, rules: write(f"{directory}.gitignore", rules), DIRECTORIES, RULES)),
    constant(ATTRIBUTES.map(lambda rules: write(".gitattributes", rules))),
    constant(DIRECTORIES.map(lambda directory: write(f"{directory}.env", SECRET))),
    GIT_ON_PATH.flatmap(lambda verb: on_existing(lambda path: f"git --literal-pathspecs {verb} -- {word(path)}")),
    constant(GIT.map("git {}".format)),
    constant(GIT.map("git {}".format)),
)


def after_work(**arguments):
    """A rule that begins with some work. Hypothesis leaves rules out at random, and this must not be one."""

    def decorate(method):
        def step(self, work, **drawn):
            for is_recorded, operation in work:
                self.counts["operations"] += 1
                (self.command if is_recorded else self.shell)(operation(sorted(self.now.files)))
            self.counts["steps"] += 1
            method(self, **drawn)

        step.__name__ = method.__name__
        work = st.integers(0, 4).flatmap(lambda count: st.tuples(*[st.tuples(st.booleans(), OPERATIONS)] * count))
        return rule(work=work, **arguments)(step)

    return decorate


class Workspace(RuleBasedStateMachine):
    def __init__(self, scratch, counts):
        super().__init__()
        self.scratch, self.counts = scratch / "example", counts
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
        self.outside = scratch / "outside"
        self.untouched = snapshot(self.outside, times=True)
        self.history = model.History()
        self.project = None

    @initialize(object_format=st.sampled_from(["sha1", "sha256"]), is_born=st.booleans(), is_hooked=st.booleans())
    def begin(self, object_format, is_born, is_hooked):
        self.project = ForkedProject.create(self.scratch / "project", f"--object-format={object_format}")
        self.project.write(".git/info/exclude", ".env\n")
        for name in ("gitignore", "gitattributes"):  # git itself stages such links, and then warns of them
            self.project.git("config", f"fsck.{name}Symlink", "ignore")
        self.project.git("config", "fsck.gitattributesBlob", "ignore")
        self.project.configure("[scope]\nlarge_file = 100\n[gc]\nauto = false\nmax_count = 2\n[hooks]\ndeadline = 60\n")
        self.shell(f"{write('a/a', 'one')}; {write('a/b/c', 'two')}; {write('b', 'six')}; {write('.gitignore', 'c')}")
        self.shell(write(".env", SECRET))
        if is_born:
            self.shell("git add -A; git commit -qm start")
        self.session = Session(self.project) if is_hooked else None
        if is_hooked:
            self.ckpt("enable")
        self.check_save()

    def log(self, line):
        with open(self.scratch / "transcript.sh", "ab") as transcript:
            transcript.write(os.fsencode(f"{line}\n"))

    def look(self):
        self.now = model.State(*self.project.state())
        return self.now

    def shell(self, script):
        self.log(script)
        self.project.call("sh", "-c", script, status=None)
        self.look()

    def ckpt(self, command, *words, **options):
        self.log(" ".join(["git ckpt", command, *map(quote, words)]))
        self.counts[command] += 1
        done = self.project.ckpt(command, "--json", *words, **options)
        document = json.loads(done.stdout)
        if "verdict" in document:
            assert done.returncode == (3 if document["gaps"] or document["effects"] else 0)
        return document

    def change(self, *words):
        """Runs a command that restores. Returns the report and its step, which a refusal has not."""
        before = self.now
        report = self.ckpt(*words, status=None)
        self.look()
        assert snapshot(self.outside, times=True) == self.untouched
        if "error" in report:
            assert self.now == before
            return report, None
        old, new = model.leaves(before.files), model.leaves(self.now.files)
        listed = {change["path"] for change in report["changes"]}
        assert {path for path in {*old, *new} if old.get(path) != new.get(path)} <= listed
        assert all(before.files.get(path) != self.now.files.get(path) for path in listed)
        return report, self.history.record(report["id"], before, self.now)

    def pick(self, pick):
        names = list(self.history.checkpoints)
        name = names[pick % len(names)]
        return name, self.history.checkpoints[name]

    def is_excused(self, report, *names):
        """Whether this is the refusal of a checkpoint that gc was free to let go."""
        if "error" in report:
            assert re.search("is gone|unknown checkpoint", report["error"]), report
            assert self.history.maybe_gone.intersection(names), report
            self.counts["gone"] += 1
        return "error" in report

    def command(self, script):
        before = self.now
        if self.session:
            self.log(f"typed: {script}")
            self.counts["typed"] += 1
            self.session.type(script)
            (entry,) = self.project.json("log", "-n", "1")
        else:
            entry = self.ckpt("run", "--", "sh", "-c", script, status=None)
        self.history.push(self.history.record(entry["id"], before, self.look(), expendable=True))
        old, new = model.leaves(before.files), model.leaves(self.now.files)
        assert {path for path in {*old, *new} if old.get(path) != new.get(path)} <= set(entry["paths"])
        assert (entry["index"], entry["head"]) == (before.index != self.now.index, before.head != self.now.head)

    @after_work()
    def save(self):
        self.check_save()

    def check_save(self):
        before, name = self.now, f"s{len(self.history.checkpoints)}"
        saved = self.ckpt("save", name)
        assert self.look() == before
        self.history.remember(name, before)
        assert saved["not_stored"] == saved["unsettled"] == []

    @after_work(pick=PICK)
    def rewrite_within_the_scans_tick(self, pick):
        """A file is written just before it is listed, and again at the same size just after it is read."""
        files = [
            path for path, (mode, _) in sorted(self.now.files.items()) if mode[:3] == "-rw" and path[-4:] != ".env"
        ]
        if files:
            path, name = files[pick % len(files)], f"s{len(self.history.checkpoints)}"
            write_once = cache(lambda content: self.project.write(path, content))  # a raced scan is repeated
            races = [
                around(StatTable, "scan", before=lambda: write_once("first")),
                around(Contents, "store", after=lambda: write_once("later")),
            ]
            assert self.ckpt("save", name, prepare=races)["unsettled"] == []
            saved = self.project.ckpt("show", f"{name}:{path}").stdout.encode()
            assert saved in (b"first", b"later")  # the workspace was in each of those states
            files = {**self.now.files, path: (self.now.files[path][0], saved)}
            self.history.remember(name, self.now._replace(files=files))
            assert self.look().files[path][1] == b"later"
            self.check_save()

    @after_work(pick=PICK)
    def restore(self, pick):
        times = self.project.snapshot(times=True)
        plan = self.ckpt("restore", self.pick(pick)[0], "--dry-run", status=None)
        assert self.project.snapshot(times=True) == times
        report = self.check_restore(pick)
        assert "error" in plan or changes_of(plan) == changes_of(report)

    def check_restore(self, pick):
        (name, target), before = self.pick(pick), self.now
        times = self.project.snapshot(times=True)
        report, step = self.change("restore", name)
        if not self.is_excused(report, name):
            assert (self.now, report["gaps"]) == (model.restored(before, target), [])
            assert (report["head"]["then"] or "", report["head"]["now"] or "") == (target.head[0], before.head[0])
            for path, item in self.project.snapshot(times=True).items():
                assert item == times.get(path) or before.files.get(path) != target.files[path]
            self.history.push(step)
        return report

    @after_work(pick=PICK)
    def restore_with_head(self, pick):
        name, target = self.pick(pick)
        report, step = self.change("restore", name, "--head")
        if not self.is_excused(report, name):
            assert {gap["kind"] for gap in report["gaps"]} <= {"head"}
            assert self.now.files == target.files
            assert self.now == target or (report["gaps"] and step.before.head[1] != target.head[1])
            self.history.push(step)

    @after_work(pick=PICK, which=PICK)
    def restore_path(self, pick, which):
        (name, target), before = self.pick(pick), self.now
        if paths := sorted({*target.files, *before.files}):
            path = paths[which % len(paths)]
            report, step = self.change("restore", name, "--", f":(literal){path}")
            if not self.is_excused(report, name):
                assert (model.leaves(self.now.files), report["gaps"]) == (model.restored_path(before, target, path), [])
                assert (self.now.index, self.now.head) == (before.index, before.head)
                self.history.push(step)

    def take_back(self, command, step):
        """Returns its own step. None if the checkpoint is gone, or if a conflict left nothing that could be done."""
        before = self.now
        report, own = self.change(command)
        if self.is_excused(report, str(step.id)):
            return None
        assert command == "redo" or report["taken_back"] == [step.id]
        if before == step.after and not any(gap["kind"] == "head" for gap in report["gaps"]):
            assert (self.now, report["gaps"]) == (step.before, [])
        expected, found = model.taken_back(before, step), model.leaves(self.now.files)
        assert found.keys() <= expected.keys()
        for path, item in expected.items():
            assert item is model.ANY or found.get(path) == item, path
        return None if report["gaps"] and self.now == before else own

    @after_work(undos=st.integers(1, 3), redos=st.integers(0, 2))
    def undo_and_redo(self, undos, redos):
        history = self.history
        for _ in range(undos):
            if not history.done:
                assert "nothing to undo" in self.change("undo")[0]["error"]
            elif own := self.take_back("undo", history.done[-1]):
                history.undone.append((history.done.pop(), own))
        for _ in range(min(redos, len(history.undone))):
            step, undo = history.undone[-1]
            if self.take_back("redo", undo):
                history.undone.pop()
                history.push(step)
            else:  # an undo's checkpoints are never excused, so a later edit must be in the way
                assert self.now != undo.after

    @after_work(ours=st.booleans(), loses_table=st.booleans())
    def gc(self, ours, loses_table):
        before = self.now
        if ours:
            self.counts["dropped"] += self.ckpt("gc")["dropped"]
            self.history.thin({entry["id"] for entry in self.project.json("log")})
        self.counts["git gc"] += 1
        self.shell("git gc -q --prune=now" + "; rm -f .git/ckpt/table" * loses_table)
        assert self.now == before

    def teardown(self):
        if self.project and sys.exc_info()[0] is None:
            self.nothing_is_lost()
        stop_daemons(self.scratch)

    def nothing_is_lost(self):
        self.counts["examples"] += 1
        self.project.git("gc", "--quiet", "--prune=now")
        seen = []
        for pick, (name, state) in enumerate(list(self.history.checkpoints.items())):
            if state not in seen:
                seen += [state] * (name not in self.history.maybe_gone)
                self.check_restore(pick)
        assert SECRET not in self.project.objects()
        self.project.assert_sound()
        self.ckpt("fsck")


def test_every_history_matches_the_model(tmp_path):
    counts = Counter()
    ForkedProject(tmp_path).write("outside/a", "links point here\n")
    options = settings(
        max_examples=EXAMPLES,
        stateful_step_count=STEPS,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes an hour at this cost a step
        verbosity=Verbosity.quiet,  # the transcript says it better
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_state_machine_as_test(seed(SEED)(lambda: Workspace(tmp_path, counts)), settings=options)
    except BaseException:
        print((tmp_path / "example/transcript.sh").read_text(errors="backslashreplace"))
        raise
    print(dict(counts))
    assert counts["operations"] and counts["restore"] > counts["examples"]
