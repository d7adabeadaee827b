"""The parts that every command's result shares. A field's name is its JSON key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from setaudit.doubts import Doubt

SCHEMA_VERSION = 1

Evidence = Literal["proved", "observed", "estimated"]
Status = Literal["pass", "fail", "unknown"]
Rows = tuple[tuple[float, ...], ...]
"""One set, element by element."""


def unreported(default: Any = None) -> Any:
    """A field for Python callers and plots that stays out of the JSON, such as a large array."""
    return field(default=default, repr=False, compare=False, metadata={"json": False})


@dataclass(frozen=True, kw_only=True)
class Gate:
    name: str
    status: Status
    limit: float | None = None
    value: float | None = None
    detail: str = ""
    """What was compared, or why it could not be decided."""
    conditions: tuple[str, ...] = ()
    """What a pass depends on. `detail` ends with these sentences."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something worth a reader's attention, in plain words."""

    severity: Literal["problem", "warning", "note"]
    evidence: Evidence
    text: str
    advice: str = ""
    """What to do next."""


@dataclass(frozen=True, kw_only=True)
class PoolInfo:
    kind: str
    width: int
    masked: bool
    node: str


@dataclass(frozen=True, kw_only=True)
class InputInfo:
    name: str
    role: str
    dtype: str
    axes: tuple[str, ...]
    """Each axis as `batch`, `set` or a width, with any size that the file fixes."""


@dataclass(frozen=True, kw_only=True)
class CheckInfo:
    """A property tested by running the model. A failure comes with the inputs that show it."""

    name: str
    status: Literal["pass", "fail", "skipped"]
    detail: str
    change: float | None = None
    sets: tuple[Rows, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    path: str
    sha256: str
    format: str
    output: str
    output_width: int
    dim: int
    size: int | None
    """The set size fixed in the file."""
    invariant: bool | None
    invariant_evidence: Evidence | None
    pools: tuple[PoolInfo, ...]
    inputs: tuple[InputInfo, ...]
    checks: tuple[CheckInfo, ...]
    notes: tuple[str, ...]
    doubts: tuple[Doubt, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DataInfo:
    """The sets that were used from one DATA argument."""

    path: str | None
    sha256: str
    sets: int
    dim: int
    min_size: int
    max_size: int
    stored_sets: int
    selection: str
    notes: tuple[str, ...]
    doubts: tuple[Doubt, ...] = ()
    labels_sha256: str | None = None
    """Of the labels and targets of these sets, wherever they were read from."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """Base class of every command's result."""

    schema_version: int = SCHEMA_VERSION
    command: str
    gates: tuple[Gate, ...] = ()
    findings: tuple[Finding, ...] = ()
    model: ModelInfo | None = None
    data: tuple[DataInfo, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Every option's value, keyed as in a configuration file."""
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        """0 if every gate passed, 1 if one failed, else 3."""
        return {"pass": 0, "fail": 1, "unknown": 3}[worst_status(gate.status for gate in self.gates)]


def worst_status(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    return "fail" if "fail" in found else "unknown" if "unknown" in found else "pass"
