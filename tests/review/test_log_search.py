"""`log`'s conditions and patches, and `show` of a prompt."""

import re
import time

import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt import api
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.review.search import Grep
from git_ckpt.store.store import Blobs


@pytest.fixture
def worked(scene, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.commands.log.clock", lambda _: "12:00")
    scene.workspace.save("start", message="before the retry (v2)")  # 1
    with scene.workspace.turn("Add a retry", agent="mine") as turn:  # 2
        scene.edit(turn, "src/util.py", "def retry(): ...\n")  # 3
        scene.shell(turn, "echo RETRY=3 >> .env; echo notes > notes")  # 4
    scene.project.write("src/util.py", "def retry(): pass\n")  # 5
    scene.command("rm src/util.py")  # 6
    return scene.project


def ids(project, *words):
    return [entry["id"] for entry in project.json("log", *words)]


def test_conditions(worked):
    expected = {
        "-S retry": [6, 3],
        "-S retry -i": [6, 4, 3],
        "-S RETRY -- src": [],
        "-S retry -n1": [6],
        "--grep retry": [2, 1],
        "--grep retry -i": [4, 2, 1],
        "--grep (v2)": [1],
        "--grep ^rm\\|^Add": [6, 2],
        "--source agent": [3, 2],
        "--source outside": [5],
        "--source shell --agent mine": [4],
        "--since 1.hour.ago --before 3": [2, 1],
        "--until 1.hour.ago": [],
        "--before 6 -n2 -- src": [5, 3],
        "--before 1": [],
    }
    assert {words: ids(worked, *words.split()) for words in expected} == expected
    assert ids(worked, "--since", time.strftime("%Y-%m-%d", time.localtime(time.time() - 600))) == [6, 5, 4, 3, 2, 1]
    with api.open(worked.root) as workspace:
        assert [entry.id for entry in workspace.log(since=workspace.log()[0].began + 1e-6)] == [6]

    for words, complaint in {
        "--since=whenever": "'whenever' is not a time",
        "--grep=\\(": "is not a regular expression",
        "--grep=[[:nope:]]": "is not a class of characters",
        "--source=me": "invalid choice",
    }.items():
        assert complaint in worked.ckpt("log", words, status=2).stderr
    assert "no text to search for" in worked.ckpt("log", "-S", "", status=2).stderr
    assert worked.ckpt("log", "-S", "nothing").stderr == "hint: no entry matches\n"


def test_patches_and_stats(worked):
    assert re.sub(r"index .*\n", "", worked.ckpt("log", "-p", "-S", "RETRY").stdout) == (
        "#4 12:00  shell    mine: echo RETRY=3 >> .env; echo notes > notes\n"
        '                     for #2 "Add a retry"\n'
        "                     .env\n\n"
        "diff --git a/.env b/.env\n--- a/.env\n+++ b/.env\n@@ -1 +1,2 @@\n KEY=first-secret\n+RETRY=3\n\n"
    )
    assert worked.ckpt("log", "--stat", "-1").stdout.endswith(
        "\n src/util.py | 1 -\n 1 file changed, 1 deletion(-)\n\n"
    )
    entries = worked.json("log", "-p")
    assert [entry["patch"] for entry in entries[:4]] == [worked.json("show", id)["patch"] for id in (6, 5, 4, 3)]
    assert [(entry["patch"], entry["changes"]) for entry in entries[4:]] == [("", [])] * 2
    assert "patch" not in worked.json("log")[0]
    assert worked.json("log", "-p", "--grep", "^Add")[0]["patch"] == worked.json("show", 2)["patch"] != ""


def test_a_rename_adds_no_text_but_a_copy_does(scene):
    copied = scene.command("cp README.md copy")
    scene.command("mv copy moved")
    assert ids(scene.project, "-S", "project") == [copied]


def test_a_crowded_ignored_directory_gets_one_line_unless_it_is_asked_about(scene):
    scene.command("for n in 1 2 3 4 5; do echo dependency > node_modules/$n; done")
    assert scene.project.ckpt("log", "-p").stdout.endswith("\n\n node_modules/ (ignored): 5 files added\n\n")
    for words in (["node_modules"], ["-S", "dependency"]):
        assert scene.project.ckpt("log", "-p", *words).stdout.count("+dependency") == 5


def test_a_prompt_shows_its_turn_without_what_others_changed_meanwhile(scene):
    with scene.workspace.turn("Count", agent="mine") as turn:
        first = scene.edit(turn, "count", "one\n")
        scene.project.write("README.md", "mine\n")
        second = scene.edit(turn, "count", "one\ntwo\n")
        assert scene.workspace.show(turn.id).patch.endswith("@@ -0,0 +1,2 @@\n+one\n+two\n")
        scene.project.write("count", "one\ntwo\nmine\n")
        third = scene.shell(turn, "echo three >> count; rm .env")
    shown = scene.project.json("show", turn.id)
    assert re.findall(r"^[-+]\w.*", shown["patch"], re.MULTILINE) == ["+one", "+two", "-KEY=first-secret", "+three"]
    assert [(each["path"], each["action"]) for each in shown["changes"]] == [(".env", "delete"), ("count", "create")]
    calls = f"Calls:  #{first} Edit\n        #{second} Edit\n        #{third} echo three >> count; rm .env\n"
    assert calls in scene.project.ckpt("show", turn.id).stdout
    assert scene.project.ckpt("show", turn.id, "--name-only", "-z", "--", ".env").stdout == ".env\0"


def test_what_could_not_be_read_is_named(scene):
    scene.project.configure('[scope]\nwatch = ["data"]\n')
    for number in range(1, 5):
        scene.write("a", "word\n" * number)
    scene.write("data", "word\n")
    scene.workspace.drop("2")
    found = scene.project.ckpt("log", "-S", "word")
    assert re.findall(r"^#\d+", found.stdout, re.MULTILINE) == ["#4", "#1"]
    assert found.stderr.endswith("so the search left out #5 ('data'), #3 ('a'), #2 ('a')\n")
    assert [entry.get("unread") for entry in scene.project.json("log", "-p")] == [None, None, ["a"], ["a"], None]
    text = scene.project.ckpt("log", "-p").stdout
    assert text.count("# a: changed, but the versions are no longer stored\n") == 2
    assert "# data: watched, so not stored; added\n" in text


def test_a_search_reads_no_further_than_its_reader(scene, monkeypatch):
    monkeypatch.setattr("git_ckpt.api.logs._BATCHES_WITH_CONTENT", (1, 2))
    for number in range(1, 5):
        scene.write("a", "word\n" * number)
    sizes, read = [], Blobs.read_many
    monkeypatch.setattr(
        Blobs, "read_many", lambda self, items: sizes.extend(each.size for each in items) or read(self, items)
    )
    results = scene.workspace.iterate_log(search="word")
    assert (next(results).id, sorted(sizes)) == (4, [15, 20])
    assert ([entry.id for entry in results], sorted(sizes)) == ([3, 2, 1], [5, 10, 15, 20])


def test_following_takes_the_same_conditions(scene):
    steps = [("a", "old word\n"), ("b", "other\n"), ("c", "new word\n")]
    scene.write(*steps.pop(0))
    entries = scene.workspace.follow(
        search="word", patch=True, wait=lambda _: bool(steps and scene.write(*steps.pop(0)))
    )
    assert [entry.patch.splitlines()[-1] for entry in entries] == ["+old word", "+new word"]


def test_patterns_mean_what_they_do_to_git(empty):
    texts = ["a+b", "aab", "a|b", "f(x)", "*x", "x{2}", "xx", "a]", "a\\", "line 12", "d", "a.b", "why?"]
    patterns = [
        "a+b",
        r"a\+b",
        "a|b",
        r"a\|x",
        "(x)",
        r"\(x\)\1",
        "*x",
        "x{2}",
        r"x\{2\}",
        "[]]",
        "[\\]",
        "[[:digit:]]",
    ]
    patterns += [r"\<12\>", r"\d", r"a\.b", "^a.b$", "y?", "[^[:alpha:]]$"]
    empty.write("texts", "".join(f"{text}\n" for text in texts))
    for pattern in patterns:
        grep = Grep(pattern, ignore_case=False)
        expected = empty.git("grep", "--no-index", "-h", "-e", pattern, "texts", status=None).splitlines()
        assert [text for text in texts if grep.matches(CommandEntry(command=text))] == expected, pattern
