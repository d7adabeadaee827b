"""Checks claims: Lipschitz bounds, and certificates about one set."""
