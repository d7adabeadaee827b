"""Proposes multipliers, regions and slopes. Nothing here is trusted: `proofs` checks every proposal."""
