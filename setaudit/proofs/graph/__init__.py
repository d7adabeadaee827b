"""Bounds for any set network, by one rule for each operation."""
