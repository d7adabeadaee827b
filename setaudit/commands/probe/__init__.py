"""`setaudit probe`: how far the output moves between the sets of a data file."""
