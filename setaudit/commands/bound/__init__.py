"""The `bound` command: proofs, counterexamples and witnesses, joined into brackets."""
