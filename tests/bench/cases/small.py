"""Start-up cost, which is all there is to see in a small repository."""

from functools import partial

from cases.linux import checked_save
from lab import Lab, Trial, present, product_python
from report import Row
from sandbox import check
from tools import Ckpt

PYTHON = "python -c pass"


def small(lab: Lab) -> list[Row]:
    """`save` and `log` in a 100-file repository, against a bare interpreter."""
    with lab.temporary_tree() as box:
        ckpt = Ckpt(lab.generate(box, 100))

        def log() -> float:
            result = ckpt.box.run("git", "ckpt", "log")
            check(result.stdout.strip(), "log showed no entry")
            return result.seconds

        trials: dict[str, Trial] = {PYTHON: lambda: box.run(product_python(), "-c", "pass").seconds}
        if present(Ckpt):
            trials |= {"save": partial(checked_save, ckpt), "log": log}
        times = lab.medians(trials)
    return [Row(f"`{command}`, 100 files", times.get(command), PYTHON, times[PYTHON]) for command in ("save", "log")]
