"""Peak memory, and how time and memory grow with the tree. These cases have no peer."""

from dataclasses import replace

import trees
from cases.linux import edit_and_restore
from lab import Lab, present, settle
from report import Row, under_megabytes
from sandbox import Result, Sandbox, check, installed
from tools import Ckpt

LIMIT = under_megabytes(200)
ROOM_FOR_ANY_FILE = '[scope]\nmax_size = "20 GiB"\nmax_seconds = 3600\n[vault]\nmax_size = "20 GiB"\n'
SCALES = (80_000, 800_000)


def memory_linux(lab: Lab) -> list[Row]:
    """Peak memory of saves and a restore on Linux."""
    if skipped := _skipped("Peak memory, Linux"):
        return skipped
    with lab.temporary_tree() as box:
        costs = _lifecycle(_metered(lab.clone(box)), runs=1)
    return [
        Row(f"Peak memory, Linux, {work}", cost.peak_bytes, target=LIMIT, unit="bytes") for work, cost in costs.items()
    ]


def memory_big_file(lab: Lab) -> list[Row]:
    """Peak memory of a save and a restore of a 1.5 GiB file."""
    return _one_file(lab, "1.5 GiB", 1536)


def memory_huge_file(lab: Lab) -> list[Row]:
    """The same for a 10 GB file. It needs 25 GB of disk, and runs only when named."""
    return _one_file(lab, "10 GB", 10**10 // trees.MEBIBYTE)


def _one_file(lab: Lab, size: str, mebibytes: int) -> list[Row]:
    if skipped := _skipped(f"Peak memory, {size} file"):
        return skipped
    with lab.temporary_tree() as box:
        ckpt = _metered(lab.generate(box, 100))
        (ckpt.root / ".git/ckpt").mkdir(mode=0o700)
        (ckpt.root / ".git/ckpt/config.toml").write_text(ROOM_FOR_ANY_FILE)
        big = ckpt.root / "big.bin"
        trees.write_random(big, mebibytes)
        before = trees.digest(big)
        saved = ckpt.save()
        big.unlink()
        restored = ckpt.restore(saved)
        check(big.exists() and trees.digest(big) == before, "the large file was not restored")
    return [
        Row(f"Peak memory, {size} file, `{work}`", cost.peak_bytes, target=LIMIT, unit="bytes")
        for work, cost in (("save", saved.cost), ("restore", restored))
    ]


def scale(lab: Lab) -> list[Row]:
    """Time and memory on generated trees of 80,000 and 800,000 files. Runs only when named."""
    if skipped := _skipped("Scale"):
        return skipped
    rows = []
    for count in SCALES:
        with lab.temporary_tree() as box:
            costs = _lifecycle(_metered(lab.generate(box, count)), lab.slow_runs)
        for work, cost in costs.items():
            rows.append(Row(f"Time, {count:,} files, {work}", cost.seconds))
            rows.append(Row(f"Peak memory, {count:,} files, {work}", cost.peak_bytes, unit="bytes"))
    return rows


def _lifecycle(ckpt: Ckpt, runs: int) -> dict[str, Result]:
    """A first save, which can happen only once, then the median of `runs` of each later step."""
    first = ckpt.first_save()
    ckpt.check_saved(first)
    settle()
    saves = [ckpt.save() for _ in range(runs)]
    ckpt.check_saved(saves[-1])
    return {
        "first `save`": first.cost,
        "`save` with nothing changed": _median([saved.cost for saved in saves]),
        "`restore` of 10 files": _median([edit_and_restore(ckpt) for _ in range(runs)]),
    }


def _median(results: list[Result]) -> Result:
    return sorted(results, key=lambda result: result.seconds)[len(results) // 2]


def _metered(box: Sandbox) -> Ckpt:
    return Ckpt(replace(box, metered=True))


def _skipped(work: str) -> list[Row]:
    if not present(Ckpt):
        return [Row(work)]
    return [] if installed("time") else [Row(work, problem="skipped: GNU time is missing")]
