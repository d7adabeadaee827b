"""Proposes certificates. Nothing here is trusted: `proofs` checks every proposal."""
