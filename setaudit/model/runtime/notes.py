"""What a reader must know about how a model was read and run."""

from collections.abc import Collection

from setaudit.model.runtime.execution import Executor, Route
from setaudit.options.common import ModelOptions

_ROUTES = {
    Route.PADDED: "Smaller sets were padded to {size} elements behind the model's mask.",
    Route.RESIZED: (
        "The file fixes the set size at {size}, but its graph does not depend on it. "
        "Other sizes ran on its own runtime with the declared size erased."
    ),
    Route.GRAPH: (
        "The file fixes the set size at {size}, but what it computes does not depend on it. Other sizes "
        "ran on the analysed graph in float64, which agrees with the runtime at size {size}."
    ),
}


def notes_on(executor: Executor, options: ModelOptions, without_context: Collection[str]) -> tuple[str, ...]:
    fit = executor.fit
    notes = [text.format(size=fit.size) for route, text in _ROUTES.items() if route in executor.used]
    if size := fit.structure.only_size:
        advice = "" if fit.fixed else " Use --size to choose the size."
        notes.append(f"The analysis holds for sets of {size} only: {fit.structure.size_reason}.{advice}")
    if without_context:
        notes.append(f"The data has no array for {', '.join(sorted(without_context))}, so zeros were used.")
    if executor.checks.batch.status == "fail":
        notes.append("Each set was run alone, because the sets of a batch affect each other.")
    if options.logits and not fit.stripped:
        notes.append(
            "--logits found no final softmax, log-softmax or sigmoid node, so the output is unchanged."
        )
    return tuple(notes)
