"""TEMPORARY"""

from setaudit.network.rewrite.passes import cheapest as simplify  # noqa: F401
from setaudit.proofs.certify.certifier import NoCertificate  # noqa: F401
from setaudit.proofs.certify.certifier import in_core_operations as lower  # noqa: F401
