"""`python -m git_ckpt` is `git ckpt`."""

from git_ckpt.cli.main import run

run()
