"""TEMPORARY"""

from setaudit.commands.session import Sessions  # TEMPORARY

__all__ = ["Sessions"]
