# TEMPORARY
"""The former name of a domain."""

from setaudit.threats.domain import Domain


class Space(Domain):
    confined = False

    def __init__(self, box, confined, **fields):
        super().__init__(box=box, **fields)
        self.__dict__["confined"] = confined
