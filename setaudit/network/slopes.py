"""TEMPORARY"""

from setaudit.network.functions import slope_range, value_range  # noqa: F401
