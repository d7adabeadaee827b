"""Proofs: Lipschitz constants and per-sample certificates."""
