"""Changes the workspace: a goal is planned, applied and reported."""
