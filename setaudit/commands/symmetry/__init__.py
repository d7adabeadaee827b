"""Which rigid motions a model ignores, and whether it keeps different shapes apart."""
