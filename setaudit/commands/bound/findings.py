"""What a table of bounds means, and what to do about it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from setaudit.commands.bound.proofs import proofs_for
from setaudit.commands.bound.result import Bound, BoundResult
from setaudit.commands.session import Session
from setaudit.distances.metric import Metric
from setaudit.figures import lower, number, upper
from setaudit.report.results import Finding
from setaudit.search.witness.arena import Arena
from setaudit.threats.domain import Domain

_WIDE_GAP = 1.5
_FEW_FEATURES = 4


def bound_findings(
    result: BoundResult, session: Session, arena: Arena, domain: Domain
) -> tuple[Finding, ...]:
    return (
        *_broken(result),
        *_uncovered(result),
        *_masked_jump(result, arena),
        *_too_large(result),
        *_brackets(result, arena),
        *_missing(result, session, arena, domain),
    )


def _names(bounds: Sequence[Bound]) -> str:
    names = list(dict.fromkeys(Metric(bound.metric).label for bound in bounds))
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _kind(result: BoundResult, bound: Bound) -> str | None:
    return None if bound.counterexample is None else result.counterexamples[bound.counterexample].kind


def _broken(result: BoundResult) -> Iterator[Finding]:
    """Faults that no choice of metric mends."""
    advice = {
        "reorder": "Pool over the elements, or sort them before the model sees them.",
        "jump": "Use probe and perturb to see whether it matters on your data.",
    }
    for kind, remedy in advice.items():
        if rows := [bound for bound in result.stated if _kind(result, bound) == kind]:
            text = f"No {_names(rows)} bound exists. {rows[0].reason}"
            yield Finding(severity="problem", evidence="observed", text=text, advice=remedy)


def _missing(result: BoundResult, session: Session, arena: Arena, domain: Domain) -> Iterator[Finding]:
    """A model is usually stable for one metric, so the others are notes if one has a bound."""
    rows = [
        one for one in result.stated if one.upper is None and _kind(result, one) not in ("reorder", "jump")
    ]
    if not rows:
        return
    refuted = [bound for bound in rows if bound.status == "not_lipschitz"]
    unknown = [bound for bound in rows if bound not in refuted]
    verdicts = [(refuted, "exists"), (unknown, "could be proved")]
    text = ", and ".join(f"no {_names(group)} bound {verdict}" for group, verdict in verdicts if group)
    remedies: dict[str, list[Bound]] = {}
    for bound in rows:
        flags = _enabling_flags(bound, session, arena, domain)
        options = [f"{flags} gives a bound, if your sets allow it"] if flags else []
        if bound in refuted and (len(rows) == 1 or not flags) and not arena.model.structure.net.opaque:
            options.append(f"the stable aggregator is {Metric(bound.metric).stable_pooling}")
        remedy = "; ".join(options) or "use probe and perturb, which measure without a proof"
        remedies.setdefault(remedy, []).append(bound)
    yield Finding(
        severity="note" if any(bound.upper is not None for bound in result.stated) else "warning",
        evidence="observed",
        text=f"For {rows[0].cell.describe_sizes()}, {text}.",
        advice=" ".join(f"For {_names(group)}, {remedy}." for remedy, group in remedies.items()),
    )


def _enabling_flags(bound: Bound, session: Session, arena: Arena, domain: Domain) -> str | None:
    """The mildest narrowing of the domain that gives a proof, found by trying it."""
    boxed = replace(domain, box=arena.region)
    size = domain.size or domain.max_size or arena.model.structure.only_size or arena.usual_size(1, math.inf)
    tries = [
        ("at_most", replace(domain, max_size=size), "--max-size N"),
        ("equal", replace(domain, size=size), "--size N"),
        (bound.sizes, boxed, "--box LO,HI"),
        ("at_most", replace(boxed, max_size=size), "--box LO,HI with --max-size N"),
        ("equal", replace(boxed, size=size), "--box LO,HI with --size N"),
    ]
    for sizes, narrower, flags in tries:
        if bound.sizes != "equal" or sizes == "equal":
            proofs = proofs_for(session, narrower, [bound.metric], "spectral")
            if any(proof.sizes == sizes and proof.upper is not None for proof in proofs):
                return flags
    return None


def _uncovered(result: BoundResult) -> Iterator[Finding]:
    for doubt in dict.fromkeys(doubt for bound in result.stated for doubt in bound.doubts):
        yield Finding(severity="warning", evidence="observed", text=doubt.text, advice=doubt.remedy)


def _masked_jump(result: BoundResult, arena: Arena) -> Iterator[Finding]:
    mask = arena.model.structure.derived_mask
    if mask and any(bound.upper is not None for bound in result.bounds) and (jump := arena.model.jump):
        yield Finding(
            severity="warning",
            evidence="observed",
            text=f"The bounds hold for real elements only. The model takes a row of {mask.pad_value:g} for "
            f"padding, so a step of {number(jump.step, 2)} from there moves the output by "
            f"{number(jump.change, 3)}.",
            advice="Keep real elements away from the padding value, or give the model a mask input.",
        )


def _too_large(result: BoundResult) -> Iterator[Finding]:
    if rows := [bound for bound in result.stated if bound.too_large]:
        yield Finding(
            severity="warning",
            evidence="estimated",
            text=f"The {Metric(rows[0].metric).label} bound of {upper(rows[0].upper)} is valid, but too "
            f"large to be of use. {_costliest(result)}",
            advice="Narrow the box, or rely on perturb, whose certificates are local to each set.",
        )


def _costliest(result: BoundResult) -> str:
    layers = [layer for layer in result.layers if layer.factor > 1 and not layer.kind.endswith("pool")]
    if not layers:
        return "No layer enlarges a change."
    return f"Node '{layers[0].node}' ({layers[0].kind}) costs most, a factor of {upper(layers[0].factor)}."


def _brackets(result: BoundResult, arena: Arena) -> Iterator[Finding]:
    rows = [bound for bound in result.stated if bound.upper is not None and not bound.too_large]
    if not rows:
        return
    claims = "; ".join(f"{Metric(bound.metric).label} {_bracket(bound)}" for bound in rows)
    yield Finding(
        severity="note",
        evidence="proved",
        text=f"Lipschitz constant for {rows[0].cell.describe_sizes()}: {claims}. {_costliest(result)}",
        advice=_tightening(result, rows, arena),
    )


def _bracket(bound: Bound) -> str:
    if bound.lower is None:
        return f"at most {upper(bound.upper)}"
    return f"between {lower(bound.lower)} and {upper(bound.upper)}"


def _tightening(result: BoundResult, rows: Sequence[Bound], arena: Arena) -> str:
    box_helps = arena.box is None and arena.model.dim <= _FEW_FEATURES and arena.model.table is None
    if result.settings["method"] != "tight":
        return f"--method tight{' with --box LO,HI' if box_helps else ''} narrows this from both sides."
    if box_helps and any(bound.gap is None or bound.gap > 1.05 for bound in rows):
        return "With so few features, --box LO,HI lets the proof visit each linear region, and lowers it."
    if any(bound.gap is None or bound.gap > _WIDE_GAP for bound in rows):
        return "A larger --effort may raise the witness. To lower the constant, constrain that node's norm."
    return "The bracket is narrow, so only retraining, with that node's norm constrained, lowers it much."
