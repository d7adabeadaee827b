"""Checked Lipschitz bounds for models of the shape "straight run, one pool, straight run"."""
