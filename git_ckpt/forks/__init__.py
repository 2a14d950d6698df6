"""New worktrees in a checkpoint's state: to keep, or to run one command in."""
