"""The registry of commands. A command's package is imported only when something in it is needed."""

import importlib
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from setaudit.options.build import DeclaredOption, declared_options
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
class InAudit:
    """How a command takes part in an audit."""

    title: str
    key: str
    """Its main list of figures, which an audit carries at its top level and not inside the part."""
    on_request: str = ""
    """How to ask for it, unless it always runs."""
    per_element: bool = False
    """It also applies to an output with a value for each element."""


@dataclass(frozen=True)
class Command:
    """One command. Its package holds these modules, here for a command named `bound`:

    - `options`: `BoundOptions`, and `DEFAULT_SAMPLE` if it does not use every set.
    - `run`: the public function `bound`, and `run_bound(session, data, options)` for a part of an audit.
    - `result`: `BoundResult`.
    - `section`: `section(result)`, its blocks of the report.
    - `gates`, if it has any: `gates_of(result, options)`, and `tracked(result)` for a part of an audit.
    - `recheck`, for `verify`: `recheck_bound(session, report, *sets)`, and the fields `CHECKED` by it.
    """

    name: str
    summary: str
    arguments: tuple[Argument, ...]
    part: InAudit | None = None
    needs_a_new_run: str = ""
    """In words, the main claims of its report that `verify` cannot check."""
    makes_claims: bool = True

    def find(self, module: str, name: str, default: Any = None) -> Any:
        """A name from one of the command's modules, or `default` if it has none such."""
        path = f"setaudit.commands.{self.name}.{module}"
        found = importlib.util.find_spec(path) and importlib.import_module(path)
        return getattr(found, name, default)

    @property
    def options(self) -> type:
        """The class of its options."""
        return self.find("options", f"{self.name.title()}Options")

    @property
    def result(self) -> type:
        """The class of its result."""
        return self.find("result", f"{self.name.title()}Result")

    @property
    def default_sample(self) -> int | None:
        """How many sets it uses unless told."""
        return self.find("options", "DEFAULT_SAMPLE")

    def gates(self, result: Any, options: Any) -> tuple[Any, ...]:
        """The gates that follow from the figures of `result`, under the limits in `options`."""
        gates_of = self.find("gates", "gates_of")
        return gates_of(result, options) if gates_of else ()


_MODEL = Argument("model", "MODEL", "An ONNX, TorchScript or .pt2 file.")
_DATA = Argument("data", "DATA", "A file, folder or glob of sets.")
_OPTIONAL_DATA = Argument("data", "DATA", _DATA.help, required=False)
_SOURCE = Argument("data", "SOURCE", "The sets that the model is known to work on.")
_TARGETS = Argument("target", "TARGET", "New sets to compare with SOURCE.", required=False, many=True)
_OTHER = Argument("other", "DATA", "Sets to compare with. Default: the first DATA.", required=False)
_REPORT = Argument("report", "REPORT", "A report written with --json.")

_REGISTERED = (
    Command("audit", "Run everything that applies, against the policy.", (_MODEL, _OPTIONAL_DATA)),
    Command(
        "init",
        "Write a starting setaudit.toml from measured values.",
        (_MODEL, _OPTIONAL_DATA),
        makes_claims=False,
    ),
    Command(
        "verify", "Recheck a report's hashes, proofs and counterexamples.", (_REPORT,), makes_claims=False
    ),
    Command("inspect", "Show a model's inputs and pools, and test it as a set function.", (_MODEL,)),
    Command(
        "bound",
        "Prove how far the output can move per unit of set distance.",
        (_MODEL, _OPTIONAL_DATA),
        InAudit("Bounds", "bounds", per_element=True),
    ),
    Command(
        "probe",
        "Measure how far the output moves between your sets.",
        (_MODEL, _DATA),
        InAudit("Pairs of your sets", "probes", per_element=True),
        "the statistics of probe, and that no unlisted pair has a larger ratio",
    ),
    Command(
        "perturb",
        "Add, move or drop elements and see what predictions do.",
        (_MODEL, _DATA),
        InAudit("Attacks", "attacks", per_element=True),
        "the attacks on sets that are not listed as counterexamples",
    ),
    Command("harden", "Wrap a classifier so that it provably survives planted elements.", (_MODEL, _DATA)),
    Command(
        "shift",
        "Measure how far new data is from old, and what that costs.",
        (_MODEL, _SOURCE, _TARGETS),
        InAudit("Distribution shift", "shifts", "--target DATA or --by-size K"),
        "the distances of shift",
    ),
    Command(
        "symmetry",
        "Test which rigid motions a model ignores.",
        (_MODEL, _OPTIONAL_DATA),
        InAudit("Symmetry", "symmetries", "--require SYMMETRY or a [symmetry] table"),
        "the fitted exponents, and that no unlisted motion or pair of shapes is worse",
    ),
    Command("distance", "Compute distances between sets.", (_DATA, _OTHER), needs_a_new_run="the distances"),
)
COMMANDS = {command.name: command for command in _REGISTERED}
PARTS = {command.name: command.part for command in _REGISTERED if command.part}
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


def options_of(command: str) -> dict[str, DeclaredOption]:
    """The keywords of a command's Python function. `audit` and `init` also take those of their parts."""
    found = dict(declared_options(COMMANDS[command].options))
    for part in PARTS if command in COMPOSITE else ():
        for key, declared in options_of(part).items():
            if key == "save" or (command == "init" and declared.spec.gate):
                continue
            if key not in found or len(declared.spec.choices) > len(found[key].spec.choices):
                found[key] = declared
    return found


def flags_of(command: str) -> dict[str, DeclaredOption]:
    """A command's flags, which are also the keys of its table in a configuration file."""
    return options_of(command) | declared_options(ReportOptions)


def parts_taking(key: str) -> list[str]:
    """The parts of an audit that have this option."""
    return [part for part in PARTS if key in options_of(part)]
