"""TEMPORARY"""

from setaudit.network.rewrite.passes import standard as simplified  # noqa: F401
