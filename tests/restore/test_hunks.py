import json
import os
import random
import re

import pexpect
import pytest
from inprocess import actions, sh
from inprocess import in_process as in_process
from support import IS_LONG_RUN

from git_ckpt import api
from git_ckpt.restore import merge

THREE_EDITS = "sed -i 's/^line 2$/two/; s/^line 5$/five/; s/^line 18$/eighteen/' src/app.py"


def hunks(project, entry=1, *paths):
    return project.json("revert", entry, "--list-hunks", "--", *paths)["hunks"]


def revert(project, *chosen, entry=1, **options):
    return project.json("revert", entry, *(f"--hunk={hunk['id']}" for hunk in chosen), **options)


def edited_lines(project):
    return [line for line in project.read("src/app.py").splitlines() if not line.startswith("line ")]


def test_the_hunks_are_gits(project):
    project.run(THREE_EDITS)
    first, second = hunks(project)
    assert [first[key] for key in ("path", "old_start", "old_lines", "new_start", "new_lines")] == [
        "src/app.py",
        1,
        8,
        1,
        8,
    ]
    shown = project.git("diff").replace(" @@ line 14", " @@")
    assert first["text"] + second["text"] == shown[shown.index("@@") :] + "\n"
    assert (len(first["parts"]), second["parts"]) == (2, [])
    assert f"{second['id']} src/app.py\n@@ -15,6 +15,6 @@\n" in project.ckpt("revert", 1, "--list-hunks").stdout


def test_one_hunk_goes_and_later_work_stays(project):
    project.run(f"{THREE_EDITS}; touch new; git branch made")
    project.run("sed -i '1i top' src/app.py; chmod +x src/app.py")
    later, hunk = project.snapshot(), hunks(project, 1, "src")[1]
    plan = project.json("revert", 1, "--hunk", hunk["id"], "--dry-run")
    assert project.snapshot() == later
    report = revert(project, hunk)
    assert actions(report) == actions(plan) == {"src/app.py": "modify"}
    assert (report["verdict"], report["changes"][0]["entries"], report["refs"]) == ("exact", [1], [])
    assert edited_lines(project) == ["top", "two", "five"]
    assert os.access(project / "src/app.py", os.X_OK)
    assert [(each["id"] == hunk["id"], each["status"]) for each in hunks(project, 1, "src")] == [
        (False, "present"),
        (True, "reverted"),
    ]
    project.ckpt("undo")
    assert project.snapshot() == later


def test_the_rest_of_the_entry_can_still_be_undone(project):
    before = project.snapshot()
    project.run(f"{THREE_EDITS}; touch new")
    revert(project, hunks(project, 1, "src")[0]["parts"][1])
    assert edited_lines(project) == ["two", "eighteen"]
    assert not project.json("show", 1)["undone"]
    project.ckpt("undo", 1)
    assert project.snapshot() == before


def test_a_conflict_in_one_hunk_leaves_the_others_to_take(project):
    project.run(THREE_EDITS)
    project.run("sed -i 's/^two$/mine/' src/app.py")
    first, second = hunks(project)
    assert [each["status"] for each in (first, *first["parts"], second)] == [
        "conflict",
        "conflict",
        "present",
        "present",
    ]
    assert "later changes conflict" in revert(project, first, second, status=1)["error"]
    assert edited_lines(project) == ["mine", "five", "eighteen"]
    revert(project, first["parts"][1], second)
    assert edited_lines(project) == ["mine"]


def test_a_file_with_many_hunks_is_not_merged_for_each(project, monkeypatch):
    def version(words):
        return "".join(f"{words.get(n, 'old')} {n}\n" + "same\n" * 8 for n in range(300))

    project.write("lock", version({}))
    project.write("../new", version(dict.fromkeys(range(300), "new")))
    project.run("cp ../new lock")
    project.write("lock", version({n: ("new", "old", "other")[n % 3] for n in range(300)}))
    merges, merge_text = [], merge.merge_text
    monkeypatch.setattr(merge, "merge_text", lambda *sides: merges.append(1) or merge_text(*sides))
    assert [each["status"] for each in hunks(project)] == ["present", "reverted", "conflict"] * 100
    assert len(merges) <= 30


def test_one_file_of_a_crowded_directory_has_hunks_of_its_own(project):
    project.run("cd node_modules; touch a b c; echo more >> pad/index.js")
    (hunk,) = hunks(project, 1, "node_modules/pad/index.js")
    assert actions(revert(project, hunk)) == {"node_modules/pad/index.js": "modify"}


def test_an_unknown_hunk_changes_nothing(project):
    project.run(THREE_EDITS)
    assert revert(project, hunks(project)[0], {"id": "nope"}, status=1)["error"] == "entry 1 has no hunk 'nope'"
    with api.open(project.root) as workspace, pytest.raises(api.UsageError):
        workspace.revert(1, hunks=[])
    assert edited_lines(project) == ["two", "five", "eighteen"]


def test_each_kind_of_change_is_taken_back_alone(project):
    sh(project, r"printf 'a\0' > binary; ln -s a link; echo a > to-link; mkdir gone-empty; seq 3 > both; echo a > mode")
    before = project.snapshot()
    project.run(
        r"printf 'b\0' > binary; ln -sf b link; ln -sf a to-link; rmdir gone-empty; chmod +x mode both; echo 4 >> both;"
        "rm README.md; mkdir -p deep/er; echo new > deep/er/file; touch empty; echo KEY=2 > .env;"
        "cd node_modules; touch a b c; rm pad/index.js"
    )
    found = hunks(project)
    assert [(each["path"], each["kind"], each["summary"]) for each in found] == [
        (".env", "lines", ""),
        ("README.md", "whole", "file deleted"),
        ("binary", "whole", "binary file changed (2 B to 2 B)"),
        ("both", "mode", "mode 0644 became 0755"),
        ("both", "lines", ""),
        ("deep/er/file", "whole", "file created"),
        ("empty", "whole", "empty file created"),
        ("gone-empty", "whole", "empty directory removed"),
        ("link", "whole", "symlink changed"),
        ("mode", "mode", "mode 0644 became 0755"),
        ("node_modules", "whole", "ignored directory: 3 created, 1 deleted"),
        ("to-link", "whole", "a file became a symlink"),
    ]
    assert found[5]["text"] == "@@ -0,0 +1,1 @@\n+new\n"
    for hunk in found:
        report = revert(project, hunk)
        assert report["changes"]
        assert all(path.startswith(hunk["path"]) for path in actions(report))
        if hunk is found[3]:
            assert project.snapshot()["both"] == ("-rw-r--r--", b"1\n2\n3\n4\n")
    assert project.snapshot() == before
    assert {each["status"] for each in hunks(project)} == {"reverted"}


def test_a_turns_hunks_leave_out_what_a_person_did_between_its_calls(project):
    with api.open(project.root) as workspace:
        with workspace.turn("tidy", agent="bot") as turn:
            with turn.tool("shell", command="one"):
                sh(project, "sed -i 's/^line 2$/draft/' src/app.py; touch scratch")
            sh(project, "sed -i 's/^line 10$/mine/' src/app.py")
            with turn.tool("shell", command="two"):
                sh(project, "sed -i 's/^draft$/two/; s/^line 18$/eighteen/' src/app.py; rm scratch")
        first, second = workspace.list_hunks(1)
        assert [line for line in first.text.splitlines() if line[0] in "+-"] == ["-line 2", "+two"]
        assert workspace.revert(1, hunks=[first.id]).is_exact
    assert (edited_lines(project), second.new_start) == (["mine", "eighteen"], 15)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_any_choice_of_hunks_keeps_every_other_byte(project, ending):
    """Each edited line is unlike all others, so the right result is known without a diff."""
    dice = random.Random(len(ending))
    project.write(".gitattributes", "* text=auto eol=lf -diff\n")
    files = {}
    for number in range(200 if IS_LONG_RUN else 12):
        blocks = []
        for at in range(dice.randint(1, 5)):
            old, new = dice.choice([(1, 0), (0, 1), (2, 1), (1, 3)])
            same = [f"same {at} {each} \udcff\f\r." for each in range(dice.randint(1, 9) if at else dice.randint(0, 1))]
            blocks += [(same, same), ([f"old {at} {n}" for n in range(old)], [f"new {at} {n}" for n in range(new)])]
        files[f"f{number:03} é\n"] = blocks, ending if dice.random() < 0.5 or not all(blocks[-1]) else ""

    def content(name, is_old):
        blocks, last = files[name]
        lines = [line for at, block in enumerate(blocks) for line in block[0 if is_old(at // 2) else 1]]
        return ending.join(lines) + last if lines else ""

    with api.open(project.root) as workspace:
        for name in files:
            project.write(name, content(name, lambda _: True))
        with workspace.record("edit"):
            for name in files:
                project.write(name, content(name, lambda _: False))
        parts = [part for hunk in workspace.list_hunks(1) for part in hunk.parts or [hunk]]
        chosen = [part.id for part in parts if dice.random() < 0.5]
        assert workspace.revert(1, hunks=chosen).is_exact
    for name, (blocks, _) in files.items():
        is_taken = [part.id in chosen for part in parts if part.path == name]
        assert len(is_taken) == len(blocks) // 2
        assert project.read(name) == content(name, is_taken.__getitem__)


def answer(project, keys, *words, **options):
    return project.call("git", "ckpt", "revert", "1", "-p", *words, stdin=keys.replace(",", "\n") + "\n", **options)


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ("n,y", ["two", "five"]),
        ("y", ["eighteen"]),
        ("s,j,y,K,K,?,x,p,n,a", ["two"]),
        ("s,g,3,y,/fi.e,y,d", ["two"]),
        ("/(,g9,q", ["two", "five", "eighteen"]),
    ],
)
def test_the_keys(project, keys, left):
    project.run(THREE_EDITS)
    answer(project, keys)
    assert edited_lines(project) == left


def test_ctrl_c_on_a_terminal_drops_the_answers_so_far(project):
    project.run(THREE_EDITS)
    with pexpect.spawn("git-ckpt", ["revert", "1", "-p"], cwd=project.root, encoding="utf-8", timeout=120) as terminal:
        terminal.expect_exact("(1/2) Take back this hunk")
        terminal.sendline("y")
        terminal.expect_exact("(2/2) Take back this hunk")
        terminal.sendintr()
        assert "\r\nerror: interrupted" in re.sub(r"\x1b\[[\d;]*m", "", terminal.read())
    assert edited_lines(project) == ["two", "five", "eighteen"]


def test_a_hunk_can_be_edited(project):
    project.run(r"sed -i 's/^line 2$/good\nbad/' src/app.py")
    broken = answer(project, "e", env={"GIT_EDITOR": "sed -i s/good/other/"})
    assert "error: the edited hunk does not apply" in broken.stderr
    done = answer(project, "e", "--json", env={"GIT_EDITOR": "sed -i 's/^+good/ good/; /^-line 2/d'"})
    assert actions(json.loads(done.stdout)) == {"src/app.py": "modify"}
    assert project.read("src/app.py").startswith("line 1\ngood\nline 3\n")
