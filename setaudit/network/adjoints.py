"""TEMPORARY"""

from collections import defaultdict

from setaudit.network.ops.base import Array  # noqa: F401
from setaudit.network.ops.base import BackwardStep as Step  # noqa: F401

ADJOINTS = defaultdict(lambda: lambda op, at: op.gradient(at))
