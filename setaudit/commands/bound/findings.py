"""What a table of bounds means, and what to do about it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from setaudit.commands.bound.proofs import proofs_for
from setaudit.commands.bound.result import Bound, BoundResult
from setaudit.commands.session import Session
from setaudit.distances.metric import Metric
from setaudit.figures import counted, lower, number, upper
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.proof import LayerGain
from setaudit.report.results import Finding
from setaudit.search.witness.arena import Arena
from setaudit.threats.domain import Domain

_NARROW_GAP, _WIDE_GAP = 1.05, 1.5
_USEFUL_MOVE = 0.01
"""A share of the data's extent."""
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
        *_against_margins(result, arena),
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
        if bound in refuted and (len(rows) == 1 or not flags) and _pool_is_the_cause(bound, arena):
            options.append(f"the stable aggregator is {Metric(bound.metric).stable_pooling}")
        remedy = "; ".join(options) or "use probe and perturb, which measure without a proof"
        remedies.setdefault(remedy, []).append(bound)
    yield Finding(
        severity="note" if any(bound.upper is not None for bound in result.stated) else "warning",
        evidence="observed",
        text=f"For {rows[0].cell.describe_sizes()}, {text}.",
        advice=" ".join(f"For {_names(group)}, {remedy}." for remedy, group in remedies.items()),
    )


def _pool_is_the_cause(bound: Bound, arena: Arena) -> bool:
    """Whether another pool would give a bound: elements meet nowhere else, and it is not there already."""
    structure = arena.model.structure
    plain = not structure.net.opaque and all(node.order < 2 for node in structure.net.nodes)
    stable = Metric(bound.metric)
    return plain and (stable.pads or any(pool.kind != stable.pool for pool in structure.pools))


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
            proofs = proofs_for(session, narrower, [bound.metric], "spectral", as_sets=True)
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
    if not (rows := [bound for bound in result.stated if bound.too_large]):
        return
    row = rows[0]
    text = f"The {Metric(row.metric).label} bound of {upper(row.upper)} is valid, but too large to be of use"
    if row.gap:
        text += f": it is {number(row.gap, 2)} times the largest ratio found, {lower(row.lower)}"
    narrower = (
        " A narrower --box lowers the bound." if row.certificate and _is_on_box(row.certificate) else ""
    )
    yield Finding(
        severity="warning",
        evidence="estimated",
        text=f"{text}. {_costliest(result)}",
        advice=_local_question(result) + narrower,
    )


def _is_on_box(certificate: Mapping[str, object]) -> bool:
    return bool(certificate.get("source_on_box") or certificate.get("steps_on_box"))


def _local_question(result: BoundResult) -> str:
    classifies = result.margins is None or result.margins.kind == "class"
    figure = "certified accuracy and certified_change" if classifies else "certified_change"
    figure = "the share of elements certified" if result.outputs_as_sets else figure
    return f"Ask what can happen near your own sets instead: perturb, with DATA and --eps, proves {figure}."


def _costliest_layer(result: BoundResult) -> LayerGain | None:
    return next((one for one in result.layers if one.factor > 1 and not one.kind.endswith("pool")), None)


def _costliest(result: BoundResult) -> str:
    if (layer := _costliest_layer(result)) is None:
        return "No layer enlarges a change."
    return f"Node '{layer.node}' ({layer.kind}) costs most, a factor of {upper(layer.factor)}."


def _brackets(result: BoundResult, arena: Arena) -> Iterator[Finding]:
    rows = [bound for bound in result.stated if bound.upper is not None and not bound.too_large]
    if not rows:
        return
    claims = "; ".join(f"{Metric(bound.metric).label} {_bracket(bound)}" for bound in rows)
    yield Finding(
        severity="note",
        evidence="proved",
        text=f"Lipschitz constant for {rows[0].cell.describe_sizes()}: {claims}. "
        f"{_meaning(_plainest(rows, arena))} {_costliest(result)}",
        advice=_tightening(result, rows, arena),
    )


def _plainest(rows: Sequence[Bound], arena: Arena) -> Bound:
    """The row for the metric that suits the model's pools, if it is among these."""
    suited = Metric.for_pools(pool.kind for pool in arena.model.structure.pools)
    return next((row for row in rows if row.metric == suited), rows[0])


def _bracket(bound: Bound) -> str:
    if bound.lower is None:
        return f"at most {upper(bound.upper)}"
    return f"between {lower(bound.lower)} and {upper(bound.upper)}"


def _meaning(bound: Bound) -> str:
    claim = (
        f"So no two outputs are further apart than {upper(bound.upper)} times their sets' {_distance(bound)}"
    )
    return f"{claim}, and one pair reaches {lower(bound.lower)} times." if bound.lower else f"{claim}."


def _distance(bound: Bound) -> str:
    metric = Metric(bound.metric)
    return metric.label if metric.averages else f"{metric.label} distance"


def _against_margins(result: BoundResult, arena: Arena) -> Iterator[Finding]:
    rows = [bound for bound in result.stated if bound.upper and not bound.doubts]
    if not (result.margins and rows):
        return
    margins, row = result.margins, _plainest(rows, arena)
    radius = margins.median / (row.upper or math.inf)
    place = "from a change of class" if margins.kind == "class" else "from the median output"
    is_short = radius < _USEFUL_MOVE * arena.scale and not any(bound.too_large for bound in result.stated)
    yield Finding(
        severity="note",
        evidence="estimated",
        text=f"On {counted(margins.sets, 'set')} of DATA, a typical output lies {number(margins.median, 3)} "
        f"{place}. The bound rules out so large a change up to a distance of {lower(radius, 2)} "
        f"({Metric(row.metric).label}), where a feature spans about {number(2 * arena.scale, 2)}.",
        advice=_local_question(result) if is_short else "",
    )


def _tightening(result: BoundResult, rows: Sequence[Bound], arena: Arena) -> str:
    """Tuning and linear regions need a model of an element run, one pool and a head."""
    model, layer = arena.model, _costliest_layer(result)
    tunable, is_tight = extract(model.structure.net) is not None, result.settings["method"] == "tight"
    box_helps = tunable and arena.box is None and model.dim <= _FEW_FEATURES and model.table is None
    widest = max((bound.gap or math.inf for bound in rows if bound.upper), default=1.0)
    retrain = "retraining with that node's norm constrained" if layer and layer.kind == "linear" else ""
    if widest <= _NARROW_GAP:
        return f"The bracket is narrow, so only {retrain or 'another model'} lowers it."
    if not is_tight and tunable:
        return f"--method tight{' with --box LO,HI' if box_helps else ''} narrows this from both sides."
    if not is_tight:
        return "--method tight searches longer for a witness. It does not lower the bound of this model."
    if box_helps:
        return "With so few features, --box LO,HI lets the proof visit each linear region, and lowers it."
    if widest > _WIDE_GAP:
        return "A larger --effort may raise the witness." + (retrain and f" The constant falls by {retrain}.")
    return f"The bracket is narrow, so only {retrain or 'another model'} lowers it much."
