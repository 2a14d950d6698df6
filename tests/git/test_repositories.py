"""Repositories as they really are, on the system's git and on the one that GIT_CKPT_TEST_GIT names.

Half of the cases run on each, and with GIT_CKPT_TEST_LONG=1 all run on both.
"""

import os
import re
import shutil
import zlib

import pytest
from forked import ForkedProject, changes_of, gaps_of, gits_own, round_trip
from support import IS_LONG_RUN, snapshot

CURRENT_GIT = os.environ.get("GIT_CKPT_TEST_GIT")  # read now: each test's environment is cleared

only_on_current_git = pytest.mark.parametrize("git", ["current"], indirect=True)

WORK = """
    echo edited >> src/app.py; echo changed > .env; rm -r node_modules; mkdir -p new/empty; echo new > new/file
    git add --sparse src new; git rm -q README.md; echo unstaged >> src/app.py; chmod +x src/util.py
"""


@pytest.fixture(autouse=True, params=["system", "current"] if IS_LONG_RUN else ["either"])
def git(request, home, monkeypatch):
    if request.param == "current" or (request.param == "either" and zlib.crc32(request.node.name.encode()) % 2):
        (home / "bin").mkdir()
        (home / "bin/git").symlink_to(CURRENT_GIT or pytest.skip("needs a current git in GIT_CKPT_TEST_GIT"))
        monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    with open(home / ".gitconfig", "a") as config:
        config.write('[protocol "file"]\nallow = always\n[uploadpack]\nallowFilter = true\n')


@pytest.fixture
def empty(tmp_path, git):
    return ForkedProject.create(tmp_path / "project")


def clone(project, *options):
    project.git("clone", "--quiet", *options, f"file://{project.root}", "../clone")
    copy = ForkedProject(project.root.parent / "clone")
    copy.write(".env", "KEY=first-secret\n")
    copy.write("node_modules/pad/index.js", "pad\n")
    return copy


def exercise(project, **options):
    """All that a repository of any kind must allow, with a gc in the middle."""
    project.write("untracked", "before\n")
    before = project.state()
    round_trip(project, WORK, **options)
    after, saved = project.state(), project.json("save", "after", **options)
    assert project.state() == after
    assert project.git("show", f"{saved['ref']}:src/app.py").endswith("edited\nunstaged")
    assert project.git("show", f"{saved['ref']}^2:src/app.py").endswith("edited")
    assert "\n+unstaged\n" in project.ckpt("diff", "before", "after", **options).stdout
    assert [each["name"] for each in project.json("list", **options)] == ["after", "before"]
    assert project.json("scope", "--", ".env", **options)["paths"][0]["tier"] == "vault"

    project.git("commit", "--quiet", "-m", "work")
    project.git("gc", "--quiet", "--prune=now")
    project.ckpt("restore", "before", "--head", **options)
    assert project.state() == before
    assert project.git("status", "--porcelain", "--untracked-files=all") == "?? untracked"
    project.assert_sound()


# Formats


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_object_formats_loose_and_packed(tmp_path, object_format):
    project = ForkedProject.create(tmp_path / "project", f"--object-format={object_format}").populate()
    exercise(project)
    round_trip(project, "mkdir many; for n in $(seq 250); do echo $n > many/$n; done", "packed")
    project.assert_sound()


@only_on_current_git
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_reftable_with_500_refs_and_a_linked_worktree(tmp_path, object_format):
    options = "--ref-format=reftable", f"--object-format={object_format}"
    project = ForkedProject.create(tmp_path / "project", *options).populate()
    project.git("update-ref", "--stdin", stdin="".join(f"create refs/heads/b{n} HEAD\n" for n in range(500)))
    branches = project.git("for-each-ref", "refs/heads")
    exercise(project)
    assert project.git("for-each-ref", "refs/heads") == branches
    project.git("worktree", "add", "--quiet", "../linked")
    exercise(ForkedProject(tmp_path / "linked").populate())


@only_on_current_git
def test_refs_migrated_to_reftable_keep_their_checkpoints(project):
    entry = project.run("echo automatic > README.md")
    project.run("echo later > README.md")
    project.sh("git refs migrate --ref-format=reftable; git gc -q --prune=now")
    project.ckpt("restore", entry["id"])
    assert project.read("README.md") == "automatic\n"


INDEXES = {
    "split": "git config core.splitIndex true; git update-index --split-index; git add -u",
    "v4": "git config feature.manyFiles true; git update-index --index-version 4 --untracked-cache; git status",
}


@pytest.mark.parametrize("kind", INDEXES)
def test_split_and_v4_indexes(project, kind):
    project.write(f"a/{'long' * 35}/{'name' * 35}", "a long prefix for the next entry to strip\n")
    project.commit()
    project.sh(INDEXES[kind])
    before = gits_own(project)
    project.ckpt("run", "true")
    after = gits_own(project)  # whoever reads a split index refreshes its shared part's mtime
    assert (after.keys(), after["index"]) == (before.keys(), before["index"])
    exercise(project)
    assert (project / ".git/index").read_bytes()[7] == (4 if kind == "v4" else 2)


def test_index_flags_come_back(project):
    project.sh("echo new | tee intended 'build'; : > empty; git add empty; git add -Nf intended build; ln -s a link")
    project.sh("git add -N link; git update-index --assume-unchanged README.md; echo hidden > README.md")
    project.sh("git update-index --skip-worktree src/app.py; echo hidden too > src/app.py")
    round_trip(project, "rm .git/index; git reset -q --hard; git add -A")


def test_a_missing_index(project):
    round_trip(project, "rm .git/index")


@pytest.mark.parametrize(("file", "content"), [("index", ""), ("index", "junk" * 20), ("refs/heads/main", "")])
def test_what_a_power_cut_does_to_git_is_refused_with_a_way_out(project, file, content):
    project.sh("echo staged > README.md; git add -A; git commit -qm second; echo again > README.md; git add -A")
    before = project.state()
    project.ckpt("save", "before")
    project.sh("rm -r src")
    project.write(f".git/{file}", content)
    refusal = project.ckpt("restore", "before", status=1).stderr
    assert f"remove '{project.root}/.git/{file}'" in refusal
    (project / f".git/{file}").unlink()
    project.ckpt("restore", "before", "--head")
    assert project.state() == before


def test_names_that_differ_in_case_under_ignore_case(project):
    project.sh(
        "echo lower > readme.md; mkdir SRC; echo upper > SRC/app.py; git add -A; git config core.ignoreCase true"
    )
    round_trip(project, "git rm -qrf readme.md SRC; git mv README.md Readme.md")


# Clones


@pytest.mark.parametrize("option", ["--depth=1", "--shared", "--separate-git-dir=../elsewhere"])
def test_shallow_borrowing_and_separate_clones(project, option):
    project.commit("second")
    project.git("clone", "--quiet", option, project.root if option == "--shared" else f"file://{project.root}", "../c")
    exercise(ForkedProject(project / "../c").populate())


def test_a_checkpoint_outlives_a_shallow_fetch_that_replaces_its_head(project):
    project.commit("second")
    shallow = clone(project, "--depth=1")
    before = shallow.state()
    shallow.ckpt("save", "before")
    project.write("README.md", "upstream\n")
    project.commit("third")
    shallow.sh("git fetch -q --depth=1; git reset -q --hard origin/main; git reflog expire --expire=now --all")
    shallow.git("gc", "--quiet", "--prune=now")
    shallow.ckpt("restore", "before", "--head")
    assert shallow.state() == before
    shallow.assert_sound()


def spy(home, name, then=""):
    """A program that leaves its name in `~/ran`."""
    return str(ForkedProject(home).write(f"spies/{name}", f'#!/bin/sh\necho {name} >> "{home}/ran"\n{then}\n', 0o755))


@pytest.mark.parametrize("options", ["blob:none", "tree:0", "blob:none --sparse", "tree:0 --sparse"])
def test_a_partial_clone_needs_no_remote(project, home, options):
    project.write("src/app.py", "a newer version\n")
    project.write("far/away/file", "never fetched, if the checkout is sparse\n")
    project.commit()
    partial = clone(project, *f"--filter={options}".split())
    if "sparse" in options:
        partial.git("sparse-checkout", "set", "src")
    shutil.rmtree(project.root)
    partial.git("config", "remote.origin.uploadpack", spy(home, "fetch", "exit 1"))
    round_trip(partial, "echo edited > src/app.py; git update-index src/app.py; rm README.md .env")
    for command in (["diff", "before"], ["show", "before"], ["scope"], ["log"]):
        partial.ckpt(*command)
    assert not (home / "ran").exists()
    partial.assert_sound()


@pytest.mark.parametrize("options", ["--cone", "--cone --sparse-index", "--no-cone"])
def test_a_sparse_checkout(project, options):
    project.write("far/away/file", "outside the checkout\n")
    project.commit()
    patterns = ["/*", "!/far"] if options == "--no-cone" else ["src"]
    project.git("sparse-checkout", "set", *options.split(), *patterns)
    assert project.git("diff", "--name-status", "HEAD", project.json("save", "narrow")["ref"]) == ""
    project.ckpt("drop", "narrow")
    exercise(project)
    assert not (project / "far").exists()


def test_a_sparse_checkout_that_was_widened(project):
    project.write("far/away/file", "outside the checkout\n")
    project.commit()
    project.git("sparse-checkout", "set", "src")
    before = project.snapshot()
    project.ckpt("save", "narrow")
    project.sh("git sparse-checkout add far; echo edited > far/away/file")
    project.ckpt("restore", "narrow")
    assert (project.snapshot(), project.git("status", "--porcelain")) == (before, "")
    project.ckpt("undo")
    assert project.git("status", "--porcelain") == " M far/away/file"


# Worktrees


@pytest.mark.parametrize("main", ["ordinary", "bare"])
def test_a_linked_worktree(project, tmp_path, main):
    if main == "bare":
        project.git("clone", "--quiet", "--bare", ".", "../bare")
        project = ForkedProject(tmp_path / "bare")
        assert "bare repository" in project.ckpt("save", status=1).stderr
    project.git("worktree", "add", "--quiet", "../linked")
    head, linked = project.head(), ForkedProject(tmp_path / "linked").populate()
    exercise(linked)
    entry = linked.run("echo automatic > README.md")
    linked.run("echo later > README.md")
    project.git("gc", "--quiet", "--prune=now")
    linked.ckpt("restore", entry["id"])
    assert (linked.read("README.md"), project.head()) == ("automatic\n", head)


def test_a_removed_worktree_leaves_its_work_and_its_name_starts_afresh(project):
    project.git("worktree", "add", "--quiet", "--detach", "../linked")
    linked = ForkedProject(project / "../linked")
    linked.run("echo work > README.md; echo secret > .env")
    files, saved = linked.snapshot(), linked.json("save", "work")
    project.sh("git worktree remove -f ../linked; git gc -q --prune=now; git worktree add -q --detach ../linked")
    assert linked.json("log") == linked.json("list") == []
    linked.ckpt("undo", status=1)
    linked.ckpt("restore", saved["ref"])
    assert linked.snapshot() == files


def test_a_worktree_inside_the_workspace_is_left_alone(project):
    project.ckpt("save", "before")
    project.sh("git worktree add -q trees/inner; echo work > trees/inner/README.md; echo edited > README.md")
    inner = snapshot(project / "trees/inner", times=True)
    assert any(note.startswith("'trees' stays") for note in project.json("restore", "before")["notes"])
    assert (snapshot(project / "trees/inner", times=True), project.read("README.md")) == (inner, "# project\n")


# Submodules and nested repositories

UNCOMMITTED = "echo staged > README.md; git add README.md; echo unstaged > README.md; echo new > new; echo key > .env"


def add_inner(project, kind):
    if kind == "submodule":
        library, deeper = (ForkedProject.create(project / f"../{name}").populate() for name in ("library", "deeper"))
        library.git("submodule", "--quiet", "add", deeper.root, "deeper")
        library.commit()
        project.git("submodule", "--quiet", "add", library.root, "inner")
        project.git("submodule", "--quiet", "update", "--init", "--recursive")
        project.commit()
        return ForkedProject(project / "inner")
    inner = ForkedProject.create(project / ("build/inner" if kind == "ignored" else "inner")).populate()
    if kind == "gitlink":
        project.commit()
    return inner


@pytest.mark.parametrize("kind", ["submodule", "untracked", "ignored", "gitlink"])
def test_an_inner_repository_comes_back_with_its_uncommitted_work(project, kind):
    inner = add_inner(project, kind)
    inner.sh(f"{UNCOMMITTED}; git commit -q --allow-empty --only -m unpushed")
    before, status = inner.state(), project.git("status", "--porcelain")
    project.ckpt("save", "before")

    inner.sh("echo again > README.md; rm -r new src .env")
    project.ckpt("restore", "before")
    assert inner.state() == before

    shutil.rmtree(inner.root)
    project.ckpt("restore", "before")
    assert (inner.state(), project.git("status", "--porcelain")) == (before, status)
    assert "unstaged" not in project.objects()
    for each in (inner, project, *[ForkedProject(inner / "deeper")] * (kind == "submodule")):
        each.assert_sound()


@pytest.mark.parametrize("kind", ["submodule", "untracked"])
def test_an_inner_repositorys_commits_are_never_rewound(project, kind):
    inner = add_inner(project, kind)
    project.ckpt("save", "before")
    inner.write("README.md", "committed\n")
    tip = inner.commit()
    assert gaps_of(project.json("restore", "before", status=3)) == [("nested", "inner/.git")]
    assert (inner.head()[0], inner.read("README.md")) == (tip, "# project\n")
    inner.assert_sound()


def test_a_new_nested_repository_goes_whole_and_comes_back_whole(project):
    add_inner(project, "submodule")
    round_trip(project, f"git clone -q --recursive . vendor/clone; cd vendor/clone; {UNCOMMITTED}")
    ForkedProject(project / "vendor/clone/inner/deeper").assert_sound()


def test_a_nested_git_neither_goes_nor_comes_without_its_directory(project):
    project.ckpt("save", "plain")
    project.sh("cd src; git init -q; git add .; git commit -qm inner")
    project.ckpt("save", "nested")
    assert gaps_of(project.json("restore", "plain", status=3)) == [("nested", "src/.git")]
    ForkedProject(project / "src").assert_sound()
    shutil.rmtree(project / "src/.git")
    assert gaps_of(project.json("restore", "nested", status=3)) == [("nested", "src/.git")]


def test_a_submodule_whose_git_directory_is_gone_is_a_gap(project):
    inner = add_inner(project, "submodule")
    inner.sh(UNCOMMITTED)
    files = inner.snapshot()
    project.ckpt("save", "before")
    project.sh("git rm -qf inner; rm -rf .git/modules")
    assert ("nested", "inner/.git") in gaps_of(project.json("restore", "before", status=3))
    assert inner.snapshot() == files


def test_a_submodule_that_moved_on_before_it_was_removed_is_a_gap(project):
    inner = add_inner(project, "submodule")
    project.ckpt("save", "before")
    inner.commit()
    shutil.rmtree(inner.root)
    for options in (["--dry-run"], []):
        assert gaps_of(project.json("restore", "before", *options, status=3)) == [("nested", "inner/.git")]


def test_a_submodule_comes_back_after_deinit(project):
    inner = add_inner(project, "submodule")
    inner.sh(UNCOMMITTED)
    before = inner.state()
    project.ckpt("save", "before")
    project.git("submodule", "--quiet", "deinit", "--force", "inner")
    project.ckpt("restore", "before")
    assert inner.state() == before


def test_a_submodule_is_a_workspace_of_its_own(project):
    inner, head = add_inner(project, "submodule").populate(), project.head()
    exercise(inner)
    assert (project.head(), project.json("list")) == (head, [])


# Conversions


def test_a_large_lfs_file_that_changes_often(project, home, needs):
    lfs = needs("git-lfs")
    project.sh("git lfs install --local; git lfs track '*.bin'; head -c 5000000 /dev/urandom > model.bin")
    project.commit()
    for key in ("clean", "smudge", "process"):
        project.git("config", f"filter.lfs.{key}", f"{spy(home, key, f'exec {lfs} filter-process')}")
    store, size, versions = snapshot(project / ".git/lfs"), len(project.objects()), {}
    for name in ("one", "two", "three"):
        project.sh("head -c 5000000 /dev/urandom > model.bin; head -c 50000 /dev/urandom > small.bin")
        versions[name] = project.snapshot()
        saved = project.json("save", name)
    project.ckpt("diff", "one")
    for name, files in versions.items():
        project.ckpt("restore", name)
        assert project.snapshot() == files
    assert project.git("rev-parse", f"{saved['ref']}:model.bin") == project.git("rev-parse", "HEAD:model.bin")
    assert snapshot(project / ".git/lfs") == store
    assert len(project.objects()) < size + 20_000
    assert not (home / "ran").exists()


def test_the_plain_text_of_an_encrypted_file_never_reaches_git(project):
    project.sh("for step in clean smudge; do git config filter.crypt.$step 'tr a-z n-za-m'; done")
    project.sh("echo 'keys filter=crypt' > .gitattributes; echo plaintext > keys")
    project.commit()
    round_trip(project, "echo plaintext again > keys; git add keys; rm .gitattributes")
    assert "plaintext" not in project.objects()


CONVERSIONS = {
    "autocrlf": "git config core.autocrlf true",
    "input": "git config core.autocrlf input",
    "eol": "echo '*.txt text eol=crlf' > .gitattributes",
    "ident": "echo '*.txt ident' > .gitattributes",
    "encoding": "echo '*.txt working-tree-encoding=ISO-8859-1' > .gitattributes",
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_no_conversion_touches_the_bytes(project, conversion):
    project.sh(CONVERSIONS[conversion])
    for name, content in {"crlf": "a\r\nb\r\n", "lf": "a\nb\n", "mixed": "a\r\nb\n", "id": "$Id: 1 $ \udce9"}.items():
        os.utime(project.write(f"{name}.txt", content), (1e9, 1e9))  # so the index vouches for each
    project.commit()
    project.git("config", "core.safecrlf", "true")
    round_trip(project, "git config core.safecrlf false; rm *.txt; git checkout -q .; echo c >> crlf.txt; git add -u")
    project.assert_sound()


# Operations in progress

OPERATIONS = {"merge": "merge side", "rebase": "rebase side", "cherry-pick": "cherry-pick side"}


def diverge(project):
    project.sh("git checkout -qb side; echo theirs | tee README.md added src/util.py; git add -A; git commit -qm side")
    project.sh("git checkout -q main; echo ours | tee README.md added; rm src/util.py; git add -A; git commit -qm main")


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_conflict_comes_back_and_can_be_finished(project, operation):
    diverge(project)
    project.git(*OPERATIONS[operation].split(), status=1)
    before = gits_own(project)
    project.ckpt("save")
    assert gits_own(project) == before
    round_trip(project, "echo badly | tee README.md added; git add -A")
    project.git("gc", "--quiet", "--prune=now")
    project.ckpt("restore", "before")
    assert project.git("diff", "--name-only", "--diff-filter=U").split() == ["README.md", "added", "src/util.py"]
    project.sh(f"echo well > README.md; git add -A; GIT_EDITOR=true git {operation} --continue")
    assert (project.git("show", "main:README.md"), project.git("status", "--porcelain")) == ("well", "")
    project.assert_sound()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_that_began_or_ended_since_is_a_gap(project, operation):
    diverge(project)
    clean = project.snapshot()
    project.ckpt("save", "clean")
    project.git(*OPERATIONS[operation].split(), status=1)
    conflicted = project.snapshot()
    project.ckpt("save", "conflicted")
    report = project.json("restore", "clean", status=3)
    assert (gaps_of(report), project.snapshot()) == ([("operation", None)], clean)
    assert f"git {operation} --quit" in report["gaps"][0]["reason"]
    project.git(operation, "--quit")
    assert gaps_of(project.json("restore", "conflicted", status=3)) == [("operation", None)]
    assert project.snapshot() == conflicted


@pytest.mark.parametrize("theirs", ["mkdir thing; echo in > thing/in", "ln -s a thing", "git clone -q . thing"])
def test_a_conflict_between_types_comes_back(project, theirs):
    project.sh(f"git checkout -qb side; {theirs}; git add -A; git commit -qm side; git checkout -q main; rm -rf thing")
    project.sh("echo file > thing; git add -A; git commit -qm main")
    project.git("merge", "--strategy=resolve", "side", status=None)
    assert project.git("ls-files", "--unmerged")
    round_trip(project, "rm -rf thing*; git add -A")
    project.assert_sound()


def test_a_conflict_below_a_merged_file_comes_back(project):
    blob = project.git("rev-parse", "HEAD:README.md")
    project.git("update-index", "--index-info", stdin=f"100644 {blob} 3\tREADME.md/in\n")
    round_trip(project, "git read-tree --empty")


def test_an_am_in_progress_is_called_by_its_name(project):
    diverge(project)
    project.ckpt("save", "clean")
    project.call("sh", "-c", "git format-patch --stdout main..side | git am -3", status=128)
    assert "git am --quit" in project.json("restore", "clean", status=3)["gaps"][0]["reason"]


# Settings and variables

SETTINGS = {
    "sizes": "core.bigFileThreshold=1 core.packedGitLimit=50m pack.windowMemory=1g core.compression=0",
    "extensions": "core.repositoryFormatVersion=1 extensions.worktreeConfig=true extensions.noop=true "
    "extensions.preciousObjects=true",
    "output": "color.ui=always core.abbrev=4 log.showSignature=true diff.noprefix=true diff.relative=true "
    "diff.renames=copies diff.context=0 status.showUntrackedFiles=no i18n.logOutputEncoding=ISO-8859-1",
    "file system": "core.ignoreCase=true core.symlinks=false core.trustCtime=false core.checkStat=minimal",
    "refs": "core.logAllRefUpdates=false transfer.hideRefs=refs/ckpt core.warnAmbiguousRefs=false",
    "shared": "core.sharedRepository=group core.createObject=rename core.fsyncMethod=batch",
    "safety": "safe.bareRepository=explicit submodule.recurse=true diff.ignoreSubmodules=all core.safecrlf=true",
    "old": "core.fsyncObjectFiles=true core.preferSymlinkRefs=true",
}


@pytest.mark.parametrize("group", SETTINGS)
def test_unusual_settings(project, group):
    for setting in SETTINGS[group].split():
        project.git("config", *setting.split("="))
    round_trip(project, WORK)
    assert "\n+unstaged\n" in re.sub(r"\x1b\[\d*m", "", project.ckpt("diff", "before").stdout)
    project.git("fsck", "--strict")  # it warns of some of these settings


def test_ignore_stat_does_not_leak_into_the_restored_index(project):
    project.git("config", "core.ignoreStat", "true")
    round_trip(project, "echo edited > README.md; git add README.md")


def test_a_branch_and_a_tag_with_confusing_names(project):
    project.sh('git checkout -qb "é\'\\$x"; git tag "é\'\\$x"; git update-ref refs/tags/HEAD HEAD; touch HEAD')
    before = project.state()
    project.run("git commit -q --allow-empty -m later")
    project.ckpt("undo")
    assert project.state() == before


def test_no_program_of_the_users_runs(project, home):
    project.sh("echo '* diff=spy merge=spy' > .gitattributes; echo '*.py filter=spy' >> .gitattributes")
    project.commit()
    project.sh("echo new > intended.py; git add -N intended.py; touch -d tomorrow src/*; git add -u src")
    for hook in ("pre-commit", "post-commit", "post-checkout", "reference-transaction", "post-index-change"):
        spy(home, hook, "exit 1")
    programs = "gpg.program core.fsmonitor diff.external diff.spy.textconv merge.spy.driver filter.spy.clean"
    settings = {key: spy(home, key, "exit 1") for key in [*programs.split(), "filter.spy.smudge", "hook.spy.command"]}
    settings |= {"core.hooksPath": f"{home}/spies", "commit.gpgSign": "true", "hook.spy.event": "reference-transaction"}
    for key, value in settings.items():
        project.git("config", "--file", home / "hostile", key, value)
    project.git("config", "include.path", home / "hostile")

    plain = "git -c core.fsmonitor= -c core.hooksPath=/dev/null -c filter.spy.clean=cat -c hook.spy.enabled=false"
    project.ckpt("save", "before")
    project.run(f"sed -i 1d src/app.py; {plain} add -A; {plain} commit -q --no-gpg-sign -m work")
    project.sh("echo later >> src/app.py")
    for command in (["diff", "before"], ["show", "2"], ["scope"], ["log"], ["undo"], ["restore", "before", "--head"]):
        project.ckpt(*command)
    assert project.read("src/app.py").endswith("line 20\n")
    assert not (home / "ran").exists()


VARIABLES = {
    "redirects": {
        "GIT_DIR": "{other}/.git",
        "GIT_INDEX_FILE": "{other}/.git/index",
        "GIT_OBJECT_DIRECTORY": "{other}/.git/objects",
        "GIT_COMMON_DIR": "{other}/.git",
        "GIT_QUARANTINE_PATH": "{other}",
        "GIT_NAMESPACE": "other",
        "GIT_CONFIG": "{other}/.git/config",
    },
    "noise": {
        "GIT_TRACE": "1",
        "GIT_TRACE2": "1",
        "GIT_GLOB_PATHSPECS": "1",
        "GIT_ICASE_PATHSPECS": "1",
        "GIT_COMMITTER_DATE": "nonsense",
        "GIT_AUTHOR_NAME": "",
        "GIT_EXTERNAL_DIFF": "false",
        "GIT_DIFF_OPTS": "-u0",
        "GIT_DEFAULT_HASH": "sha256",
        "GIT_INDEX_VERSION": "4",
        "LANGUAGE": "de",
        "TZ": "XXX-5:45",
    },
    "config": {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath", "GIT_CONFIG_VALUE_0": "{other}/hooks"},
    "in a hook": {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index", "GIT_PREFIX": "src/"},
    "explicit": {"GIT_DIR": "../.git", "GIT_WORK_TREE": ".."},
}


@pytest.mark.parametrize("group", VARIABLES)
def test_git_variables(project, tmp_path, group):
    other = ForkedProject.create(tmp_path / "other")
    other.write("hooks/reference-transaction", "#!/bin/sh\nexit 1\n", 0o755)
    before = snapshot(other / ".git", times=True)
    env = {name: value.format(other=other.root) for name, value in VARIABLES[group].items()}
    round_trip(project, WORK, env=env, cwd="src")
    assert snapshot(other / ".git", times=True) == before
    assert project.git("for-each-ref", "--format=%(refname)", "refs/ckpt/saved") == "refs/ckpt/saved/before"
    project.assert_sound()


def test_objects_that_only_a_variable_provides(project, tmp_path):
    """A checkpoint made under it must not leave refs that are broken without it."""
    other = ForkedProject.create(tmp_path / "other")
    other.git("hash-object", "-w", "--stdin", stdin="new\n")
    project.write("new", "new\n")
    project.ckpt("save", env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(other / ".git/objects")})
    project.assert_sound()


def test_a_save_from_a_commit_hook(project):
    project.write(".git/hooks/pre-commit", "#!/bin/sh\nexec git ckpt save hooked\n", 0o755)
    project.write("README.md", "committed\n")
    project.git("commit", "--quiet", "--all", "-m", "work")
    assert project.git("show", "refs/ckpt/saved/hooked:README.md", "HEAD:README.md") == "committed\ncommitted"
    assert project.git("status", "--porcelain") == ""


def test_replaced_objects_are_not_followed(project):
    project.sh("git replace $(git rev-parse HEAD:README.md) $(git rev-parse HEAD:src/util.py)")
    round_trip(project, "echo edited > README.md")


# Places


@pytest.mark.parametrize("how", ["mv", "cp -r"])
def test_a_workspace_that_was_moved_or_copied(project, tmp_path, how):
    add_inner(project, "submodule").sh(UNCOMMITTED)
    before = project.state()
    project.run("echo edited > README.md")
    project.sh(f"cd ..; {how} project moved")
    moved = ForkedProject(tmp_path / "moved")
    assert changes_of(moved.json("undo")) == {"README.md": "modify"}
    assert moved.state() == before
    assert how == "mv" or project.read("README.md") == "edited\n"


def test_a_linked_worktree_that_was_moved(project, tmp_path):
    project.git("worktree", "add", "--quiet", "../linked")
    ForkedProject(tmp_path / "linked").run("echo edited > README.md")
    project.git("worktree", "move", "../linked", "../moved")
    assert changes_of(ForkedProject(tmp_path / "moved").json("undo")) == {"README.md": "modify"}


def test_a_workspace_reached_through_a_symlink(project, tmp_path):
    (tmp_path / "link").symlink_to("project")
    (tmp_path / "deep").symlink_to("project/src")
    round_trip(ForkedProject(tmp_path / "link"), WORK)
    for path in ("app.py", "../src/app.py", tmp_path / "link/src/app.py", project / "src/app.py"):
        report = ForkedProject(tmp_path / "deep").json("restore", "before", "--dry-run", "--", path)
        assert changes_of(report) == {"src/app.py": "modify"}


@pytest.mark.parametrize("link", ["mv .git ../git; ln -s ../git .git", "mv .git/objects ..; ln -s ../../objects .git"])
def test_a_git_directory_behind_a_symlink(project, link):
    project.sh(link)
    exercise(project)


@pytest.mark.linux("file names that are not UTF-8")
def test_a_workspace_with_an_odd_name(tmp_path):
    exercise(ForkedProject.create(tmp_path / 'it\'s: "$a" *\n\udcff漢 ').populate())


def test_from_a_directory_that_the_restore_removes(project):
    project.ckpt("save", "before")
    project.write("new/deep/file", "new\n")
    project.sh("cd new/deep; git ckpt restore before; git ckpt undo")
    assert project.read("new/deep/file") == "new\n"
