"""The boundary of the workspace: states that lie beyond it, and commands that are kept inside it."""
