"""The ragged collection of sets, and one reader per file format."""
