"""Seeded mutations of valid input. `CKPT_FUZZ=20` runs twenty times as many, and `CKPT_SEED` picks others."""

import os
import random

SCALE = int(os.environ.get("CKPT_FUZZ", "1"))
SEED = int(os.environ.get("CKPT_SEED", "0"))
_EDGES = (b"\0", b"\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"/", b"..", b"\n", b"=", b"-1", b'"')


def mutations(valid, count):
    rng = random.Random(SEED)
    for _ in range(count * SCALE):
        data = bytearray(valid)
        for _ in range(rng.choice((1, 1, 2, 5))):
            at, edge, choice = rng.randrange(len(data) or 1), rng.choice(_EDGES), rng.randrange(8)
            if choice < 3 and data:
                data[at] ^= 1 << rng.randrange(8)
            elif choice < 5:
                data[at : at + len(edge)] = edge
            elif choice == 5:
                data[at:at] = rng.choice((edge, data[rng.randrange(at + 1) : at]))
            else:
                del data[at : at + rng.choice((1, 8, len(data)))]
        yield bytes(data)
