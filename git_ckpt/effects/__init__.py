"""What commands do beyond the workspace: naming it, gating it and taking it back. See docs/reference/effects.md."""
