"""Storing transcripts, and restoring them as forks."""

import json
import os
import random
from pathlib import Path

import pytest
from agent_hooks import Claude, entries
from inprocess import in_process  # noqa: F401

from git_ckpt.agents import transcripts
from git_ckpt.agents.transcripts import Stored
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace


@pytest.fixture
def claude(project):
    """Entries: 1 a prompt, 2 a save, 3 a prompt, 4 an edit, 5 a command, 6 a save."""
    project.ckpt("install", "claude")
    claude = Claude(project)
    claude.prompt("hello")
    claude.stop("hi")
    project.ckpt("save", "between")
    claude.prompt("build it with KEY=secret")
    claude.write("gen.sh", "touch out\n")
    claude.shell("sh gen.sh")
    claude.stop()
    project.ckpt("save", "end")
    return claude


def test_each_checkpoint_has_its_conversation(project, claude):
    original = claude.transcript.read_text()
    prompt = "build it with KEY=secret"
    for name, lines, made, handed_back, pending in [
        ("between", 2, [], None, None),
        ("3", 2, [], prompt, None),
        ("4^", 3, [], prompt, "Write"),
        ("4", 5, ["gen.sh"], prompt, None),
        ("5^", 5, ["gen.sh"], prompt, "Bash"),
        ("5", 7, ["gen.sh", "out"], prompt, None),
        ("end", 8, ["gen.sh", "out"], None, None),
    ]:
        rewound = project.json("restore", name, "--conversation")["conversation"]
        fork = claude.transcript.with_name(f"{rewound['id']}.jsonl")
        assert (rewound["transcript"], rewound["resume"]) == (str(fork), f"claude --resume {rewound['id']}")
        assert fork.read_text().splitlines() == original.replace(claude.id, rewound["id"]).splitlines()[:lines], name
        assert (rewound["prompt"], (rewound["pending_call"] or {}).get("tool")) == (handed_back, pending)
        assert [each for each in ("gen.sh", "out") if (project / each).exists()] == made
        assert fork.stat().st_mode & 0o077 == 0
        assert Claude(project, rewound["id"]).send("SessionStart") == {}  # its files are as it remembers them
    assert claude.transcript.read_text() == original


def test_only_the_conversation_and_after_the_agent_has_deleted_it(project, claude):
    now, original = project.snapshot(), claude.transcript.read_text()
    claude.transcript.unlink()
    project.ckpt("gc")
    assert project.json("restore", "5^", "--conversation", "--dry-run")["conversation"]["transcript"] is None
    assert os.listdir(claude.transcript.parent) == []

    output = project.ckpt("restore", "5^", "--only-conversation", cwd="src").stdout
    (fork,) = claude.transcript.parent.iterdir()
    assert output.splitlines() == [
        "The files are left as they are.",
        "Forked claude's conversation; the original is untouched.",
        f"  resume   cd {project.root} && claude --resume {fork.stem}",
        "  prompt   build it with KEY=secret",
        '  pending  Bash {"command": "sh gen.sh"}',
    ]
    assert fork.read_text().replace(fork.stem, claude.id).splitlines() == original.splitlines()[:5]
    assert project.snapshot() == now
    told = Claude(project, fork.stem).send("SessionStart")["additionalContext"]
    assert told.endswith("differ from how you last saw them: 'out'.")
    after = project.json("restore", "5", "--only-conversation")
    assert (after["verdict"], after["changes"]) == ("exact", [])
    assert len(Path(after["conversation"]["transcript"]).read_text().splitlines()) == 7


def test_a_commit_names_the_conversation_after_the_call_that_made_it(project, claude):
    rewound = project.json("restore", project.git("rev-parse", "refs/ckpt/auto"), "--conversation")["conversation"]
    assert rewound["pending_call"] is None and len(project.read(rewound["transcript"]).splitlines()) == 7


def test_with_no_conversation_nothing_changes(project):
    project.ckpt("save", "start")
    project.write("new", "")
    assert "no conversation was recorded" in project.ckpt("restore", "start", "--conversation", status=1).stderr
    project.ckpt("restore", "start", "--only-conversation", "--", "new", status=2)
    assert (project / "new").exists()


def test_a_first_prompt_starts_afresh_and_a_fork_that_fails_says_what_was_done(project, claude):
    assert project.json("restore", 1, "--only-conversation")["conversation"]["resume"] == "claude"
    claude.transcript.parent.rename(project.root.parent / "moved")
    claude.transcript.parent.touch()
    assert "the files were restored" in project.ckpt("restore", "5^", "--conversation", status=1).stderr
    assert not (project / "out").exists()


def test_a_half_written_record_is_left_out(project, claude):
    with claude.transcript.open("a") as file:
        file.write('{"type": "user", "mess')
    claude.send("UserPromptSubmit", prompt="next")
    fork = project.json("restore", entries(project)[-1]["id"], "--conversation")["conversation"]["transcript"]
    assert len([*map(json.loads, Path(fork).read_text().splitlines())]) == 8


def test_a_long_transcript_costs_only_what_is_added(project, claude):
    def vault_size():
        return sum(file.stat().st_size for file in (project / ".git/ckpt/vault").rglob("*"))

    claude.record("user", random.Random(1).randbytes(2 << 20).hex())
    claude.prompt("long")
    before = vault_size()
    for _ in range(5):
        claude.shell("true")
    assert 4 << 20 < before < vault_size() < before + 10_000


def test_any_history_of_a_file_reads_back(project, tmp_path):
    chance, file, stored, versions = random.Random(5), tmp_path / "transcript", Stored(), {}
    content = b"ckpt-blobs 1\n"
    with Workspace(discover(str(project.root))) as ws, ws.store.transaction():
        for step in range(1, 150):
            more = chance.randbytes(chance.choice([1, 100, 9000]))
            content = chance.choice(
                [content + more] * 6 + [more + content, content[: len(content) // 2] + more, content[::-1]]
            )
            file.write_bytes(content)
            os.utime(file, ns=(step, step))
            stored = transcripts.catch_up(ws.store.vault, stored, str(file), 1 << 30)
            versions[stored.hash] = content
        assert all(transcripts.read(ws.store.vault, hash) == content for hash, content in versions.items())
        assert transcripts.catch_up(ws.store.vault, Stored(), str(file), len(content) - 1) == Stored()
