"""The `perturb` command: what changed elements do to predictions."""
