"""What is kept on disk: the database, the vault, manifests and checkpoints."""
