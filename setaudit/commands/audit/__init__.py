"""The `audit` command: every part that applies, one policy, one verdict."""
