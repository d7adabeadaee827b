"""Rules for the ATen operators behind `torch.nn` layers, in the same form as `rules`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.size import Dim, exact_quotient
from setaudit.model.graph.tensor import Tensor, dims
from setaudit.model.graph.trace import UnsupportedError


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    **options: Any,
) -> Tensor:
    if x.rank < weight.rank:
        return sh.squeeze(
            _convolution(sh.unsqueeze(x, [0]), weight, bias, stride, padding, dilation, groups), [0]
        )
    wide = any(width != 1 for width in weight.shape[2:])
    padded = padding == "same" and wide if isinstance(padding, str) else any(padding)
    strided = any(step != 1 for step in [*stride, *dilation])
    return layers.convolution(x, weight, bias, groups, not (padded or strided or options.get("transposed")))


def _window_pool(
    kind: str, rank: int, x: Tensor, kernel_size: Any, stride: Any, padding: Any, **options: Any
) -> Tensor:
    def each(values: Sequence[Dim]) -> list[Dim]:
        return list(values) * (rank // len(values))

    unusual = (
        any(padding)
        or any(step != 1 for step in options.get("dilation", ()))
        or options.get("divisor_override")
    )
    return layers.window_pool(kind, x, each(kernel_size), each(stride or kernel_size), bool(unusual))


def _adaptive_pool(kind: str, x: Tensor, output_size: Sequence[Dim]) -> Tensor:
    pairs = list(zip(range(-len(output_size), 0), output_size, strict=True))
    if any(length not in (1, x.shape[axis]) for axis, length in pairs):
        raise UnsupportedError("pools windows of neighbouring entries, so order matters")
    axes = [axis for axis, length in pairs if length == 1]
    return ar.reduce(kind, x, axes, True) if axes else x


def _with_indices(rule: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def both(x: Tensor, **arguments: Any) -> tuple[Tensor, Tensor]:
        values = rule(x, **arguments)
        return values, ar.choice(x, values.shape)

    return both


def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    eps: float,
    training: bool = False,
    **_: Any,
) -> Tensor:
    if training:
        return layers.in_training(x, "BatchNorm")
    return layers.batch_norm(x, weight, bias, running_mean, running_var, eps)


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, use_input_stats: bool, eps: float, **statistics: Any
) -> Tensor:
    if use_input_stats:
        return layers.group_norm(x, x.shape[1], weight, bias, eps)
    return _batch_norm(x, weight, bias, eps=eps, **statistics)


def _layer_norm(
    centre: bool, x: Tensor, normalized_shape: Any, weight: Any, eps: Any, bias: Any = None, **_: Any
) -> Tensor:
    normal = layers.standardize(x, range(-len(normalized_shape), 0), 2.0**-23 if eps is None else eps, centre)
    return layers.affine(normal, weight, bias)


def _first_of(count: int, rule: Callable[..., Tensor]) -> Callable[..., tuple[Any, ...]]:
    """For an operator whose other outputs only serve training."""
    return lambda *first, **arguments: (rule(*first, **arguments), *[None] * (count - 1))


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return layers.in_training(x, "Dropout") if train and p else x


def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: int,
    per_sample_weights: Any,
    padding_idx: Any = None,
    **options: Any,
) -> Tensor:
    starts = dims(offsets)[: -1 if options.get("include_last_offset") else None]
    size = exact_quotient(indices.shape[0], len(starts))
    if size is None or starts != [bag * size for bag in range(len(starts))]:
        raise UnsupportedError("pools bags that are not the sets")
    ids = sh.reshape(indices, [len(starts), size])
    vectors = sh.take(weight, ids, 0)
    if per_sample_weights is not None:
        vectors = ar.mul(vectors, sh.reshape(per_sample_weights, [*ids.shape, 1]))
    kind = ("sum", "mean", "max")[mode]
    if padding_idx is None or padding_idx < 0:
        return ar.reduce(kind, vectors, [1], False)
    real = sh.unsqueeze(ar.differ(ids, padding_idx), [-1])
    if kind == "max":
        return ar.reduce(kind, ar.where(real, vectors, float("-inf")), [1], False)
    total = ar.reduce("sum", ar.mul(vectors, real), [1], False)
    return total if kind == "sum" else ar.div(total, ar.reduce("sum", real, [1], False))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: Any,
    **_: Any,
) -> Tensor:
    if is_causal:
        raise UnsupportedError("is causal attention, so order matters")
    return _dropout(layers.attention(query, key, value, attn_mask, scale), dropout_p, True)


DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["conv1d", "conv2d", "conv3d", "convolution", "_convolution", "_convolution_mode"], _convolution
    ),
    **dict.fromkeys(DROPOUTS, _dropout),
    **{f"max_pool{rank}d": partial(_window_pool, "max", rank) for rank in (1, 2)},
    **{f"max_pool{rank}d_with_indices": _with_indices(partial(_window_pool, "max", rank)) for rank in (1, 2)},
    **{f"avg_pool{rank}d": partial(_window_pool, "mean", rank) for rank in (1, 2)},
    **{f"adaptive_max_pool{rank}d": _with_indices(partial(_adaptive_pool, "max")) for rank in (1, 2)},
    **{f"adaptive_avg_pool{rank}d": partial(_adaptive_pool, "mean") for rank in (1, 2)},
    "_native_batch_norm_legit_no_training": _first_of(3, _batch_norm),
    "batch_norm": _batch_norm,
    "embedding": lambda weight, indices, **_: sh.take(weight, indices, 0),
    "embedding_bag": _first_of(4, _embedding_bag),
    "group_norm": lambda x, num_groups, weight, bias, eps, **_: layers.group_norm(
        x, num_groups, weight, bias, eps
    ),
    "instance_norm": _instance_norm,
    "layer_norm": partial(_layer_norm, True),
    "linear": layers.linear,
    "native_layer_norm": _first_of(3, partial(_layer_norm, True)),
    "rms_norm": partial(_layer_norm, False),
    "scaled_dot_product_attention": _attention,
}
