"""The spare: what is kept outside the repository, so that its checkpoints survive it."""
