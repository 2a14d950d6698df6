"""A script that was written against the release's commands, flags, exit statuses and JSON keeps working."""

import re
import sys
from importlib.metadata import entry_points

import pytest
import tours
from released_store import Store, recorded

pytestmark = pytest.mark.linux("the first release")

SURFACE = recorded("surface")
EVERY_SETTING = """
scope.watch = ["watched"]
scope.skip = ["skipped"]
scope.capture = ["__pycache__/"]
scope.include = ["../included"]
scope.max_size = "1 MiB"
scope.large_file = 1000
scope.max_seconds = 60
scope.max_files = 1000
vault.max_size = "1 GiB"
vault.keep_free_percent = 0
gc.max_days = 7
gc.max_count = 100
gc.auto = false
journal.redact = ["pin-(?P<secret>[0-9]+)"]
hooks.deadline = 30.5
hooks.required = true
daemon.idle_seconds = 60
gate.shell = "deny"
gate.agents = "ask"
gate.kinds = { other = { shell = "off" }, http = "deny" }
rule = [{ id = "bill", kind = "other", reason = "charges", match = "true bill", unless = "-n", tools = ["bank/pay"] }]
compensate = { bill = "touch refunded" }
state = [{ name = "tally", path = "../included", fingerprint = "cat $CKPT_STATE_PATH", rule = "bill" }]
fork.setup = "touch set-up"
"""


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


def test_the_settings_take_the_values_that_they_took(project):
    assert re.findall(r"^\S+", EVERY_SETTING, re.MULTILINE) == SURFACE["settings"]
    project.configure(EVERY_SETTING)
    sizes = {"watched": 1, "skipped": 1, "__pycache__/a.pyc": 1, "large": 2000, "huge": 2 << 20, "../included": 1}
    for path, size in sizes.items():
        project.write(path, bytes(size))
    project.ckpt("save", "one")
    tiers = [project.json("scope", "one", "--", path)["paths"][0]["tier"] for path in sizes]
    assert tiers == ["watched", "skipped", "git", "vault", "watched", "vault"]

    assert "approve" in project.ckpt("run", "--", "git", "push", status=1).stderr
    billed = project.json("run", "--", "true", "bill", "pin-1234")
    assert (billed["command"], billed["effects"][0]["reason"]) == ("true bill pin-***", "charges")
    project.ckpt("compensate", billed["id"])
    project.ckpt("fork", "one", "../fork", "--setup", status=3)
    assert (project / "refunded").exists() and (project / "../fork/set-up").exists()


def test_the_module_runs(project):
    project.call(sys.executable, "-m", "git_ckpt", "save", "one")
    assert [save["name"] for save in project.json("list")] == ["one"]


def test_the_script_that_the_release_installed_runs(project):
    """An editable install keeps its script when the checkout is updated."""
    [entry_point] = entry_points(group="console_scripts", name="git-ckpt")
    assert entry_point.value == "git_ckpt.cli.main:run"
    project.call(sys.executable, "-c", "import sys; from git_ckpt.cli.main import run; sys.exit(run())", "save", "one")
    assert [save["name"] for save in project.json("list")] == ["one"]
