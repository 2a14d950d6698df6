"""What classifying a line costs a warm daemon."""

from lab import Lab, present, product_python
from report import Row, Target
from sandbox import check
from tools import Ckpt

UNDER_A_MILLISECOND = Target("under 1 ms", allowance=0.001)
# Each call gets another number, so that nothing of the line is remembered.
LINES = {
    "an ordinary line": "git status --short src/{0} && npm test -- {0} 2>&1 | tail -{0}",
    "a line with effects": "sudo env A=1 sh -c 'git push origin b{0} && rm -r ~/.config/app{0}'",
}
# Prints the median time of the call that the daemon makes for each line, and how many effects it found.
TIMER = """
import itertools, os, statistics, sys, timeit
from git_ckpt import gate
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace

with Workspace(discover(os.getcwd())) as ws:
    numbers = itertools.count()
    def assess():
        return gate.assess(ws, gate.SHELL, sys.argv[1].format(next(numbers)), ws.repo.root, os.environ["PATH"])
    print(statistics.median(timeit.repeat(assess, number=1, repeat=1001)), len(assess().effects))
"""


def classifier(lab: Lab) -> list[Row]:
    """Classifying one line, which is never run, in a warm process."""
    times = {}
    if present(Ckpt):
        with lab.temporary_tree() as box:
            lab.generate(box, 100)
            (box.cwd / "package.json").write_text('{"scripts": {"test": "tsc --noEmit && vitest run"}}')
            for label, line in LINES.items():
                seconds, found = box.run(product_python(), "-c", TIMER, line).stdout.split()
                check(int(found) == (2 if "effects" in label else 0), f"{label} was classified wrongly")
                times[label] = float(seconds)
    return [Row(f"Classifying {label}", times.get(label), target=UNDER_A_MILLISECOND) for label in LINES]
