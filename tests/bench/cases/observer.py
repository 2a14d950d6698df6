"""What the observer adds to a command, and the supervisor's memory."""

import json
import re
import shlex
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

import trees
from lab import Lab, present, product_python, settle
from prepare import commit_everything
from report import MEGABYTE, Row, Target, within
from sandbox import Sandbox, check, installed
from tools import Ckpt

SOURCE = Path(__file__).resolve().parents[3]
TESTS = "tests/journal/test_redact.py tests/git/test_pathspec.py tests/restore/test_revert.py"
MAKEFILE = "all: $(patsubst %.c,%.o,$(wildcard native/*.c native/*/*.c))\nCFLAGS = -std=gnu11 -O2 -g\n"
SAVED_MEBIBYTES = (1, 1024)


def observed_npm(lab: Lab) -> list[Row]:
    """An offline `npm install` of react-scripts, with and without the observer."""

    def set_up(box: Sandbox) -> None:
        for name in ("package.json", "package-lock.json", ".gitignore"):
            shutil.copy(lab.input("node") / name, box.cwd)
        if not (cache := Path(box.env["HOME"], ".npm")).exists():
            shutil.copytree(lab.input("npm") / "cache", cache)

    line = "npm install --offline --ignore-scripts --no-audit --no-fund"
    return _compare(lab, "offline `npm install`", set_up, line, "node_modules/react-scripts/package.json", within(1.15))


def observed_build(lab: Lab) -> list[Row]:
    """`make` of this project's C sources, with and without the observer."""

    def set_up(box: Sandbox) -> None:
        shutil.copytree(SOURCE / "native", box.cwd / "native", ignore=shutil.ignore_patterns("*.o"))
        (box.cwd / "Makefile").write_text(MAKEFILE)

    return _compare(lab, "a C build", set_up, "make -j2", "native/scan.o", within(1.15))


def observed_pytest(lab: Lab) -> list[Row]:
    """Some of this project's tests, with and without the observer."""

    def set_up(box: Sandbox) -> None:
        shutil.copytree(SOURCE / "tests", box.cwd / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(SOURCE / "pyproject.toml", box.cwd)

    line = f"{shlex.quote(product_python())} -m pytest --junit-xml=results.xml {TESTS}"
    return _compare(lab, "a pytest run", set_up, line, "results.xml", within(1.15))


def observed_tar(lab: Lab) -> list[Row]:
    """Unpacking Linux from an uncompressed archive, with and without the observer."""
    archive = lab.scratch / "linux.tar"
    lab.box.at(lab.input("linux")).run("git", "archive", f"--output={archive}", "HEAD")
    try:
        line = f"tar --extract --no-same-owner --file {shlex.quote(str(archive))}"
        return _compare(lab, "unpacking Linux", lambda _: None, line, "Makefile", within(1.5))
    finally:
        archive.unlink()


def _compare(lab: Lab, work: str, set_up: Callable[[Sandbox], None], line: str, made: str, target: Target) -> list[Row]:
    """The command's own time, and that of the whole `git ckpt run` with its checkpoints."""
    program = shlex.split(line)[0]
    if not present(Ckpt) or not installed(program):
        return [Row(f"Observed: {work}", problem=f"skipped: git-ckpt or {program} is missing")]
    samples: dict[str, list[tuple[float, float]]] = {"--observe": [], "--no-observe": []}
    for number in range(lab.slow_runs):
        for option, times in sorted(samples.items(), reverse=number % 2 == 0):  # the first to run warms the caches
            with lab.temporary_tree() as box:
                set_up(box)
                (box.cwd / "README").touch()
                commit_everything(box)
                box.run("git", "ckpt", "save")
                settle()
                timed = f"TIMEFORMAT=%3R; {{ time {line} >/dev/null 2>&3; }} 3>&2 2>.git/seconds"
                done = box.run("git", "ckpt", "run", "--json", option, "--", "bash", "-c", timed)
                entry = json.loads(done.stdout)
                check(made in entry["paths"], f"{made} is not among the changes of {line}")
                check((entry["observed"] == "full") == (option == "--observe"), f"{line}: {entry['blind_spots']}")
                times.append((float((box.cwd / ".git/seconds").read_text()), done.seconds))
    observed, plain = ([statistics.median(column) for column in zip(*times, strict=True)] for times in samples.values())
    return [
        Row(f"Observed: {work}", observed[0], "not observed", plain[0], target),
        Row(f"Observed: {work}, the whole `run`", observed[1], "not observed", plain[1], target),
    ]


def observer_memory(lab: Lab) -> list[Row]:
    """The supervisor's peak memory after it has saved a small file, and a large one."""
    work = "Peak memory of the supervisor, saving a 1 GiB file"
    if not present(Ckpt):
        return [Row(work)]
    peaks = []
    for size in SAVED_MEBIBYTES:
        with lab.temporary_tree() as box:
            lab.generate(box, 20)
            trees.write_random(outside := box.cwd.parent / "outside.bin", size)
            before = trees.digest(outside)
            # The supervisor is the command's parent. A script, so that the line does not name the file.
            (box.cwd / "script").write_text(": > ../outside.bin; cat /proc/$PPID/status\n")
            status = box.run("git", "ckpt", "run", "--observe", "--", "sh", "script").stdout
            peak = re.search(r"Name:\sckpt-supervisor.*VmHWM:\s*(\d+) kB", status, re.DOTALL)
            check(peak, "the command's parent is not the supervisor")
            peaks.append(int(peak[1]) * 1024)
            box.run("git", "ckpt", "undo")
            check(trees.digest(outside) == before, "the outside file was not put back")
    no_more = Target("under 1 MB more", factor=1, allowance=MEGABYTE)
    return [Row(work, peaks[1], "a 1 MiB file", peaks[0], no_more, unit="bytes")]
