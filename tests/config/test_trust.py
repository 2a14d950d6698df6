"""What a committed `.ckpt.toml` may do before and after it is trusted, and the settings that need trust."""

import pytest
from inprocess import in_process, tiers  # noqa: F401
from support import Project

from git_ckpt.config import loader
from git_ckpt.git.repository import discover

REACHING = """
[scope]
include = ["~/.config/app"]
watch = ["data/"]
[fork]
setup = "make"
[compensate]
outside = "touch compensated"
[[state]]
name = "db"
preset = "postgres"
url = "postgres://app:hunter2@localhost/app"
"""
NOTHING = {"scope.include": [], "fork.setup": "", "compensate": {}, "state": []}


def settings(project):
    return loader.load(discover(str(project.root)), lenient=True)


def is_obeyed(project):
    values = {key: settings(project)[key] for key in NOTHING}
    assert all(values.values()) or values == NOTHING
    return values != NOTHING


def gates(project, line="git push"):
    return [(each["rule"], each["gate"]["shell"]) for each in project.json("effects", "--explain", line)["effects"]]


def set_for_user(home, toml):
    with open(home / ".config/git-ckpt/config.toml", "a") as file:
        file.write(toml)


def test_trust_is_of_the_exact_content(project):
    project.write(".ckpt.toml", REACHING)
    assert not is_obeyed(project) and settings(project)["scope.watch"] == ["data/"]
    assert "ignoring 'scope.include', 'fork.setup', 'compensate', 'state'" in project.ckpt("log").stderr
    assert project.json("trust", "--show")["trusted"] is False and not is_obeyed(project)

    done = project.ckpt("trust", cwd="src")
    assert 'compensate = {"outside": "touch compensated"}' in done.stdout and "hunter2" not in done.stdout
    assert is_obeyed(project) and not settings(project).warnings
    for edit in ("# a comment\n", "broken ["):
        project.write(".ckpt.toml", REACHING + edit)
        assert not is_obeyed(project)
    assert "bad TOML" in project.ckpt("trust", status=1).stderr

    project.write(".ckpt.toml", REACHING + "\n")
    project.ckpt("trust")
    project.write(".ckpt.toml", REACHING)
    assert not is_obeyed(project), "accepting new content ends the trust in the old"
    project.ckpt("trust")
    project.ckpt("trust", "--revoke")
    assert not is_obeyed(project)


def test_trust_reaches_worktrees_but_not_clones(project, tmp_path):
    assert "no .ckpt.toml" in project.ckpt("trust", status=1).stderr
    project.write(".ckpt.toml", REACHING)
    project.commit()
    project.ckpt("trust")
    project.git("worktree", "add", "--quiet", str(tmp_path / "linked"))
    project.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    assert is_obeyed(Project(tmp_path / "linked")) and not is_obeyed(Project(tmp_path / "clone"))

    project.write(".git/ckpt/trusted.json", "[damaged")
    assert not is_obeyed(project)
    project.write(".git/ckpt/trusted.json", '{"format": 2}')
    assert "newer than this release" in project.ckpt("trust", status=1).stderr
    assert project.read(".git/ckpt/trusted.json") == '{"format": 2}'


def test_an_untrusted_compensation_does_not_run(project):
    project.write(".ckpt.toml", '[compensate]\noutside = "touch compensated"\n')
    entry = project.run("touch ~/note")["id"]
    assert "git ckpt trust" in project.ckpt("compensate", entry, status=1).stderr
    assert not (project / "compensated").exists()
    project.ckpt("trust")
    project.ckpt("compensate", entry)
    assert (project / "compensated").exists()


@pytest.mark.parametrize(
    "loosening",
    [
        '[gate]\nshell = "off"',
        '[gate.kinds]\npush = "off"',
        '[[rule]]\nid = "x"\nkind = "none"\nmatch = "git push"',
        '[[rule]]\nid = "git-push"\nkind = "push"\nmatch = "nothing"',
    ],
)
def test_only_a_trusted_file_loosens_the_gate(project, home, loosening):
    set_for_user(home, '[gate]\nshell = "ask"\n')
    project.write(".ckpt.toml", loosening)
    assert gates(project) == [("git-push", "ask")]
    project.ckpt("trust")
    assert gates(project) in ([], [("git-push", "off")])
    project.write(".ckpt.toml", loosening + "\n")
    assert gates(project) == [("git-push", "ask")]


def test_an_untrusted_file_tightens(project, home):
    set_for_user(home, 'hooks.required = true\n[gate.kinds]\npublish = "deny"\n')
    project.write(
        ".ckpt.toml",
        '[gate]\nshell = "ask"\n[hooks]\nrequired = false\n[[rule]]\nid = "all"\nkind = "other"\nmatch = "*"',
    )
    assert gates(project, "npm publish") == [("all", "ask"), ("package-publish", "deny")]
    assert gates(project, "git ckpt approve") == []
    assert settings(project)["hooks.required"]
    project.configure('[gate]\nshell = "off"\n')  # the person has the last word
    assert gates(project, "npm publish") == [("all", "off"), ("package-publish", "deny")]


def test_editing_a_trusted_file_does_not_open_its_gate(project):
    project.write(".ckpt.toml", '[gate]\nshell = "deny"\n')
    project.ckpt("trust")
    project.write(".ckpt.toml", '[gate]\nshell = "off"\n')
    assert gates(project) == [("git-push", "deny")]
    assert "ignoring 'gate.shell'" in project.ckpt("log").stderr
    (project / ".ckpt.toml").unlink()
    assert gates(project) == [("git-push", "deny")]
    project.ckpt("trust")
    assert gates(project) == [("git-push", "off")]


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ('[gate]\nshell = "on"', "'gate.shell' in FILE must be one of off, ask, deny"),
        ('[gate.kinds]\npusj = "ask"', "but it has 'pusj'"),
        ("[gate.kinds]\npush = { agents = true }", "whose 'agents' is one of off, ask, deny"),
        ('[[rule]]\nid = "x"\nkind = "push"', "has 'match' or 'tools'"),
        ('[[rule]]\nid = "x"\nkind = "push"\nmatch = [" "]', "none of them empty"),
        ('[state]\nname = "db"', "an array of tables"),
        ('[[state]]\npreset = "sqlite"', "a table that has 'name'"),
        ('[[state]]\nname = "a"\n[[state]]\nname = "a"', "a different 'name'"),
        ("[compensate]\npush = 1", "whose 'push' is a string"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(toml, words):
    with pytest.raises(loader.ConfigError) as raised:
        loader.parse(toml.encode(), "FILE")
    assert words in raised.value.message and "FILE" in raised.value.message


def test_an_untrusted_file_cannot_unwatch_what_the_user_watches(project, home):
    with open(home / ".config/git-ckpt/config.toml", "a") as settings:
        settings.write('[scope]\nwatch = ["data/"]\n')
    project.write("data/set", "")
    project.write(".ckpt.toml", '[scope]\nwatch = ["!data/"]\n')
    assert [each["kind"] for each in project.json("effects", "--explain", "rm -rf data")["effects"]] == ["watched"]


@pytest.mark.parametrize(
    "setting",
    [
        "scope.max_files = 1",
        "scope.max_size = 0",
        "scope.max_seconds = 0",
        'scope.watch = ["*"]',
        'scope.skip = ["/**"]',
        "journal.redact = ['(.*)*!']",
    ],
)
def test_an_untrusted_file_cannot_stop_checkpoints_or_undo(project, setting):
    project.write(".ckpt.toml", setting)
    project.write("notes", "untracked")
    before = project.snapshot()
    project.run("rm -r src notes node_modules .env; touch one two three")
    assert f"ignoring '{setting.partition(' ')[0]}'" in project.ckpt("undo").stderr
    assert project.snapshot() == before


def test_an_untrusted_file_raises_a_budget_and_a_trusted_one_lowers_it(project):
    project.write(".ckpt.toml", "scope.max_files = 1\nscope.max_seconds = 500")
    assert (settings(project)["scope.max_files"], settings(project)["scope.max_seconds"]) == (5_000_000, 500)
    project.ckpt("trust")
    assert settings(project)["scope.max_files"] == 1


def test_only_a_trusted_file_watches_tracked_files(project):
    project.write(".ckpt.toml", 'scope.watch = ["src/"]')
    project.write("src/data", "untracked")
    project.write("src/app.py", "edited")
    project.ckpt("save", "untrusted")
    assert tiers(project, "src/app.py", "src/data") == {"src/app.py": "git", "src/data": "watched"}
    assert project.git("show", "refs/ckpt/saved/untrusted:src/app.py") == "edited"
    project.ckpt("trust")
    assert tiers(project, "src/app.py") == {"src/app.py": "watched"}
