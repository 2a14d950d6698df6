"""`status`: am I protected, what would undo do, and what stands?"""

import re

from inprocess import in_process  # noqa: F401


def screen(project, *options):
    return re.sub(r"(?m)^((?:Disk|Spare) +).*", r"\1...", project.ckpt("status", *options).stdout)


def test_a_repository_that_was_never_recorded_gets_no_store(project):
    assert screen(project) == (
        "Recording  off: hooks do nothing here until 'git ckpt enable'\n"
        "Undo       there is no checkpoint yet\n"
        "Saved      nothing yet: 'git ckpt save NAME' keeps a checkpoint for good\n"
    )
    assert not (project / ".git/ckpt").exists()
    assert (project.json("status")["enabled"], screen(project, "-q")) == (False, "")


def test_one_screen(project, tmp_path, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.commands.status.ago", lambda _: "just now")
    project.git("init", "--quiet", "--bare", tmp_path / "remote")
    project.git("branch", "side")
    project.ckpt("install", "claude")
    project.ckpt("enable")
    project.ckpt("save", "start")
    push = project.json("run", "--", "git", "push", "-q", "../remote", "main")["id"]
    accident = project.run("rm .env; git branch -qD side")["id"]
    project.write("README.md", "edited")
    before = project.snapshot(times=True)

    assert screen(project) == (
        "Recording  not this terminal: see 'git ckpt init -h'\n"
        "           claude, not heard from yet\n"
        f"Undo       would take back #{accident} (just now) sh -c 'rm .env; git branch -qD side'\n"
        "           .env, branch side\n"
        "Saved      start (just now); 2 paths changed since\n"
        "           .env, README.md\n"
        f"Effects    #{push} git push -q ../remote main\n"
        "Disk       ...\n"
        "Spare      ...\n"
    )
    assert screen(project, "-q") == f"Effects    #{push} git push -q ../remote main\n"
    status = project.json("status")
    assert (status["enabled"], status["changed"], status["problems"]) == (True, [".env", "README.md"], [])
    assert project.snapshot(times=True) == before
    assert status["undo"] == project.json("undo")["taken_back"] == [accident]


def test_problems(project):
    project.ckpt("install", "claude")
    project.configure('scope.watch = ["node_modules"]')
    project.ckpt("save")
    (project / ".claude/settings.local.json").unlink()
    project.write(".ckpt.toml", "[scope")
    problems = project.json("status")["problems"]
    assert problems[0] == "claude's settings no longer have our hooks; 'git ckpt install claude' puts them back"
    assert problems[1].startswith("'node_modules' (24 B) is not stored")
    assert ".ckpt.toml" in problems[2] and len(problems) == 3


def test_a_state_that_could_not_be_captured(project):
    project.configure('[[state]]\nname = "db"\ncapture = "echo no route >&2; exit 1"\nrestore = "cat"\n')
    project.ckpt("save")
    (problem,) = project.json("status")["problems"]
    assert "'db'" in problem and "no route" in problem


def test_an_outside_deletion_that_a_refusal_names_can_be_undone(project):
    project.ckpt("save")
    (project / "README.md").unlink()
    refusal = project.json("undo", status=1)
    project.ckpt("undo", re.search(r"undo (\d+)", refusal["hints"][0])[1])
    assert project.read("README.md") == "# project\n"
