"""Names that differ only in Unicode normalisation, on a file system that takes them for one, as macOS's do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from disks import with_disks
from forked import ForkedProject, gaps_of, round_trip

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


@pytest.fixture(scope="module")
def file_system(tmp_path_factory):
    if sys.platform != "linux":
        pytest.xfail("only Linux has FUSE built in")
    if not os.path.exists("/usr/include/fuse3/fuse.h"):
        pytest.skip("needs libfuse3-dev")
    program = tmp_path_factory.mktemp("folding") / "folding_fs"
    source = Path(__file__).with_name("folding_fs.c")
    subprocess.run(["cc", "-Wall", "-Werror", source, "-lfuse3", "-o", program], check=True)
    return program


def project_on(disks, file_system):
    project = ForkedProject.create(disks.served_by(file_system) / "project").populate()
    project.git("config", "core.precomposeUnicode", "true")  # as `git init` sets it on macOS
    return project


def stage_composed(project, path):
    """git on macOS does this by itself. On Linux it does so only for a path that is given in that form."""
    project.git("update-index", "--add", path.replace(DECOMPOSED, COMPOSED))


@with_disks
def test_a_name_that_changes_only_in_normalisation_is_changed_back(disks, file_system):
    project = project_on(disks, file_system)
    project.write(f"{COMPOSED}.txt", "one\n")
    project.write(f"{DECOMPOSED}/inside", "two\n")
    assert project.read(f"{DECOMPOSED}.txt") == "one\n"
    scripts = [
        f"mv {COMPOSED}.txt x; mv x {DECOMPOSED}.txt; mv {DECOMPOSED} x; mv x {COMPOSED}",
        f"mv {COMPOSED}.txt x; mv x C{DECOMPOSED[1:]}.txt; echo edited >> {COMPOSED}.txt;"
        f"rm -r {DECOMPOSED}; echo file > {COMPOSED}",
    ]
    for number, script in enumerate(scripts):
        round_trip(project, script, f"before{number}")
        project.ckpt("restore", f"before{number}")
    assert {f"{COMPOSED}.txt", DECOMPOSED} <= set(os.listdir(project.root))


@with_disks
def test_a_path_is_not_restored_over_another_spelling_that_stays(disks, file_system):
    project = project_on(disks, file_system)
    project.write(COMPOSED, "one\n")
    project.ckpt("save", "before")
    project.sh(f"rm {COMPOSED}; echo other > {DECOMPOSED}")
    project.git("config", "core.precomposeUnicode", "false")
    assert gaps_of(project.json("restore", "before", "--", COMPOSED, status=3)) == [("blocked", COMPOSED)]
    assert project.read(DECOMPOSED) == "other\n"


@with_disks
def test_a_checkpoint_with_both_spellings_is_never_called_exact(disks, file_system, project):
    both = {COMPOSED: "composed\n", DECOMPOSED: "decomposed\n"}
    for name, content in both.items():
        project.write(name, content)
        project.write(f"new/{name}", content)
    project.ckpt("save", "both")
    root = disks.served_by(file_system) / "project"
    project.sh(f"rm -r new {COMPOSED} {DECOMPOSED}; echo mine > {DECOMPOSED}; cp -r . {root}")
    moved = ForkedProject(root)
    before = moved.snapshot()
    assert sorted(gaps_of(moved.json("restore", "both", status=3))) == [("blocked", COMPOSED), ("blocked", "new")]
    assert moved.read(DECOMPOSED) == "decomposed\n"
    moved.ckpt("undo")
    assert moved.snapshot() == before


@with_disks
def test_rules_and_the_index_apply_to_a_name_as_git_composes_it(disks, file_system):
    project = project_on(disks, file_system)
    project.write(".gitignore", f".env\n{COMPOSED}.key\n*.gen\n")
    project.write(".gitattributes", f"{COMPOSED}.crypt filter=secret\n")
    project.write(f"{DECOMPOSED}.key", "ignored-secret\n")
    project.write(f"{DECOMPOSED}.crypt", "filtered-secret\n")
    tracked = [f"{DECOMPOSED}.gen", f"__pycache__/{DECOMPOSED}/kept"]
    for path in tracked:
        project.write(path, "staged\n")
        stage_composed(project, path)
        project.write(path, "edited\n")
    project.ckpt("save", "one")

    assert "-secret" not in project.objects()
    for path in tracked:
        assert project.git("show", "refs/ckpt/saved/one:" + path.replace(DECOMPOSED, COMPOSED)) == "edited"
    project.write(tracked[0], "edited again\n")
    project.ckpt("save", "two")
    project.git("config", "filter.secret.clean", "cat")
    project.ckpt("promote", "-b", "promoted", "two")
    listed = project.git("-c", "core.quotePath=false", "ls-tree", "-r", "--name-only", "promoted")
    assert DECOMPOSED not in listed
    assert project.git("show", f"promoted:{COMPOSED}.gen") == "edited again"

    project.sh(f"rm -r {DECOMPOSED}.* __pycache__")
    project.ckpt("restore", "one", "--", f"{COMPOSED}.key")
    assert f"{DECOMPOSED}.key" in os.listdir(project.root)
    project.ckpt("restore", "one")
    assert [project.read(path) for path in tracked] == ["edited\n"] * 2
    project.ckpt("fsck")
