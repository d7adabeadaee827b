"""Perturbations and searches. They only propose; a verifier replays."""
