"""A stat table of every directory below a root, with no regard to scope."""

import os
from stat import S_ISDIR

from git_ckpt import paths
from git_ckpt.scan.table import StatTable


def first_walk(root):
    table = StatTable(os.open(root, os.O_RDONLY | os.O_DIRECTORY))
    table.now = 2**62
    directories = [b""]
    while directories:
        directories = [
            paths.join(listing.directory, name)
            for listing in table.scan(directories)
            for position, name in enumerate(listing.names)
            if S_ISDIR(listing.stat(position).mode)
        ]
    return table
