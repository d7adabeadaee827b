"""TEMPORARY: import these from `single`."""

from setaudit.distances.single import Distance, DistanceTable  # TEMPORARY

__all__ = ["Distance", "DistanceTable"]
