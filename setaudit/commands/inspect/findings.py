"""What matters about a model's structure and checks, in plain words."""

from collections.abc import Iterator, Sequence

from setaudit.commands.gates import ALLOWED_BY
from setaudit.commands.inspect.result import Obstacle
from setaudit.figures import counted, number
from setaudit.model.runtime.model import Model
from setaudit.report.results import Finding

_FAILURES = {
    "inference mode": ("The model is not fixed for inference.", "Call model.eval() before exporting."),
    "repeatable": (
        "The model is random.",
        "Switch off Dropout and other sampling before exporting, or pass --allow repeatable.",
    ),
    "order": (
        "The model is not a set function.",
        "Check the set axis (--set-axis) and the size (--size). If the model is meant to see order, pass "
        "--allow order.",
    ),
    "padding": ("Padding leaks through the mask.", "Mask every pool, or check the mask's role (--input)."),
    "batch": (
        "The sets of a batch affect each other.",
        "Compute statistics, scales and branches for each set, or always serve one set at a time.",
    ),
    "sizes": (
        "The declared set size is false.",
        "Export again without a baked size, or state it with --size.",
    ),
    "graph": (
        "The analysed graph differs from the runtime, so nothing can be proved.",
        "Observed figures still hold. Another export route may be read correctly.",
    ),
}

_PAIRWISE = (
    "The model is built on the distances between its elements. Lifting a flat set off its line or plane by "
    "e changes its shape by about e, but those distances by only about e^2. So however it is trained, a "
    "Lipschitz network of them cannot keep all shapes apart in proportion to their Procrustes distance "
    "(Corollary 3.2 of the paper on bi-Lipschitz geometric models)."
)


def findings_on(model: Model, obstacles: Sequence[Obstacle], allowed: Sequence[str]) -> Iterator[Finding]:
    """Failed checks first, then what stops a proof. `allowed` failures are only warnings."""
    for check in model.checks:
        if check.status == "fail":
            text, advice = _FAILURES[check.name]
            known = ALLOWED_BY.get(check.name) in allowed
            yield Finding(
                severity="warning" if known else "problem",
                evidence="observed",
                text=f"{text} {check.detail}",
                advice="--allow accepts this. Observed figures are judged, and nothing is proved."
                if known
                else advice,
            )
    if model.jump:
        yield _jump(model)
    elif obstacles:
        more = f" ({counted(len(obstacles) - 1, 'more node')} like it)" if len(obstacles) > 1 else ""
        yield Finding(
            severity="warning",
            evidence="observed",
            text=f"No proof passes through node {obstacles[0].node}, which {obstacles[0].reason}{more}.",
            advice="probe and perturb still run. --output can name a pooled tensor before that node.",
        )
    if model.structure.pairwise_distances:
        advice = (
            "setaudit symmetry measures this: a Hölder exponent near 2, where a bi-Lipschitz model has 1."
        )
        yield Finding(severity="note", evidence="observed", text=_PAIRWISE, advice=advice)


def _jump(model: Model) -> Finding:
    jump, masked = model.jump, model.structure.derived_mask is not None
    assert jump is not None
    cause = "a mask derived from the data" if masked else "discontinuous"
    return Finding(
        severity="note" if masked else "warning",
        evidence="observed",
        text=(
            f"The output jumps: moving one element by {number(jump.step, 2)} moves it by "
            f"{number(jump.change, 2)}. Node {jump.node} is {cause}."
        ),
        advice=(
            "Bounds cover only sets without padding rows."
            if masked
            else "No Lipschitz bound exists. Use perturb, or bound the model as it was before rounding."
        ),
    )
