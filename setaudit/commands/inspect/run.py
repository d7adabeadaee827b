"""Runs `inspect`."""

from typing import Any

from setaudit.commands.describe import rows_of
from setaudit.commands.inspect.blocks import blocks_of
from setaudit.commands.inspect.findings import findings_on
from setaudit.commands.inspect.options import InspectOptions
from setaudit.commands.inspect.result import DiscreteFeature, InspectResult, JumpInfo, Obstacle
from setaudit.commands.session import ModelSource, Session
from setaudit.model.runtime.jumps import Jump
from setaudit.network import ops
from setaudit.network.network import SetNet
from setaudit.options.build import build_options


def inspect(model: ModelSource, **options: Any) -> InspectResult:
    """Show a model's inputs, pools and blocks, and test by running it whether it is a set function.

    The keywords are the command's flags: `output`, `logits`, `input`, `set_axis`, `allow` and `size`.
    """
    chosen = build_options(InspectOptions, options)
    return run_inspect(Session(model, chosen), chosen)


def run_inspect(session: Session, options: InspectOptions) -> InspectResult:
    """Describe the session's model, with its checks on whatever data the session has read."""
    model = session.model
    obstacles = _obstacles(model.structure.net)
    return InspectResult(
        set_axis=model.signature.set_axis,
        blocks=blocks_of(model.structure),
        obstacles=obstacles,
        jump=_jump(model.jump) if model.jump else None,
        assumptions=model.structure.assumptions,
        pairwise_distances=model.structure.pairwise_distances,
        output_per=model.per,
        discrete_features=tuple(
            DiscreteFeature(feature=at, kind=kind) for at, kind in model.discrete.items()
        ),
        findings=tuple(findings_on(model, obstacles, options.allow)),
        **session.header(options),
    )


def _obstacles(net: SetNet) -> tuple[Obstacle, ...]:
    jumping = net.jumps
    found = {}
    for node in (*jumping, *net.opaque):
        op = node.op
        plain = "rounds its input" if isinstance(op, ops.Activation) else "compares values"
        reason = op.reason if isinstance(op, ops.Opaque) else plain
        found[node.name] = Obstacle(node=node.name, reason=reason, discontinuous=node in jumping)
    return tuple(found.values())


def _jump(jump: Jump) -> JumpInfo:
    return JumpInfo(
        node=jump.node, step=jump.step, change=jump.change, sets=(rows_of(jump.x), rows_of(jump.y))
    )
