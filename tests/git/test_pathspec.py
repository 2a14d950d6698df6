import os
import random

import pytest

from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec

FILES = [
    *("a.c", "B.C", "ab", "1", "x*", "]", "src.c/inner", "src/a.c", "src/b.h", "src/a/b/c.c", "src/ab/a"),
    *("app/[id]/page.ts", "app/[id]/a/b.ts", "app/i/page.ts", "app/d/a.c"),
]
SPECS = [
    *(".", "src", "src/", "sr", "*.c", "*", "s*c", "src/*", "*/a", "?", "x\\*", "x*", "./src/../ab", "*.ts"),
    *("[a-c].c", "[!a].?", "[^a]*", "[]]", "[[:digit:]]", "[[:upper:]]*", "[z-a]", "[", "app/[id]", "**/a.c"),
    *(":(glob)*", ":(glob)**/*.c", ":(glob)src/**", ":(glob)src/*", ":(glob)s**c", ":(glob)src[!x]a.c", "src/*/"),
    *(":(icase)b.c", ":(icase)*.c", ":(literal)x*", ":/src", ":/", ":(top)*.h", ":!*.c", ":^src", ":(exclude)a"),
]


@pytest.fixture
def tree(empty):
    for path in FILES:
        empty.write(path, "")
    empty.git("add", ".")
    return empty


def disagreement(tree, specs, directory):
    expected = set(filter(None, tree.git("ls-files", "-z", "--full-name", "--", *specs, cwd=directory).split("\0")))
    pathspec = Pathspec(specs, str(tree.root), str(tree / directory))
    found = {path for path in FILES if pathspec.matches(path.encode())}
    assert all(pathspec.may_match_below(os.path.dirname(path).encode()) for path in found if "/" in path)
    return found ^ expected


@pytest.mark.parametrize("directory", ["", "src", "app/[id]"])
def test_each_spec_agrees_with_git(tree, directory):
    assert {spec: wrong for spec in SPECS if (wrong := disagreement(tree, [spec], directory))} == {}


def test_random_combinations_agree_with_git(tree):
    rng = random.Random(0)
    for _ in range(60):
        specs = [":/1", *rng.sample(SPECS, 2), ":!" + rng.choice([spec for spec in SPECS if spec[0] != ":"])]
        assert not disagreement(tree, specs, rng.choice(["", "src"])), specs


def test_absolute_paths_also_through_a_symlink(tree, tmp_path):
    (tmp_path / "link").symlink_to(tree.root)
    for top in (tree.root, tmp_path / "link"):
        pathspec = Pathspec([f"{top}/src/*.h"], str(tree.root), str(tree / "app"))
        assert [path for path in FILES if pathspec.matches(path.encode())] == ["src/b.h"]


@pytest.mark.parametrize(
    ("spec", "message"), [("", "empty string"), ("../x", "outside"), ("/etc", "outside"), (":(attr:a)x", "magic")]
)
def test_refusals(tmp_path, spec, message):
    with pytest.raises(CkptError, match=message):
        Pathspec([spec], str(tmp_path), str(tmp_path))
