"""Checks proofs by cases: that the proposed pieces cover the threat, and what holds on each piece."""


class InvalidSplits(ValueError):
    """The proposed pieces do not cover the threat, or do not fit it."""
