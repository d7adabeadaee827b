"""Turns a result into one of the report forms."""

import importlib
from typing import Literal

from setaudit.errors import InputError
from setaudit.report.results import Result

Form = Literal["json", "html", "markdown", "junit"]
FORMS: tuple[Form, ...] = ("json", "html", "markdown", "junit")


def render(result: Result, form: Form = "json") -> str:
    """A command's result as the text that `--json`, `--html`, `--markdown` or `--junit` writes."""
    if form not in FORMS:
        raise InputError(f"There is no report form '{form}'. Choose from: {', '.join(FORMS)}.")
    return importlib.import_module(f"setaudit.report.{form}_form").render(result)
