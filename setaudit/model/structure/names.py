"""TEMPORARY"""

from setaudit.model.structure.signature import LENGTH_NAME as LENGTH  # TEMPORARY

__all__ = ["LENGTH"]
