"""Options of `setaudit perturb`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from setaudit.commands.symmetry.options import CoordinateOptions
from setaudit.errors import InputError
from setaudit.options.build import coerce, declared_options, suggestion
from setaudit.options.common import DomainOptions, ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option

ATTACKS = (
    "add",
    "noise",
    "jitter",
    "replace",
    "drop",
    "duplicate",
    "rotate",
    "reflect",
    "shuffle",
    "pgd",
    "add-worst",
    "drop-worst",
    "rotate-worst",
)
DEFAULT_ATTACKS = ("add", "noise")
SUITES = ("pointcloud-c", "modelnet-c", "jets")
TASKS = ("auto", "classification", "regression", "embedding")
"""What an output for each set can mean."""
SEARCHES = ("auto", "queries")
CERTIFICATES = ("auto", "none", "lipschitz", "fast", "tight", "exhaustive")

Limits = tuple[float | str, ...]


def _limit(help: str, metavar: str, **spec: Any) -> Any:
    help += " Also as ATTACK=LIMIT or ATTACK:BUDGET=LIMIT. Repeatable."
    return option((), help, metavar=metavar, minimum=0, gate=True, **spec)


@dataclass(frozen=True, kw_only=True)
class PerturbOptions(ModelOptions, DomainOptions, DataOptions, CoordinateOptions, TimeOptions):
    """Options of `setaudit perturb`."""

    attack: tuple[str, ...] = option(
        (),
        "What to do to each set. Repeatable. Default: add and noise, unless there is a --suite.",
        metavar="A",
        choices=ATTACKS,
    )
    suite: tuple[str, ...] = option((), "A standard suite of tests. Repeatable.", metavar="S", choices=SUITES)
    momentum: tuple[int | str, ...] = option(
        (),
        "For jets: a feature that holds the momentum, such as 0, 0:linear or 0:log. Repeatable.",
        metavar="I",
        minimum=0,
    )
    eps: tuple[float, ...] = option(
        (),
        "How far noise, jitter and pgd move elements. Repeatable. Default: from the data's scale.",
        metavar="E",
        minimum=0,
    )
    count: tuple[int, ...] = option(
        (1,), "How many elements are added, replaced or dropped. Repeatable.", metavar="K", minimum=1
    )
    angle: float | None = option(
        None, "The largest angle of a rotation. Default: any.", metavar="DEG", minimum=0, maximum=180
    )
    scale: Any = option(
        None, "The unit of eps for each feature; 'data' takes each one's deviation.", metavar="S,S,..."
    )
    """`"data"`, `"1,1,0.1"` or a sequence with one number per feature."""
    freeze: tuple[int | str, ...] = option(
        (),
        "A feature (from 0) or a range such as 3-7 that must keep real values. Repeatable.",
        metavar="I",
        minimum=0,
    )
    add_box: Any = option(
        None, "Added elements lie in this range. Default: --box, or else the data's.", metavar="LO,HI"
    )
    """In any form that `box` takes."""
    add_element: Any = option(
        None, "The element that add adds. Default: the data's of highest norm.", metavar="X,X,..."
    )
    all_sets: bool = option(False, "Attack each set of a model that takes several, one after another.")
    task: str = option("auto", "What the output means.", metavar="TASK", choices=(*TASKS, "segmentation"))
    threshold: float | None = option(
        None, "For two classes: class 1 is a score above P.", metavar="P", minimum=-sys.float_info.max
    )
    efficiency: float = option(
        0.5,
        "The share of class 1 kept by the cut at which rejection is read.",
        metavar="E",
        minimum=0,
        maximum=1,
    )
    repeats: int = option(3, "Draws of each random attack.", metavar="N", minimum=1)
    restarts: int = option(3, "Starts of each worst-case search.", metavar="N", minimum=1)
    steps: int = option(30, "Steps from each start.", metavar="N", minimum=1)
    search: str = option(
        "auto", "'queries' searches without gradients, and needs no torch.", metavar="HOW", choices=SEARCHES
    )
    device: str = option("cpu", "Where gradient searches run.", metavar="cpu|cuda[:K]")
    certify: str = option("auto", "How hard to try to prove sets safe.", metavar="HOW", choices=CERTIFICATES)
    save: Path | None = option(None, "Write the most damaging attack's sets as an .npz file.", metavar="PATH")
    slopes: Path | None = option(
        None, "Store the tuned slopes of certificates, so that verify need not tune.", metavar="PATH"
    )
    max_flip_rate: Limits = _limit("Fail if more predictions change.", "RATE", maximum=1)
    max_accuracy_drop: Limits = _limit("Fail if accuracy falls by more.", "RATE", maximum=1)
    min_attacked_accuracy: Limits = _limit("Fail if accuracy under an attack is lower.", "RATE", maximum=1)
    max_output_change: Limits = _limit("Fail if any set's output moves further.", "NORM")
    min_certified: Limits = _limit("Fail if the proved accuracy is lower.", "RATE", maximum=1)
    min_miou: Limits = _limit("Fail if the mean intersection over union is lower.", "RATE", maximum=1)
    min_auc: Limits = _limit("Fail if the area under the ROC curve is lower.", "AUC", maximum=1)
    min_rejection: Limits = _limit("Fail if the background rejection is lower.", "FACTOR")
    max_error: Limits = _limit("Fail if the root-mean-square error is larger.", "ERROR")
    max_certified_change: Limits = _limit("Fail unless no output can provably move further.", "NORM")
    max_corruption_error: Limits = option(
        (),
        "Fail if a suite's mean error is larger. Also as SUITE=LIMIT, CORRUPTION=LIMIT or "
        "CORRUPTION:SEVERITY=LIMIT. Repeatable.",
        metavar="RATE",
        minimum=0,
        maximum=1,
        gate=True,
    )
    require_safe: bool = option(False, "Fail unless jets finds infrared and collinear safety.", gate=True)

    def __post_init__(self) -> None:
        if not self.attack and not self.suite:
            object.__setattr__(self, "attack", DEFAULT_ATTACKS)
        if "jets" in self.suite and not self.momentum:
            raise InputError(
                "--suite jets needs to know which feature holds the momentum. Pass --momentum I."
            )
        self.corruption_limits()
        for key in LIMITS:
            self.limits(key)
        if not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device takes cpu, cuda or cuda:K, not {self.device!r}.")
        if not self.efficiency:
            raise InputError("--efficiency must be above 0. Give the share of class 1 to keep, such as 0.5.")

    def limits(self, key: str) -> dict[str, float]:
        """The limits of one gate by `ATTACK` or `ATTACK:BUDGET`, and under "" the one for all others."""
        given = getattr(self, key.replace("-", "_"))
        return dict(_named_limit(key, one) if isinstance(one, str) else ("", one) for one in given)

    def corruption_limits(self) -> dict[str, float]:
        """The limits by `SUITE`, `CORRUPTION` or `CORRUPTION:SEVERITY`, and under "" that of other suites."""
        given = self.max_corruption_error
        return dict(_corruption_limit(one) if isinstance(one, str) else ("", one) for one in given)

    def gates_on(self, attack: str, budget: float | None) -> set[str]:
        """The keys of the gates that limit this attack at this budget."""
        return {key for key in LIMITS if self.limit_on(key, attack, budget) is not None}

    def limit_on(self, key: str, attack: str, budget: float | None) -> float | None:
        """One gate's most specific limit on this attack at this budget, for any of the model's sets."""
        stated = {name.partition("@")[0]: limit for name, limit in self.limits(key).items()}
        return next((stated[name] for name in (row_name(attack, budget), attack, "") if name in stated), None)

    def frozen(self, dim: int) -> list[int]:
        """The features that `--freeze` names, for elements with `dim` of them."""
        features: set[int] = set()
        for part in ",".join(map(str, self.freeze)).split(",") if self.freeze else ():
            found = re.fullmatch(r"\s*(\d+)(?:\s*-\s*(\d+))?\s*", part)
            first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
            if first > last:
                raise InputError(f"--freeze takes a feature or a range, such as 3 or 3-7, not {part!r}.")
            if last >= dim:
                raise InputError(f"--freeze {part}: the elements have features 0 to {dim - 1}.")
            features.update(range(first, last + 1))
        return sorted(features)


_SUITE_GATES = ("max-corruption-error", "require-safe")
LIMITS = tuple(
    key for key, one in declared_options(PerturbOptions).items() if one.spec.gate and key not in _SUITE_GATES
)
"""The keys of the gates on attacks."""


def row_name(attack: str, budget: float | None) -> str:
    """Such as `pgd:0.01`, `add:1` or `rotate`."""
    return attack if budget is None else f"{attack}:{budget:.12g}"


def _named_limit(key: str, text: str) -> tuple[str, float]:
    name, _, limit = text.partition("=")
    name, at, which = name.strip().partition("@")
    attack, colon, budget = name.partition(":")
    try:
        name, value = row_name(attack, float(budget) if colon else None), float(limit)
    except ValueError:
        raise InputError(
            f"--{key} takes a number, ATTACK=LIMIT or ATTACK:BUDGET=LIMIT such as pgd:0.01=0.2, not {text!r}."
        ) from None
    if attack not in ATTACKS:
        raise InputError(f"--{key} {text}: there is no attack '{attack}'. {suggestion(attack, ATTACKS)}")
    return name + at + which, coerce(declared_options(PerturbOptions)[key], value)[0]


def _corruption_limit(text: str) -> tuple[str, float]:
    from setaudit.threats.corruptions import CORRUPTIONS, SEVERITIES

    known = {suite: suite for suite in CORRUPTIONS}
    for suite, rows in CORRUPTIONS.items():
        for cell in (row + end for row in rows for end in ("", *(f":{one}" for one in SEVERITIES))):
            known |= {cell: cell, f"{suite}:{cell}": cell}
    name, _, limit = (part.strip() for part in text.partition("="))
    if limit and name not in known:
        raise InputError(
            f"--{_SUITE_GATES[0]} {text}: there is no corruption '{name}'. {suggestion(name, known)}"
        )
    values = coerce(declared_options(PerturbOptions)[_SUITE_GATES[0]], limit)
    if isinstance(values[0], str):
        raise InputError(
            f"--{_SUITE_GATES[0]} takes a number, or a name and a limit such as jitter=0.3, not {text!r}."
        )
    return known[name], values[0]
