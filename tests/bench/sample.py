"""Run a git ckpt command here, and show where its main thread spent its time: sample.py LEAST-MS WORD...

It samples by the wall clock, so waiting for git, the disk or other threads counts.
"""

import gc
import signal
import sys
import time
from collections import defaultdict
from pathlib import PurePath

INTERVAL = 0.001


class Node:
    def __init__(self):
        self.seconds = 0.0
        self.calls = defaultdict(Node)

    def show(self, least, depth=0):
        for code, node in self.calls.items():
            if node.seconds >= least:
                print(f"{node.seconds * 1000:7.0f} {' ' * depth}{PurePath(code.co_filename).stem}.{code.co_name}")
                node.show(least, depth + 1)


def main(least, *words):
    root, last = Node(), time.perf_counter()

    def sample(_, frame):
        nonlocal last
        elapsed, stack, node = time.perf_counter() - last, [], root
        while frame:
            stack.append(frame.f_code)
            frame = frame.f_back
        if sample.__code__ in stack:
            return
        for code in reversed(stack):
            if not code.co_filename.startswith("<frozen"):
                node = node.calls[code]
                node.seconds += elapsed
        last = time.perf_counter()

    gc.disable()  # The command line hardly collects either.
    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    from git_ckpt.cli import main as cli

    cli.main(words)
    signal.setitimer(signal.ITIMER_REAL, 0)
    root.show(float(least) / 1000)


if __name__ == "__main__":
    main(*sys.argv[1:])
