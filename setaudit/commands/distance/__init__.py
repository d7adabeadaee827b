"""The `distance` command."""
