"""The commands, with the arguments and options that each takes."""

import importlib
from dataclasses import dataclass
from pathlib import Path

from setaudit.options.build import Declared, declared_options
from setaudit.options.declare import option


@dataclass(frozen=True)
class Argument:
    """A file named on the command line, or by `key` in a configuration file."""

    key: str
    metavar: str
    help: str
    required: bool = True
    many: bool = False


@dataclass(frozen=True)
class Command:
    summary: str
    arguments: tuple[Argument, ...]


_MODEL = Argument("model", "MODEL", "An ONNX, TorchScript or .pt2 file.")
_DATA = Argument("data", "DATA", "A file, folder or glob of sets.")
_OPTIONAL_DATA = Argument("data", "DATA", _DATA.help, required=False)
_SOURCE = Argument("data", "SOURCE", "The sets that the model is known to work on.")
_TARGETS = Argument("target", "TARGET", "New sets to compare with SOURCE.", required=False, many=True)
_OTHER = Argument("other", "DATA", "Sets to compare with. Default: the first DATA.", required=False)
_REPORT = Argument("report", "REPORT", "A report written with --json.")

COMMANDS = {
    "audit": Command("Run everything that applies, against the policy.", (_MODEL, _OPTIONAL_DATA)),
    "init": Command("Write a starting setaudit.toml from measured values.", (_MODEL, _OPTIONAL_DATA)),
    "verify": Command("Recheck a report's hashes, certificates and counterexamples.", (_REPORT,)),
    "inspect": Command("Show a model's inputs and pools, and test it as a set function.", (_MODEL,)),
    "bound": Command("Prove how far the output can move per unit of set distance.", (_MODEL, _OPTIONAL_DATA)),
    "probe": Command("Measure how far the output moves between your sets.", (_MODEL, _DATA)),
    "perturb": Command("Add, move or drop elements and see what predictions do.", (_MODEL, _DATA)),
    "shift": Command(
        "Measure how far new data is from old, and what that costs.", (_MODEL, _SOURCE, _TARGETS)
    ),
    "symmetry": Command("Test which rigid motions a model ignores.", (_MODEL, _OPTIONAL_DATA)),
    "distance": Command("Compute distances between sets.", (_DATA, _OTHER)),
}

PARTS = ("bound", "probe", "perturb", "shift", "symmetry")
"""The commands that `audit` runs and `init` configures, each with its own options."""
COMPOSITE = ("audit", "init")


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Where the command line writes a result. The Python functions return it instead."""

    json: Path | None = option(None, "Write the result as JSON; - is stdout.", metavar="PATH")
    html: Path | None = option(None, "Write one offline page with plots.", metavar="PATH")
    markdown: Path | None = option(None, "Write a pull-request comment or job summary.", metavar="PATH")
    junit: Path | None = option(None, "Write JUnit XML with a case per gate.", metavar="PATH")
    verbose: bool = option(False, "Show every detail in the terminal.")


def options_class(command: str) -> type:
    module = importlib.import_module(f"setaudit.commands.{command}.options")
    return getattr(module, f"{command.title()}Options")


def options_of(command: str) -> dict[str, Declared]:
    """The keywords of a command's Python function. `audit` and `init` also take those of their parts."""
    found = dict(declared_options(options_class(command)))
    for part in PARTS if command in COMPOSITE else ():
        for key, declared in options_of(part).items():
            if key == "save" or (command == "init" and declared.spec.gate):
                continue
            if key not in found or len(declared.spec.choices) > len(found[key].spec.choices):
                found[key] = declared
    return found


def flags_of(command: str) -> dict[str, Declared]:
    """A command's flags, which are also the keys of its table in a configuration file."""
    return options_of(command) | declared_options(ReportOptions)


def parts_taking(key: str) -> list[str]:
    """The parts of an audit that have this option."""
    return [part for part in PARTS if key in options_of(part)]
