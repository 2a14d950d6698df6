"""`blame`."""

import os
import random
from difflib import SequenceMatcher

import pytest
from inprocess import in_process  # noqa: F401
from support import IS_LONG_RUN

from git_ckpt.review import lines


def writers(scene, path, *checkpoint, **options):
    """For each line: its entry, its range, its candidates, `git`, or else its source."""
    return [
        line.entry
        or (line.range and (line.range.first, line.range.last))
        or line.candidates
        or (line.commit and "git")
        or line.source
        for line in scene.workspace.blame(path, *checkpoint, **options).lines
    ]


def test_each_line_has_its_entry_and_prompt_or_its_commit_and_keeps_it_after_a_commit(scene, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.blame_text.clock", lambda _: "12:00")
    project, start = scene.project, scene.project.git("rev-parse", "HEAD")
    prompt = "Add a greeting\n" + "and be nice " * 30
    with scene.workspace.turn(prompt, agent="mine") as turn:
        scene.edit(turn, "src/util.py", "def util(): ...\n\thello\x1b[2J\n")
    scene.command("echo typed >> src/util.py")
    project.write("src/util.py", project.read("src/util.py") + "mine")

    keys = ("line", "text", "entry", "source", "agent", "prompt", "commit")
    expected = [
        (1, "def util(): ...", None, None, None, None, start),
        (2, "\thello\x1b[2J", 2, "agent", "mine", prompt, None),
        (3, "typed", 3, "shell", None, None, None),
        (4, "mine", None, "outside", None, None, None),
    ]
    assert [
        tuple(line[key] for key in keys) for line in project.json("blame", "util.py", cwd="src")["lines"]
    ] == expected
    assert len(scene.workspace.log()) == 3  # it took no checkpoint
    monkeypatch.setenv("COLUMNS", "100")
    text = project.ckpt("blame", "--", "src/util.py").stdout.splitlines()
    assert text[:5] + text[6:] == [
        f"{start[:8]} test    start                1) def util(): ...",
        "#2       mine    Add a greeting       2) \thello\\e[2J",
        "#3       shell   echo typed >> src... 3) typed",
        "-        outside not recorded yet     4) mine",
        "",
        "  #2 12:00  agent    mine: Edit",
        "#3 12:00  shell    echo typed >> src/util.py",
    ]
    assert text[5].startswith('#1 mine: "Add a greeting\\nand be nice')

    scene.command("git commit -qam work")
    assert writers(scene, "src/util.py") == ["git", 2, 3, 4]
    assert writers(scene, "src/util.py", "3^") == ["git", 2]
    for span, numbers in {"2,3": [2, 3], "3,+9": [3, 4], "4": [4], ",1": [1], "3,2": [2, 3]}.items():
        assert [line["line"] for line in project.json("blame", "-L", span, "src/util.py")["lines"]] == numbers


def test_ignored_files_and_a_repository_with_no_checkpoint(scene):
    assert (writers(scene, "README.md"), writers(scene, ".env")) == (["git"], [None])
    added = scene.command("echo DEBUG=1 >> .env; echo more >> node_modules/pad/index.js")
    assert writers(scene, ".env") == writers(scene, "node_modules/pad/index.js") == [None, added]


def test_a_nested_repository_has_its_own_commits(scene):
    scene.project.call("sh", "-ec", "git init -q inner; cd inner; echo old > f; git add f; git commit -qm inner")
    added = scene.command("echo new >> inner/f")
    assert writers(scene, "inner/f") == writers(scene, "inner/f", added) == ["git", added]


def test_it_follows_renames(scene):
    first = scene.command("echo added >> src/app.py")
    scene.command("mv src lib")
    second = scene.command("mv lib/app.py main.py; echo edited >> main.py; rm lib/util.py")
    expected = [*["git"] * 20, first, second]
    assert writers(scene, "main.py") == expected
    os.rename(scene.project / "main.py", scene.project / "unrecorded.py")
    assert writers(scene, "unrecorded.py") == expected
    unrelated = scene.command("rm unrecorded.py; seq 1001 1022 > other.py")
    assert writers(scene, "other.py") == [unrelated] * 22


def test_it_sees_through_undo_redo_revert_and_restore(scene):
    workspace, middle = scene.workspace, "".join(f"{number}\n" for number in range(8))
    one = scene.write("f", f"a\n}}\n{middle}")
    two = scene.write("f", f"a\n}}\n{middle}b\n}}\n")
    whole = [one] * 10 + [two] * 2
    workspace.undo()
    workspace.redo()
    assert writers(scene, "f") == whole
    top = scene.write("f", f"{middle}b\n}}\n")
    scene.write("f", f"{middle}b\n")
    workspace.revert(top)  # its brace, and not the one that was deleted last
    assert writers(scene, "f") == whole[:-1]
    scene.command("rm f")
    workspace.undo()
    assert writers(scene, "f") == whole[:-1]
    workspace.restore(str(two))
    assert writers(scene, "f") == whole
    scene.write("f", "other\n")
    again = scene.write("f", "a\n")
    assert writers(scene, "f") == [again]  # written anew, and not brought back


def test_it_sees_through_gits_moves_and_names_the_commit_that_git_brought_in(scene):
    scene.project.call(
        "sh", "-ec", "git switch -qc theirs; echo theirs >> README.md; git commit -qam x; git switch -q -"
    )
    ours = scene.command("sed -i '1i ours' README.md")
    scene.command("git stash -q")
    scene.command("git -C . stash pop -q")
    scene.command("git commit -qam ours; git switch -q --detach HEAD^")
    scene.project.git("switch", "-q", "main")  # which nothing records, as in an editor
    merge = scene.command("git merge -q --no-edit theirs")
    found = [(line.entry, line.commit) for line in scene.workspace.blame("README.md").lines]
    commits = scene.project.git("rev-parse", "theirs^", "theirs").split()
    assert found == [(ours, None), (None, commits[0]), (merge, commits[1])]


def test_entries_that_ran_at_once_are_all_named(scene):
    with scene.workspace.turn("Both", agent="mine") as turn:
        calls = turn.tool("Bash", command="make a"), turn.tool("Bash", command="make b")
        with calls[0] as one, calls[1] as two:
            scene.project.write("made", "x\n")
            assert writers(scene, "made") == [[one.id, two.id]]
    [line] = scene.workspace.blame("made").lines
    assert (line.entry, line.source, line.candidates, line.prompt) == (None, "unsure", [one.id, two.id], "Both")


def grow(scene, last):
    return [scene.command(f"echo {number} >> README.md") for number in range(1, last + 1)]


def test_where_checkpoints_are_gone_it_gives_the_range(scene):
    assert grow(scene, 5) == [1, 2, 3, 4, 5]
    scene.workspace.drop("2")
    assert writers(scene, "README.md") == ["git", 1, (2, 3), (2, 3), 4, 5]
    text = scene.project.ckpt("blame", "README.md").stdout
    assert "\n#2..#3   unsure versions are gone" in text
    assert text.endswith("#2..#3 the versions in between are no longer stored; the file was changed by #2, #3\n")


def test_where_gc_has_deleted_the_entries_too_it_gives_the_range(scene):
    grow(scene, 1)
    saved = scene.workspace.save("kept").id
    ids = [scene.command(f"echo later {number} >> README.md") for number in range(5)]
    scene.project.configure("[gc]\nmax_count = 2\n[spare]\nenabled = false\n")
    assert scene.workspace.gc().forgotten
    ranges = [(None, 1), *[(saved + 1, ids[3])] * 4]
    assert writers(scene, "README.md") == ["git", *ranges, ids[4]]


def test_a_version_that_was_not_stored_leaves_a_range(scene):
    grow(scene, 1)
    scene.command("echo KEY=1 > .env")
    scene.project.configure('[scope]\nwatch = [".env"]\n')
    watched = scene.command("echo B=2 >> .env")
    assert writers(scene, ".env") == [2, (watched, watched)]
    scene.project.configure("")
    last = scene.command("echo C=3 >> .env")
    assert writers(scene, ".env") == [2, (watched, watched), last]


def test_versions_that_the_budget_thinned_leave_a_range_and_are_named_by_log(scene):
    scene.project.configure("[vault]\nmax_size = 600000\n[gc]\nauto = false\n[spare]\nenabled = false\n")
    heads = ["".join(f"entry {each}\n" for each in range(1, id + 1)) for id in range(1, 9)]
    for id, head in enumerate(heads, 1):
        assert scene.write("build/data", head + random.Random(id).randbytes(80_000).hex()) == id
    thinned = [id for id in range(1, 9) if scene.project.ckpt("show", f"{id}:build/data", status=None).returncode]
    first_kept = max(thinned) + 1
    assert thinned == list(range(1, first_kept)) and 1 < first_kept < 8
    assert writers(scene, "build/data") == [*[(1, first_kept)] * first_kept, *range(first_kept + 1, 9), 8]
    assert "was thinned" in scene.project.ckpt("blame", 1, "build/data", status=1).stderr
    assert f"left out #{first_kept} ('build/data')" in scene.project.ckpt("log", "-S", "entry 1").stderr
    assert scene.project.ckpt("log", "-p").stdout.count("# build/data: thinned, so not stored") == first_kept


def test_line_endings_and_whitespace(scene):
    scene.project.git("config", "core.autocrlf", "true")
    scene.project.write("README.md", "# project\r\n")
    first = scene.write("README.md", "# project\r\nif (a)")
    second = scene.write("README.md", "# project\r\nif (a)\n\xff\udcff\n")
    assert writers(scene, "README.md") == ["git", first, second]
    assert [line.text for line in scene.workspace.blame("README.md").lines] == ["# project", "if (a)", "\xff\udcff"]
    formatter = scene.write("README.md", "#  project\n  if(a)\n")
    assert writers(scene, "README.md") == [formatter] * 2
    assert writers(scene, "README.md", ignore_whitespace=True) == ["git", first]


@pytest.mark.linux("file names that are not UTF-8")
def test_odd_files_and_mistakes(scene):
    project, odd = scene.project, os.fsdecode(b":(glob)*[a]\n\xff")
    project.write(odd, "old\n")
    project.commit()
    made = scene.command("ln -s README.md link; : > empty; printf 'a\\0' > binary; mkfifo pipe; truncate -s 65M big")
    assert (writers(scene, odd), writers(scene, "link"), writers(scene, "empty")) == (["git"], [made], [])
    assert project.ckpt("blame", "empty").stdout == ""
    for words, status, complaint in (
        (["binary"], 1, "'binary' is binary"),
        (["big"], 1, "blame reads at most 64"),
        (["pipe"], 1, "'pipe' is not a file"),
        (["src"], 1, "'src' is not a file"),
        (["missing"], 1, "there is no file 'missing'"),
        (["1^", "link"], 1, "checkpoint 1^ holds no file 'link'"),
        (["nope", "link"], 1, "unknown checkpoint 'nope'"),
        (["../elsewhere"], 1, "error: '../elsewhere' is outside the workspace"),
        (["-L9", "link"], 1, "'link' has no line 9"),
        (["-L0,x", "link"], 2, "is not a range of lines"),
        ([], 2, "blame takes one file"),
        (["--", "link", "empty"], 2, "blame takes one file"),
    ):
        assert complaint in project.ckpt("blame", *words, status=status).stderr


def test_a_file_that_no_checkpoint_covers_is_not_put_down_to_an_outside_edit(scene):
    scene.project.write("../notes", "one\n")
    scene.project.run("mkdir .next; echo built > .next/page; echo two >> ../notes")
    assert [file.action for file in scene.workspace.log()[0].outside_files] == ["modify"]
    for path in (".next/page", "../notes", ".git/config"):
        assert "checkpoints do not cover" in scene.project.ckpt("blame", path, status=1).stderr


def test_one_file_can_be_named_under_gits_literal_pathspecs(scene, monkeypatch):
    entry = scene.write("src/[id].py", "new\n")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert scene.project.json("blame", "[id].py", cwd="src")["lines"][0]["entry"] == entry
    for path in ("src/[id].py", "./[id].py"):
        assert scene.project.ckpt("show", f"{entry}:{path}", cwd="src").stdout == "new\n"


@pytest.mark.parametrize("seed", range(20 if IS_LONG_RUN else 1))
def test_random_histories_against_a_model(scene, seed):
    """Every line is unique and says who wrote it."""
    chance, path = random.Random(seed), "src/app.py"
    ids = {}
    for step in range(40 if IS_LONG_RUN else 12):
        text, action = scene.project.read(path).splitlines(), chance.random()
        if action < 0.15 and ids:
            scene.workspace.restore(str(chance.choice(list(ids.values()))))
            [path] = [f"src/{name}" for name in os.listdir(scene.project / "src") if name.startswith("app")]
        elif action < 0.3:
            scene.command(f"mv {path} {(path := f'src/app{step}.py')}")
        else:
            for hunk in range(chance.randint(1, 3)):
                at = chance.randrange(len(text))
                text[at : at + chance.randint(0, 1)] = [f"{step} {hunk}{each}" for each in "ab"[: chance.randint(1, 2)]]
            ids[str(step)] = scene.write(path, "".join(f"{line}\n" for line in text))
    expected = [ids.get(line.split()[0], "git") for line in scene.project.read(path).splitlines()]
    assert writers(scene, path) == expected


def test_common_lines_are_equal_in_order_and_about_as_many_as_difflib_finds():
    chance, found, best = random.Random(1), 0, 0
    for _ in range(300):
        kinds = chance.choice((2, 10, 1000))
        old = [b"%d" % chance.randrange(kinds) for _ in range(chance.choice((0, 5, 40)))]
        new = old.copy()
        for _ in range(chance.randint(0, 4)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randint(0, 3)] = [b"%d" % chance.randrange(kinds) for _ in range(chance.randint(0, 3))]
        old_done = new_done = 0
        for i, j, size in lines.common(old, new):
            assert i >= old_done and j >= new_done and len(old[i : i + size]) == size > 0
            assert old[i : i + size] == new[j : j + size]
            old_done, new_done, found = i + size, j + size, found + size
        best += sum(block.size for block in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks())
    assert found >= 0.98 * best


def test_long_files_with_many_changes_or_few_kinds_of_line():
    old = [b"%d" % number for number in range(20_000)]
    for new, kept in (
        ([b"x" if at % 2 else line for at, line in enumerate(old)], 10_000),
        (old[500:] + old[:500], 19_500),
    ):
        assert sum(size for _, _, size in lines.common(old, new)) == kept
    windows = [
        [line for at in range(3000) for line in (old[at], old[at + 1], b"%s%d" % (side, at))] for side in (b"a", b"b")
    ]
    assert sum(size for _, _, size in lines.common(*windows)) == 6000
    bits = [b"0", b"1"] * 10_000
    assert sum(size for _, _, size in lines.common([b"a", *bits, b"b"], [b"c", *bits, b"d"])) == 20_000


def test_a_repeated_line_keeps_its_commit_amid_many_edits(scene):
    chance = random.Random(1)  # with which a diff of the last version and the commit leaves a line out
    text = [line for number in range(40) for line in (f"f{number}\n", "{\n", f"g{number}\n", "}\n", "\n")]
    scene.project.write("many.c", "".join(text))
    scene.project.commit()
    scene.workspace.save()
    for number in range(12):
        for place in range(10):
            at = chance.randrange(len(text))
            text[at : at + 2] = [f"edit {number} {place}\n"]
        with scene.workspace.record("edit"):
            scene.project.write("many.c", "".join(text))
    assert [writer == "git" for writer in writers(scene, "many.c")] == [not line.startswith("edit") for line in text]
