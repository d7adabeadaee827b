"""The model's inputs, structure and checks."""

from setaudit.commands.inspect.result import BlockInfo, InspectResult, LayerInfo
from setaudit.figures import upper
from setaudit.report.document import Block, Bullets, Details, Heading, Marked, Table, Text, Tree
from setaudit.report.head import STATUS_TONES, titled
from setaudit.report.results import ModelInfo

_MOST_LAYERS_SHOWN = 48
_MOST_OBSTACLES_SHOWN = 5
_INVARIANCE = {
    True: Text("The output does not depend on the order of the elements.", "good"),
    False: Text("The output depends on the order of the elements.", "bad"),
    None: Text("Whether the order of the elements matters could not be tested.", "warning"),
}
_FOLLOWS = Text("Each element's output follows it when the set is reordered.", "good")
_DISCRETE = {"id": "Ids", "flag": "Flags", "integer": "Whole numbers"}


def section(result: InspectResult) -> list[Block]:
    """The blocks of the report."""
    model = result.model
    assert model is not None
    order = _FOLLOWS if model.invariant and result.output_per == "element" else _INVARIANCE[model.invariant]
    discrete = [
        Text(f"{title} are in features: {', '.join(features)}.")
        for kind, title in _DISCRETE.items()
        if (features := [str(one.feature) for one in result.discrete_features if one.kind == kind])
    ]
    inputs = [[one.name, one.role, one.dtype, f"[{', '.join(one.axes)}]"] for one in model.inputs]
    obstacles = [f"{one.node} {one.reason}" for one in result.obstacles[:_MOST_OBSTACLES_SHOWN]]
    if hidden := len(result.obstacles) - len(obstacles):
        obstacles.append(f"and {hidden} more, listed in the JSON")
    return [
        Heading("Inputs"),
        Table(["input", "role", "type", "axes"], inputs, "Override with --input NAME=ROLE and --set-axis."),
        *discrete,
        Heading("Structure"),
        *_structure(result, model),
        *titled("Nodes that stop a proof", [Bullets(obstacles)] if obstacles else []),
        *titled("Any proof assumes that", [Bullets(result.assumptions)] if result.assumptions else []),
        Heading("Checks", "observed"),
        Table(
            ["check", "result", "detail"],
            [[one.name, Marked(one.status, STATUS_TONES[one.status]), one.detail] for one in model.checks],
        ),
        Text(order.text, order.tone, model.invariant_evidence),
    ]


def _structure(result: InspectResult, model: ModelInfo) -> list[Block]:
    blocked = {one.node for one in result.obstacles}
    branches = [_block(position, block, blocked) for position, block in enumerate(result.blocks)]
    label, detail = f"set of {model.dim}-d elements", f"to {model.output}, width {model.output_width}"
    detail += " for each element" * (result.output_per == "element")
    caption = Text("A norm is the layer's own Lipschitz constant.", "muted", "proved")
    if sum(len(block.layers) for block in result.blocks) <= _MOST_LAYERS_SHOWN:
        return [Tree(label, detail, branches), caption]
    pools = [branch for branch, block in zip(branches, result.blocks, strict=True) if block.role == "pool"]
    hint = Text(f"Only the pools of {len(branches)} blocks are shown; --verbose shows every layer.", "muted")
    return [
        Tree(label, detail, pools),
        hint,
        Details("Every layer", [Tree(label, detail, branches), caption]),
    ]


def _block(position: int, block: BlockInfo, blocked: set[str]) -> Tree:
    follows = block.inputs == ((position - 1,) if position else ())
    origin = "" if follows else f"from {', '.join(str(one + 1) for one in block.inputs) or 'the set'}"
    if block.role != "pool":
        layers = [_layer(layer, blocked) for layer in block.layers]
        return Tree(f"{position + 1}. {block.role}", origin, layers)
    (pool,) = block.layers
    detail = ", ".join(filter(None, [f"width {pool.input_width}", origin, pool.node]))
    return Tree(f"{position + 1}. {pool.kind} pool", detail, tone="good")


def _layer(layer: LayerInfo, blocked: set[str]) -> Tree:
    widths = f" {layer.input_width} -> {layer.width}" if layer.kind == "linear" else ""
    norm = "" if layer.norm is None else f"norm {upper(layer.norm)}, "
    return Tree(
        f"{layer.kind}{widths}", f"{norm}{layer.node}", tone="bad" if layer.node in blocked else "plain"
    )
