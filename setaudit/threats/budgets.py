# TEMPORARY
"""Former names of the threats."""

from setaudit.threats.threat import Edit, Move, Rigid
from setaudit.threats.threat import Threat as Budget

__all__ = ["Add", "Budget", "Drop", "Move", "Replace", "Rigid"]


class _Kind(type):
    def __instancecheck__(cls, one):
        return isinstance(one, Edit) and (bool(one.dropped), bool(one.added)) == cls.kind


Add = _Kind("Add", (), {"kind": (False, True), "__match_args__": ("count", "copies")})
Drop = _Kind("Drop", (), {"kind": (True, False), "__match_args__": ("count",)})
Replace = _Kind("Replace", (), {"kind": (True, True), "__match_args__": ("count",)})
