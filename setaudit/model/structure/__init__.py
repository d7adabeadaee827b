"""Follows the set axis through a tensor graph to recover its set network."""
