import os

import pytest
from inprocess import actions, all_objects, gaps, sh, tiers
from inprocess import in_process as in_process


def not_stored(project, *words):
    return [(each["path"], each["reason"]) for each in project.json("save", *words)["not_stored"]]


def test_each_path_has_a_tier_and_the_rule_that_chose_it(project):
    project.configure('[scope]\nwatch = ["data/"]\nskip = ["logs/"]\nlarge_file = "1k"')
    sh(project, "mkfifo pipe; git init -q lib; git worktree add -q other; echo '*.bin filter=x' > .gitattributes")
    project.write("large", "x" * 2000)
    expected = {
        "README.md": ("git", "tracked"),
        "new": ("git", "untracked, and not ignored"),
        ".env": ("vault", "ignored by .gitignore:1:.env"),
        "node_modules/pad/index.js": ("vault", "ignored by .gitignore:2:node_modules/"),
        "large": ("vault", "untracked, and larger than scope.large_file"),
        "a.bin": ("vault", "has a filter attribute"),
        "lib/f": ("vault", "in a nested repository"),
        "data/set": ("watched", "matches scope.watch 'data/'"),
        "pipe": ("watched", "a FIFO, socket or device"),
        "logs/a": ("skipped", "matches scope.skip 'logs/'"),
        "src/__pycache__/a.pyc": ("skipped", "a built-in cache"),
        ".README.md.swp": ("skipped", "an editor's state"),
        "other/README.md": ("skipped", "another worktree"),
        ".git/config": ("skipped", "the git directory is never covered"),
    }
    for path in expected:
        if not (project / path).exists():
            project.write(path, "x")
    found = project.json("scope", "--", *(f"../{path}" for path in expected), "nothing", cwd="src")["paths"]
    assert {each["path"]: (each["tier"], each["reason"]) for each in found} == {
        **expected,
        "src/nothing": ("absent", "not there"),
    }
    assert project.json("log") == []


def test_scope_is_computed_from_the_checkpoint(project):
    project.ckpt("save", "a")
    sh(project, "rm .env; mkdir __pycache__")
    lines = project.ckpt("scope", "a").stdout.split("\n")
    assert lines[:9] == [
        f"Checkpoint a covers git state, HEAD (main at {project.git('rev-parse', 'HEAD')[:7]}), and:",
        "",
        "  git      4 files, 203 B: restored exactly",
        "  vault    2 files, 41 B: restored exactly, on this machine",
        "             node_modules/ (1 file, 24 B): ignored",
        "             .env (17 B): ignored",
        "  watched  nothing",
        "  skipped  nothing",
        "",
    ]
    document = project.json("scope")
    assert lines[10].startswith("Spare: ")
    assert lines[lines.index("Never covered:") :] == [
        "Never covered:",
        *(f"  - {each}" for each in document["not_covered"]),
        "",
    ]
    assert [tier["files"] for tier in document["tiers"].values()] == [4, 1, 0, 1]
    for word in ("backup", "reflogs", "processes", "environment", "beyond", "owners", "hard links", "mmap"):
        assert word in " ".join(document["not_covered"])
    assert project.ckpt("scope", "a", "--", ".env").stdout == "vault    .env: ignored by .gitignore:1:.env\n"


def test_built_in_caches(project):
    project.configure('scope.capture = ["kept/.next/"]')
    skipped = [".mypy_cache/a", ".next/a", ".turbo/a", "node_modules/.cache/a", "rust/target/debug/a"]
    stored = [".venv/CACHEDIR.TAG", "java/target/a", "node_modules/pad/.next/a", "rust/Cargo.toml", "kept/.next/a"]
    for path in skipped + stored:
        project.write(path, "Signature: 8a477f597d28d172789f06886806bc55")
    assert [path for path, tier in tiers(project, *skipped, *stored).items() if tier == "skipped"] == skipped


def test_a_tracked_file_is_never_skipped_or_ignored(project):
    project.configure('scope.skip = ["logs/", "README.md"]')
    paths = ["logs/keep", "__pycache__/keep", "node_modules/pad/keep", "README.md"]
    for path in [*paths, "logs/noise"]:
        project.write(path, "x")
    project.ckpt("save")
    project.git("add", "--force", *paths)
    project.ckpt("save", "a")
    assert tiers(project, *paths, "logs/noise") == {**dict.fromkeys(paths, "git"), "logs/noise": "skipped"}
    saved = project.snapshot()
    sh(project, f"rm {' '.join(paths)}")
    project.ckpt("restore", "a")
    assert project.snapshot() == saved


@pytest.mark.parametrize("meanwhile", ["true", "mv .env node_modules ..", "rm .git/ckpt/table"])
def test_a_path_stays_in_the_vault_until_it_is_tracked(project, meanwhile):
    project.ckpt("save")
    project.run(f"rm .gitignore; {meanwhile}")
    project.write(".env", "KEY=next-secret")
    project.write("node_modules/new", "next-package")
    project.ckpt("save")
    assert "-secret" not in all_objects(project) and "next-package" not in all_objects(project)
    project.git("add", ".env")
    assert tiers(project, ".env", "node_modules/new") == {".env": "git", "node_modules/new": "vault"}


def test_a_filtered_file_keeps_the_indexs_pointer_in_the_tree(project):
    sh(project, "git config filter.hide.clean cksum; echo '*.key filter=hide' > .gitattributes; echo plain1 > a.key")
    project.commit()
    project.write("a.key", "plain2")
    project.ckpt("save", "a")
    assert project.git("rev-parse", "refs/ckpt/saved/a:a.key") == project.git("rev-parse", ":a.key")
    project.run("rm .gitattributes; echo plain3 > a.key")
    project.ckpt("restore", "a")
    assert project.read("a.key") == "plain2" and "plain" not in all_objects(project)


def test_new_files_over_eight_mebibytes_stay_out_of_git(project):
    sh(project, "truncate -s 8M at; truncate -s 8388609 over tracked; git add tracked")
    assert tiers(project, "at", "over", "tracked") == {"at": "git", "over": "vault", "tracked": "git"}


def test_a_root_over_its_budget_is_watched_and_save_says_so(project):
    project.configure('scope.max_size = "4 KiB"')
    for name in "abc":
        project.write(f"build/{name}", name * 2048)
    assert project.ckpt("save", "a").stdout.split("\n")[1:] == [
        "Not stored:",
        "  build/ (6 KiB): larger than scope.max_size",
        "",
    ]
    project.ckpt("restore", "a", "--strict")
    sh(project, "rm -r build")
    report = project.json("restore", "a", status=3)
    assert gaps(report) == [("watched", "build")] and "clean build" in report["gaps"][0]["reason"]


@pytest.mark.parametrize("remedy", ["scope.max_size = '1 MiB'", "scope.max_size = '4k'\nscope.capture = ['build/']"])
def test_the_setting_that_would_store_it_does(project, remedy):
    project.configure('scope.max_size = "4 KiB"')
    project.write("build/a", "x" * 5000)
    assert not_stored(project, "a") == [("build", "larger than scope.max_size")]
    project.configure(remedy)
    assert not_stored(project) == []
    project.ckpt("restore", "a", "--strict")


def test_a_root_that_shrinks_is_stored_again(project):
    project.configure('scope.max_size = "4 KiB"')
    for name in "abc":
        project.write(f"build/{name}", name * 2000)
    project.ckpt("save")
    (project / "build/c").unlink()
    assert not_stored(project) == []


def test_a_full_vault_thins_old_versions_before_it_demotes(project):
    project.configure('vault.max_size = "350 KiB"')
    project.write("build/out", os.urandom(100_000))
    project.ckpt("save", "kept")
    saved = project.snapshot()
    for _ in range(4):
        project.run("head -c 100000 /dev/urandom > build/out")
        assert tiers(project, "build/out") == {"build/out": "vault"}
    assert "thinned" in project.ckpt("restore", 2, status=3).stdout
    project.ckpt("restore", "kept")
    assert project.snapshot() == saved


@pytest.mark.parametrize(
    ("setting", "value"), [("vault.max_size", 0), ("vault.keep_free_percent", 100), ("scope.max_seconds", 0)]
)
def test_sources_and_small_files_are_stored_whatever_runs_out(project, setting, value):
    project.configure(f"{setting} = {value}")
    ((path, reason),) = not_stored(project, "a")
    assert path == "node_modules" and setting in reason
    sh(project, "rm -r .env src")
    assert actions(project.json("restore", "a")).keys() == {".env", "src/app.py", "src/util.py"}


def test_too_many_files_are_refused_with_the_way_out(project):
    project.configure("scope.max_files = 3")
    assert "scope.max_files" in project.ckpt("save", status=1).stderr
    assert project.json("list") == []


def test_what_a_package_ships_is_content_whatever_its_name(project):
    shipped = ["node_modules/pad/.DS_Store", "node_modules/pad/.idea/workspace.xml", "node_modules/pad/.index.js.swp"]
    for path in shipped:
        project.write(path, "shipped")
    project.ckpt("save", "before")
    sh(project, "rm -r node_modules")
    assert actions(project.json("restore", "before")).keys() >= set(shipped)
    assert [project.read(path) for path in shipped] == ["shipped"] * 3
