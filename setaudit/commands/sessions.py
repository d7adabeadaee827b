"""Gives the commands of one audit the same session, unless they audit different functions of the file."""

import dataclasses
from typing import Any

from setaudit.commands.session import ModelSource, Session
from setaudit.options.common import ModelOptions, SizeOptions


class Sessions:
    def __init__(self, model: ModelSource | None) -> None:
        self._model = model
        self._open: list[tuple[list[Any], int | None, Session]] = []

    def suited_to(self, options: ModelOptions) -> Session:
        """An open session with the same output and input roles, and the same size if `options` has one."""
        function = [getattr(options, field.name) for field in dataclasses.fields(ModelOptions)]
        size = options.size if isinstance(options, SizeOptions) else None
        for its_function, its_size, session in self._open:
            if its_function == function and size in (None, its_size):
                return session
        session = Session(self._model, options)
        self._open.append((function, size, session))
        return session
