"""Joins checkpoints to the layers around them: commits, worktrees and remotes."""
