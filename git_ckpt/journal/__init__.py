"""The numbered entries of a repository, and the origin of each change."""
