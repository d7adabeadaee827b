"""Runs a model on sets: natively for every reported output, in float64 for searches."""
