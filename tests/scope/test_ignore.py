"""Tiers follow git's ignore rules, and the patterns in our settings mean what they would in a .gitignore."""

import os
import random
from itertools import product

import pytest
from inprocess import in_process as in_process
from inprocess import sh, tiers

from git_ckpt.scope.tiers import Patterns

DIRECTORIES = ["", "a/", "b/", "a/b/", "a/b/a/", "b/c.log/"]
FILES = ["".join(parts) for parts in product(DIRECTORIES, ["x", "y.log", "Z1", "s p", "#n", "!m"])]
PARTS = ["a", "b", "x", "*", "**", "*.log", "?", "[a-x]", "[!a]*", "Z[[:digit:]]", "s\\ p", "\\#n", "\\!m", "y**g"]


def rule(rng):
    path = "/".join(rng.choices(PARTS, k=rng.choice([1, 1, 2, 3])))
    return rng.choice(["", "", "", "!"]) + rng.choice(["", "", "/"]) + path + rng.choice(["", "", "", "/", " "])


def ignored_by_git(project):
    answer = project.git("check-ignore", "-z", "--stdin", stdin="\0".join(FILES), status=None)
    return set(filter(None, answer.split("\0")))


@pytest.fixture
def tree(empty):
    for path in FILES:
        empty.write(path, path)
    return empty


@pytest.mark.parametrize("seed", range(8))
def test_tiers_agree_with_check_ignore(tree, seed):
    """Rules are only added, to the file of least weight, since what was once ignored stays in the vault."""
    rng = random.Random(seed)
    tree.git("add", *rng.sample(FILES, 3))
    for source in (".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude"):
        tree.write(source, rng.choice(["\n", "\r\n"]).join(rule(rng) for _ in range(3)))
    for _ in range(2):
        tree.ckpt("save")
        ignored = ignored_by_git(tree)
        assert tiers(tree, *FILES) == {path: "vault" if path in ignored else "git" for path in FILES}
        in_tree = tree.git("ls-tree", "-rz", "--name-only", "refs/ckpt/auto").split("\0")
        assert set(in_tree) & set(FILES) == set(FILES) - ignored
        tree.write("../home/.config/git/ignore", rule(rng).lstrip("!"))


def test_our_patterns_agree_with_check_ignore(tree):
    rng = random.Random(0)
    for rules in [["#n"], ["a/", "!a/x"], *([rule(rng) for _ in range(rng.randint(1, 4))] for _ in range(200))]:
        tree.write(".gitignore", "\n".join(rules))
        patterns = Patterns(rules)
        assert {path for path in FILES if patterns.covering(os.fsencode(path), False)} == ignored_by_git(tree), rules


def test_a_new_rule_moves_an_unchanged_file_to_the_vault(project):
    project.write("notes", "x")
    project.ckpt("save")
    project.write("../rules", "notes\n")
    sh(project, 'git config core.excludesFile "$PWD/../rules"')
    assert tiers(project, "notes") == {"notes": "vault"}
