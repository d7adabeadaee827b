"""The `init` command: a starting policy from measured values."""
