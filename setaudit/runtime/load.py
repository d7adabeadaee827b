"""A released import path."""

from setaudit.model.runtime.load import load_model

__all__ = ["load_model"]
