"""Sends saved checkpoints and tasks to a git remote, and gets them from one."""
