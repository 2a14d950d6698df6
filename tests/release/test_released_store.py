"""What the release stored opens whole with today's code. A change to a stored format adds its checks here."""

import json
import shutil
from pathlib import Path

import pytest
from released_store import BUILT_IN, Store, files_of, recorded, state_of, with_postgresql_stand_in
from store_support import vault_files

pytestmark = pytest.mark.linux("the first release")

EXPECTED = recorded("expected")
MOMENTS = EXPECTED["moments"]


@pytest.fixture
def store(tmp_path):
    return Store.unpack(tmp_path)


def assert_holds(found, released, place):
    """Today's document may have more keys than the release's, and differs in nothing else."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{place}.{key}"
            assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for number, value in enumerate(released):
            assert_holds(found[number], value, f"{place}[{number}]")
    else:
        assert found == released, place


def outcomes(report):
    return {state["name"]: state["outcome"] for state in report["states"]}


def test_everything_is_listed_as_the_release_listed_it(store):
    for name, listings in json.loads(store.moved(json.dumps(EXPECTED["listings"]))).items():
        for line, released in listings.items():
            assert_holds(json.loads(store[name].ckpt(*line.split(), "--json").stdout), released, f"{name}: {line}")
    refs = store.project.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/ckpt").splitlines()
    assert {ref for ref in EXPECTED["refs"] if "/auto " not in ref} <= set(refs)


def test_it_gains_a_spare_at_its_next_checkpoint(store):
    project = store.project
    project.ckpt("save", "next")
    files, refs, log = project.snapshot(), project.git("for-each-ref"), project.json("log")
    shutil.rmtree(project / ".git")

    project.ckpt("recover")
    assert project.snapshot() == files
    assert {ref for ref in refs.splitlines() if not ref.endswith("/auto")} <= set(
        project.git("for-each-ref").splitlines()
    )
    assert [entry["id"] for entry in project.json("log")][-len(log) :] == [entry["id"] for entry in log]
    assert project.json("fsck", "--dry-run")["ok"]
    project.git("fsck")


def test_it_needs_no_repair(store):
    report = store.project.json("fsck")
    assert report["ok"] and not (report["repaired"] or report["dropped"] or report["damaged"])


@pytest.mark.parametrize("label", MOMENTS)
def test_a_checkpoint_restores_byte_for_byte_and_that_can_be_undone(store, label):
    moment = MOMENTS[label]
    project = store[moment["in"]]
    before = state_of(project)
    report = project.json("restore", moment["checkpoint"], "--head", status=None)
    assert state_of(project) == moment["state"]
    assert [gap for gap in report["gaps"] if gap["kind"] != "state"] == []
    if state_of(project) != before:
        project.ckpt("undo")
        assert state_of(project) == before


def test_every_checkpoint_outlives_both_kinds_of_gc(store):
    assert store.project.json("gc")["dropped"] == 0
    assert {path.read_bytes()[:4] for path in vault_files(store.project)} == {b"CKP2"}
    store.project.git("gc", "--quiet", "--prune=now")
    for label, moment in MOMENTS.items():
        store[moment["in"]].ckpt("restore", moment["checkpoint"], "--head", status=None)
        assert state_of(store[moment["in"]]) == moment["state"], label


def test_redo_and_undo_go_on_from_where_the_release_left_off(store):
    steps = [("redo", "undone"), ("undo", "redone"), ("undo", "typed"), ("undo", "agent"), ("undo", "pushed")]
    for verb, label in steps:
        store.project.ckpt(verb)
        assert state_of(store.project) == MOMENTS[label]["state"], label
    store["linked"].ckpt("undo")
    assert state_of(store["linked"]) == MOMENTS["side"]["state"]


def test_undo_walks_back_to_the_start_and_keeps_the_outside_edit(store):
    start = MOMENTS["start"]["state"]
    for _ in range(len(MOMENTS)):
        if store.project.ckpt("undo", status=None).returncode == 1:
            break
    kept = {"notes.txt": MOMENTS["middle"]["state"]["files"]["notes.txt"]}
    assert state_of(store.project) == {**start, "files": start["files"] | kept}


def test_the_database_and_the_custom_state_go_back_and_return(store):
    before = store.outside_states()
    assert before != MOMENTS["start"]["outside"]
    report = store.project.json("restore", "start", "--head", "--state", status=3)  # the push stands
    assert (outcomes(report), report["gaps"]) == ({"db": "restored", "queue": "restored"}, [])
    assert store.outside_states() == MOMENTS["start"]["outside"]
    store.project.ckpt("undo")
    assert store.outside_states() == before


def test_a_postgresql_capture_is_still_known_as_that_databases(store):
    project, env = store["postgresql"], with_postgresql_stand_in(store)
    assert outcomes(project.json("restore", "dumped", "--dry-run", env=env)) == {"db": "same"}
    store["stand-in"].write("dump.sql", "CREATE TABLE other ();\n")
    assert outcomes(project.json("restore", "dumped", "--dry-run", env=env, status=3)) == {"db": "drifted"}


def test_a_nested_head_is_a_gap_only_if_it_has_moved(store):
    project = store["nesting"]
    assert project.json("restore", "two")["gaps"] == []
    [gap] = project.json("restore", "one", status=3)["gaps"]
    assert gap["kind"] == "nested"
    for commit in project.git("rev-list", "HEAD", cwd="vendor/lib").split():
        assert commit[:7] in gap["reason"]
    project.call("rm", "-rf", "vendor")
    project.ckpt("restore", "one")
    assert state_of(project) == EXPECTED["nesting"]


def test_a_conflict_comes_back_with_its_stages(store):
    project = store["merging"]
    project.write("README.md", "resolved\n")
    project.git("add", "README.md")
    gaps = project.json("restore", "conflict", status=3)["gaps"]
    assert [(gap["kind"], gap["path"]) for gap in gaps] == [("excluded", f"{BUILT_IN}/data/queue")]
    assert state_of(project) == EXPECTED["merging"]


def test_an_included_file_can_be_read(store):
    """It is stored under the absolute path that it had, so it cannot be restored here."""
    shown = store["merging"].json("show", f"conflict:{BUILT_IN}/data/queue")
    assert shown["content"] == store.outside_states()["queue"]


def test_the_conversation_comes_back(store):
    fork = store.project.json("restore", "after-agent", "--conversation")["conversation"]
    assert Path(fork["transcript"]).parent == store.directory / "transcripts"
    assert Path(fork["transcript"]).read_text() == EXPECTED["transcript"].replace(fork["original"], fork["id"])
    assert files_of(store.project) == MOMENTS["after-agent"]["state"]["files"]


def test_the_effect_stands_until_the_trusted_action_has_run(store):
    [effect] = store.project.json("restore", "middle", "--dry-run", status=3)["effects"]
    assert (effect["kind"], str(effect["entry"])) == ("push", MOMENTS["pushed"]["checkpoint"])
    store.project.ckpt("compensate", effect["entry"])
    assert (store.directory / "data/compensated").exists()
    assert store.project.json("restore", "middle")["verdict"] == "exact"


def test_the_task_leads_to_its_checkpoint(store):
    store.project.ckpt("restore", store.project.json("task", "resume", "login")["checkpoint"])
    assert state_of(store.project) == MOMENTS["pushed"]["state"]
    task = store.project.json("task", "resume", "login")
    assert (task["changed"], [check["stale"] for check in task["checks"]]) == ([], [False])


def test_uninstall_puts_back_the_agents_settings(store):
    store.project.ckpt("uninstall", "claude")
    assert store.project.read(".claude/settings.local.json") == '{"model": "mine"}\n'


def test_the_interrupted_restore_can_be_continued_and_then_undone(store):
    project = store["interrupted"]
    assert "was interrupted" in project.ckpt("list").stderr
    assert project.json("restore", "--continue")["verdict"] == "exact"
    assert state_of(project) == EXPECTED["interrupted"]["goal"]
    project.ckpt("undo")
    assert state_of(project) == EXPECTED["interrupted"]["origin"]


def test_the_interrupted_restore_can_be_aborted(store):
    project = store["interrupted"]
    assert project.json("restore", "--abort")["verdict"] == "exact"
    assert state_of(project) == EXPECTED["interrupted"]["origin"]
    assert project.ckpt("list").stderr == ""
