"""A script that was written against the release's commands, flags, exit statuses and JSON keeps working."""

import re
import sys
from importlib.metadata import entry_points

import pytest
import tours
from released_store import Store, recorded

SURFACE = recorded("surface")


@pytest.mark.parametrize("name", SURFACE["tours"])
def test_commands_answer_as_the_release_did(tmp_path, needs, name):
    if name == "confining":
        needs("bwrap")
    for released, answer in zip(SURFACE["tours"][name], tours.take(name, Store.unpack(tmp_path)), strict=True):
        keys, released_keys = answer.pop("keys", {}), released.get("keys", {})
        assert answer == {key: value for key, value in released.items() if key != "keys"}
        assert sorted(released_keys.keys() - keys.keys()) == [], f"'{answer['line']}' no longer prints these"
        retyped = [key for key, kind in released_keys.items() if kind and keys[key] not in (kind, "")]
        assert retyped == [], f"'{answer['line']}' prints these with another type"


def test_each_flag_keeps_all_of_its_spellings(empty):
    for command, released in SURFACE["flags"].items():
        flags = tours.flags_of(empty, command)
        for spellings in released:
            assert any(set(spellings) <= set(each) for each in flags), f"{command} {spellings}"


def test_each_released_setting_is_still_read(empty):
    empty.ckpt("save")
    for setting in SURFACE["settings"]:
        empty.configure(f"{setting} = 1979-05-27\n")  # no setting takes a date
        assert re.search(f"'{setting}' in .* must be", empty.ckpt("save", status=1).stderr)


def test_the_module_runs(project):
    project.call(sys.executable, "-m", "git_ckpt", "save", "one")
    assert [save["name"] for save in project.json("list")] == ["one"]


def test_the_script_that_the_release_installed_runs(project):
    """An editable install keeps its script when the checkout is updated."""
    [entry_point] = entry_points(group="console_scripts", name="git-ckpt")
    assert entry_point.value == "git_ckpt.cli.main:run"
    project.call(sys.executable, "-c", "import sys; from git_ckpt.cli.main import run; sys.exit(run())", "save", "one")
    assert [save["name"] for save in project.json("list")] == ["one"]
