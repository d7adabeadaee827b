"""Pairs of sets that bound the Lipschitz constant from below, or show that there is none."""
