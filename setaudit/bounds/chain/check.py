"""A released import path."""

from setaudit.proofs.chain.check import check_certificate

__all__ = ["check_certificate"]
