"""Proposes the multipliers and regions of a Lipschitz certificate."""
