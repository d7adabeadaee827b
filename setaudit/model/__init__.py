"""Loads a model file, recovers its structure and runs it."""
