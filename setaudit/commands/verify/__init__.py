"""The `verify` command: a stored report, checked against the files that it names."""
