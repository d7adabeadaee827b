"""Rewrites a freshly traced set network into the forms that proofs recognise."""
