"""Certificates: proofs that no allowed change of one set changes its prediction."""
