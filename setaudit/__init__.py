"""Audit how far a trained set model's output can move when its input set changes.

Each command is a function of the same name. It takes the command's flags as keywords, returns a frozen
result and never prints.
"""

import importlib
from typing import TYPE_CHECKING

from setaudit.errors import InputError, InternalError, MissingExtraError, SetAuditError
from setaudit.version import __version__

if TYPE_CHECKING:
    from setaudit.commands.audit.run import audit
    from setaudit.commands.bound.run import bound
    from setaudit.commands.distance.run import distance
    from setaudit.commands.harden.run import harden
    from setaudit.commands.init.run import init
    from setaudit.commands.inspect.run import inspect
    from setaudit.commands.perturb.run import perturb
    from setaudit.commands.probe.run import probe
    from setaudit.commands.shift.run import shift
    from setaudit.commands.symmetry.run import symmetry
    from setaudit.commands.verify.run import verify
    from setaudit.report.forms import render

__all__ = [
    "InputError",
    "InternalError",
    "MissingExtraError",
    "SetAuditError",
    "__version__",
    "audit",
    "bound",
    "distance",
    "harden",
    "init",
    "inspect",
    "perturb",
    "probe",
    "render",
    "shift",
    "symmetry",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import a function on first use, so that importing the package costs nothing."""
        if name == "render":
            return importlib.import_module("setaudit.report.forms").render
        if name not in __all__:
            raise AttributeError(f"module 'setaudit' has no attribute '{name}'")
        return importlib.import_module("setaudit.options.commands").COMMANDS[name].find("run", name)


def __dir__() -> list[str]:
    return __all__
