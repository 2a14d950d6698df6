"""Brings back a repository or a worktree that is gone, and the parts of a git directory that no checkpoint holds."""
