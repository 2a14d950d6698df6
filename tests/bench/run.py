"""Time git ckpt in turn with its peers, and print a Markdown table of the medians.

Programs are found on PATH; a row whose program is missing is skipped. The inputs, which prepare.py
builds, are only read: each tool works on its own copy, made under DIR and removed afterwards.
Exits with 1 if a case failed. A missed target is only shown.
"""

import argparse
import json
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from cases import (
    agents,
    bisecting,
    budget,
    changes,
    effects,
    fork,
    history,
    hooks,
    linux,
    memory,
    node,
    observer,
    refs,
    review,
    shells,
    small,
    spare,
    worktrees,
)
from lab import SLOW_RUNS, Lab
from report import Row, describe_machine, markdown
from sandbox import Failed, Sandbox

CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        linux.scan,
        linux.save_unchanged,
        linux.save_10,
        linux.restore_10,
        linux.save_touched,
        linux.first_save,
        node.node_modules,
        fork.fork,
        small.small,
        hooks.hook_unchanged,
        hooks.hook_10,
        spare.spare_hook,
        spare.spare_disk,
        spare.recover,
        changes.appended_log,
        changes.database_rows,
        changes.wide_directory,
        changes.hook_after_append,
        node.node_disk,
        budget.ordinary_commands,
        budget.tracked_log,
        refs.refs,
        shells.typed_true,
        worktrees.sixteen_agents,
        worktrees.busy_neighbour,
        agents.agent_hook,
        effects.classifier,
        hooks.daemon,
        memory.memory_linux,
        memory.memory_big_file,
        memory.memory_huge_file,
        memory.scale,
        observer.observed_npm,
        observer.observed_build,
        observer.observed_pytest,
        observer.observed_tar,
        observer.observer_memory,
        history.history,
        review.review,
        bisecting.bisect,
    )
}
DEFAULT_CASES = [name for name in CASES if name not in ("memory-huge-file", "scale", "history")]
FAILED = "**failed**"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", type=Path, help="where prepare.py built the inputs")
    parser.add_argument("--only", metavar="NAME", nargs="+", choices=CASES, help="run only these cases")
    parser.add_argument("--runs", metavar="N", type=int, default=11, help=f"default 11; slow cases stop at {SLOW_RUNS}")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the results here")
    parser.add_argument("--list", action="store_true", help="name the cases")
    arguments = parser.parse_args()
    if not arguments.list and not (arguments.data and arguments.data.is_dir()):
        parser.error("--data must name the directory that prepare.py built")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    return arguments


def run_case(lab: Lab, name: str) -> list[Row]:
    print(f"{name}...", file=sys.stderr)
    try:
        return CASES[name](lab)
    except (Failed, OSError, ValueError, LookupError) as error:  # The last two: unexpected output.
        print(f"error: {name}: {type(error).__name__}: {error}", file=sys.stderr)
        return [Row(name, problem=FAILED)]


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        for name, case in CASES.items():
            print(f"{name:16} {case.__doc__}")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that daemons are stopped.
    data = arguments.data.resolve()
    # HOME holds sockets, whose paths must be short; the trees belong on the inputs' file system.
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(prefix="run-", dir=data) as trees:
        lab = Lab(Sandbox.create(Path(home)), data, Path(trees), arguments.runs)
        machine = describe_machine(lab.box, data)
        rows = [row for name in arguments.only or DEFAULT_CASES for row in run_case(lab, name)]
        print(markdown(rows, machine), flush=True)
    if arguments.json:
        records = [{**asdict(row), "ratio": row.ratio, "verdict": row.verdict} for row in rows]
        document = {"machine": machine, "runs": arguments.runs, "rows": records}
        arguments.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(any(row.problem == FAILED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
