"""Takes checkpoints and publishes them to git."""
