"""`diff` and `show`."""

import pytest
from inprocess import actions, all_objects, sh
from inprocess import in_process as in_process


@pytest.fixture
def edited(project):
    project.ckpt("save", "a")
    project.run("echo KEY=second-secret > .env; echo more >> src/app.py; echo new > new; rm README.md")
    return project


@pytest.mark.parametrize("options", [[], ["--stat"], ["--name-only"], ["--name-status"], ["--name-status", "-z"]])
def test_the_git_tier_reads_as_in_git(project, options):
    project.ckpt("save", "a")
    sh(project, "echo x >> src/app.py; chmod +x src/util.py; ln -s src link; printf '\\0' > binary; rm README.md")
    ours = project.ckpt("diff", *options).stdout
    project.ckpt("save", "b")
    assert ours == project.call("git", "diff", *options, "refs/ckpt/saved/a", "refs/ckpt/saved/b").stdout
    assert ours == project.ckpt("diff", "a", "b", *options).stdout == project.ckpt("diff", "a", *options, "b").stdout


def test_vault_files_are_compared_without_entering_git(edited):
    assert edited.ckpt("diff", "a", "--", "../.env", cwd="src").stdout.split("\n")[2:] == [
        "--- a/.env",
        "+++ b/.env",
        "@@ -1 +1 @@",
        "-KEY=first-secret",
        "+KEY=second-secret",
        "",
    ]
    assert "-secret" not in all_objects(edited)


def test_json_and_exit_codes(edited):
    document = edited.json("diff", "a", 2)
    assert actions(document) == {".env": "modify", "README.md": "delete", "new": "create", "src/app.py": "modify"}
    assert [change["tier"] for change in document["changes"]] == ["vault", "git", "git", "git"]
    assert document["patch"] == edited.ckpt("diff", "--exit-code", status=1).stdout
    assert edited.ckpt("diff", 2, "--exit-code").stdout == edited.ckpt("diff", "-q", status=1).stdout == ""
    assert len(edited.json("log")) == 2


def test_a_patch_applies_with_git(edited):
    patch, after = edited.ckpt("diff").stdout, edited.snapshot()
    edited.ckpt("restore", "a")
    edited.git("apply", stdin=patch)
    assert edited.snapshot() == after


def test_what_a_patch_cannot_show_is_remarked(project):
    project.configure('scope.watch = ["data"]')
    project.ckpt("save")
    sh(project, "chmod 644 .env; git ckpt save; chmod 600 .env; mkdir empty; touch data")
    assert project.ckpt("diff").stdout == (
        "# .env: mode 0644 became 0600\n# data: watched, so not stored; added\n# empty: empty directory added\n"
    )


def test_a_file_that_becomes_a_directory(project):
    project.ckpt("save")
    sh(project, "rm README.md; mkdir README.md; echo inside > README.md/f")
    assert project.ckpt("diff", "--name-status").stdout == "D\tREADME.md\nA\tREADME.md/f\n"
    assert "+inside" in project.ckpt("diff").stdout


def test_show_gives_what_an_entry_changed(edited):
    lines = edited.ckpt("show", 2, "--name-status", "--", "src", "new").stdout.split("\n")
    assert lines[1].startswith("Entry:  #2 shell: sh -c 'echo KEY=***")
    assert lines[4:] == ["Holds:  4 files in git, 2 in the vault (42 B)", "", "A\tnew", "M\tsrc/app.py", ""]
    assert edited.json("show", 2)["changes"] == edited.json("diff", "2^", 2)["changes"]


def test_show_compares_a_save_with_its_head(edited):
    edited.ckpt("save", "b", "-m", "a note")
    assert actions(edited.json("show")) == {
        ".env": "create",
        "README.md": "delete",
        "new": "create",
        "src/app.py": "modify",
    }
    assert "    a note\n" in edited.ckpt("show", "b", "--stat").stdout
    assert actions(edited.json("show", "b", "--", "node_modules")) == {"node_modules/pad/index.js": "create"}


def test_show_prints_one_file(edited):
    assert edited.ckpt("show", "a:.env", cwd="src").stdout == "KEY=first-secret\n"
    assert edited.ckpt("show", "2^:./util.py", cwd="src").stdout == "def util(): ...\n"
    for missing in ("a:new", "a:src", "a:"):
        assert "holds no file" in edited.ckpt("show", missing, status=1).stderr
