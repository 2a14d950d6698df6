"""Files that are taken for content which is kept already, and turn out to be that or not."""

from inprocess import actions, all_objects, in_process, sh, tiers  # noqa: F401

from git_ckpt.scope.tiers import Classifier


def test_a_first_save_keeps_edits_that_the_index_cannot_see(project):
    project.git("config", "core.trustctime", "false")
    sh(project, "touch -d 2020-01-01 src/util.py; git update-index --refresh")
    sh(project, "printf 'def evil(): ...\\n' > src/util.py; touch -d 2020-01-01 src/util.py")
    assert project.git("status", "--short") == ""
    project.ckpt("save", "first")
    assert project.git("show", "refs/ckpt/saved/first:src/util.py") == "def evil(): ..."


def test_a_filter_counts_even_if_the_content_is_what_is_staged(project):
    project.write(".git/info/attributes", "util.py filter=crypt\n")
    assert tiers(project, "src/app.py", "src/util.py") == {"src/app.py": "git", "src/util.py": "vault"}


def test_touching_everything_asks_for_no_tier_and_keeps_modes_and_times(project, monkeypatch):
    project.ckpt("save")
    sh(project, "touch -d 2020-01-01 .gitignore README.md src/* node_modules/pad/index.js; chmod 755 src/app.py")
    project.write(".env", "KEY=other-secret\n")  # of the same size
    asked, classify = [], Classifier.classify
    monkeypatch.setattr(
        Classifier, "classify", lambda self, questions: asked.extend(questions) or classify(self, questions)
    )
    project.ckpt("save", "touched")
    assert asked == []
    state = project.snapshot()
    sh(project, "rm -r src node_modules .env")
    project.ckpt("restore", "touched")
    assert project.snapshot() == state
    assert (project / "node_modules/pad/index.js").stat().st_mtime == 1_577_836_800
    assert "secret" not in all_objects(project)


def test_an_ignore_file_that_changes_but_keeps_its_size_changes_tiers(project):
    project.write("notes", "text")
    project.ckpt("save")
    project.write(".gitignore", project.read(".gitignore").replace("build/", "notes\n"))
    assert tiers(project, "notes") == {"notes": "vault"}
