"""A day of accidents in one repository, with two terminals, two agents, a watcher and an editor.

accidents.txt lists them. GIT_CKPT_TEST_ACCIDENTS=REGEX plays only those whose titles match. The accidents that
need a race or a wrong clock are tests of their own, below.
"""

import os
import re
import threading
import time

import pytest
from forked import ForkedProject
from shells import commands, enable
from working_day import TOOLS, Accident, Day, read_accidents

pytest_plugins = "shells"

CHOSEN = os.environ.get("GIT_CKPT_TEST_ACCIDENTS", "")  # read now: each test's environment is cleared
DAY = 24 * 60 * 60


@pytest.fixture
def empty(tmp_path):
    return ForkedProject.create(tmp_path / "project")


@pytest.fixture
def day(project, terminal, home, needs, monkeypatch):
    needs("vim")
    for name, script in TOOLS.items():
        project.write(home / "bin" / name, f"#!/bin/sh\n{script}\n", 0o755)
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("GIT_EDITOR", "true")
    monkeypatch.setenv("GIT_PAGER", "cat")
    with Day(project, terminal) as day:
        yield day


def test_every_accident_ends_as_its_person_wants(day):
    accidents = read_accidents()
    assert len(accidents) >= 60
    chosen = {title: lines for title, lines in accidents.items() if re.search(CHOSEN, title)}
    assert chosen
    wrong = []
    for title, lines in chosen.items():
        assert any(line.outcome for line in lines), f"{title}: nothing is judged"
        day.tidy()
        accident = Accident(day)
        try:
            for line in lines:
                accident.play(line)
        except AssertionError as error:
            wrong.append("\n    ".join([title, *accident.transcript]) + f"\n  WRONG: {error}")
    if wrong:
        pytest.fail("\n\n".join([f"{len(wrong)} of {len(chosen)} accidents ended wrong", *wrong]), pytrace=False)


def test_a_checkpoint_that_the_next_line_overtook_is_whole_or_has_a_gap(project, terminal, tmp_path):
    count = 5000
    for number in range(count):
        project.write(tmp_path / f"many/{number % 50}/{number}", f"{number}\n")
    left = terminal("bash", directory=enable(project).root)
    left.run("true")
    project.configure("[hooks]\ndeadline = 0.02\n")
    left.run("true", "cp -r ../many many", "rm -r many")
    project.configure("[hooks]\ndeadline = 30\n")
    left.run("true")
    copy = next(entry for entry in commands(project) if entry["command"].startswith("cp "))

    done = project.ckpt("restore", copy["id"], status=None)
    found = sum(path.is_file() for path in project.root.glob("many/*/*"))
    assert (done.returncode, found) == (0, count) or done.returncode == 3, f"{found} files:\n{done.stdout}{done.stderr}"


def test_a_file_that_is_renamed_during_a_save_comes_back_once_or_is_a_gap(project):
    for number in range(500):  # the scan takes a while to get from one name to the other
        project.write(f"middle/{number % 50}/{number}", f"{number}\n")
    project.write("z/stays", "")
    names, saves, saved = [project.write("a/moving", "once\n"), project / "z/moving"], range(5), threading.Event()

    def rename():
        while not saved.is_set():
            names[0].rename(names[1])
            names.reverse()

    renamer = threading.Thread(target=rename)
    renamer.start()
    try:
        for number in saves:
            project.call("git", "ckpt", "save", f"raced-{number}")
    finally:
        saved.set()
        renamer.join()
    for number in saves:
        done = project.ckpt("restore", f"raced-{number}", status=None)
        found = sum(name.exists() for name in names)
        assert (done.returncode, found) == (0, 1) or done.returncode == 3, f"{found} files:\n{done.stdout}{done.stderr}"


def with_clock_off_by(seconds):
    """Options for a `ckpt` call, which is in a process of its own."""

    def shift():
        real = time.time_ns
        time.time_ns = lambda: real() + seconds * 10**9
        time.time = lambda: time.time_ns() / 10**9

    return {"prepare": [shift], "env": {"GIT_CKPT_DAEMON": "0"}}


def test_a_push_is_reported_although_the_clock_stepped_back_before_it(project):
    project.sh("git init -q --bare ../remote.git; git remote add origin ../remote.git")
    project.ckpt("save", "before")
    project.ckpt("run", "--", "git", "push", "origin", "main", **with_clock_off_by(-DAY))
    assert [effect["kind"] for effect in project.json("restore", "before", status=3)["effects"]] == ["push"]


@pytest.mark.parametrize("days", [-1, 400])
def test_undo_walks_back_in_order_although_the_clock_jumped(project, days):
    for number, offset in enumerate([0, 0, days * DAY, days * DAY, 0]):
        project.run(f"printf {number} >> count", **with_clock_off_by(offset))
    for expected in ("0123", "012", "01", "0"):
        project.ckpt("undo")
        assert project.read("count") == expected
