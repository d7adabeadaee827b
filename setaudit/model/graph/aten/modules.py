"""Rules for the ATen operators behind `torch.nn` layers, in the same form as `rules`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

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
    transposed: bool = False,
    output_padding: Any = None,
) -> Tensor:
    if x.rank < weight.rank:
        batched = sh.unsqueeze(x, [0])
        return sh.squeeze(
            _convolution(batched, weight, bias, stride, padding, dilation, groups, transposed), [0]
        )
    wide = any(width != 1 for width in weight.shape[2:])
    padded = padding == "same" and wide if isinstance(padding, str) else any(padding)
    strided = any(step != 1 for step in [*stride, *dilation])
    return layers.convolution(x, weight, bias, groups, not (padded or strided or transposed))


def _window_pool(
    kind: str,
    rank: int,
    x: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    dilation: Any = (),
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor:
    """`ceil_mode` and `count_include_pad` matter only to windows that overhang, which have no rule."""

    def each(values: Sequence[Dim]) -> list[Dim]:
        return list(values) * (rank // len(values))

    unusual = any(padding) or any(step != 1 for step in dilation) or divisor_override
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
) -> Tensor:
    if training:
        return layers.in_training(x, "BatchNorm")
    return layers.batch_norm(x, weight, bias, running_mean, running_var, eps)


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, use_input_stats: bool, eps: float, **statistics: Any
) -> Tensor:
    if use_input_stats and statistics["running_mean"] is not None:
        return layers.in_training(x, "InstanceNorm")
    if use_input_stats:
        return layers.group_norm(x, x.shape[1], weight, bias, eps)
    return _batch_norm(x, weight, bias, eps=eps, **statistics)


def _layer_norm(
    centre: bool, x: Tensor, normalized_shape: Any, weight: Any, eps: float, bias: Any = None
) -> Tensor:
    return layers.affine(layers.standardize(x, range(-len(normalized_shape), 0), eps, centre), weight, bias)


def default_rms_eps(dtype: torch.dtype) -> float:
    """RMSNorm's default is the rounding step of its type, or of float32 where torch computes in that."""
    small = torch.full([1], 1e-3, dtype=dtype)
    own = torch.finfo(dtype).eps
    same = torch.equal(torch.rms_norm(small, [1]), torch.rms_norm(small, [1], eps=own))
    return own if same else torch.finfo(torch.float32).eps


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
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Tensor:
    edges = dims(offsets) + [indices.shape[0]] * (not include_last_offset)
    starts = edges[:-1]
    size = exact_quotient(indices.shape[0], len(starts))
    if size is None or edges != [bag * size for bag in range(len(edges))]:
        raise UnsupportedError("pools bags that are not the sets")
    ids = sh.reshape(indices, [len(starts), size])
    vectors = sh.take(weight, ids, 0)
    if per_sample_weights is not None:
        vectors = ar.mul(vectors, sh.reshape(per_sample_weights, [*ids.shape, 1]))
    kind = ("sum", "mean", "max")[mode]
    if padding_idx is None:
        return ar.reduce(kind, vectors, [1], False)
    real = sh.unsqueeze(
        ar.differ(ids, weight.shape[0] + padding_idx if padding_idx < 0 else padding_idx), [-1]
    )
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
    enable_gqa: bool,
) -> Tensor:
    """With `enable_gqa`, only heads that broadcast have a rule, and then it changes nothing."""
    if is_causal:
        raise UnsupportedError("is causal attention, so order matters")
    return _dropout(layers.attention(query, key, value, attn_mask, scale), dropout_p, True)


def _nonzero(mask: Tensor) -> Tensor:
    """`mask != 0`, seeing through the `zeros.masked_fill(mask, -inf)` that torch's layers make of a mask."""

    def plain(x: Tensor) -> Tensor:
        return plain(x.inputs[0]) if x.op == "copy" else x

    def uniform(x: Tensor, test: Callable[[Any], Any]) -> bool:
        x = plain(x)
        return uniform(x.inputs[0], test) if x.op == "expand" else x.is_constant and bool(test(x.value).all())

    if plain(mask).op == "where":
        condition, marked, rest = plain(mask).inputs
        if uniform(marked, lambda value: value != 0) and uniform(rest, lambda value: value == 0):
            return sh.expand(condition, mask.shape)
    return ar.cast(mask, "bool")


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> tuple[Tensor, Tensor]:
    """The fused form of `nn.MultiheadAttention`. Any mask entry other than 0 hides a key."""
    width = embed_dim // num_head
    weights, biases = (sh.split_evenly(one, 0, embed_dim) for one in (qkv_weight, qkv_bias))
    queries, keys, values = (
        sh.swap(sh.reshape(layers.linear(x, weight, bias), [*x.shape[:2], num_head, width]), 1, 2)
        for x, weight, bias in zip((query, key, value), weights, biases, strict=True)
    )
    scores = ar.mul(ar.matmul(queries, sh.swap(keys, -1, -2)), 1 / math.sqrt(width))
    if mask is not None:
        if (mask_type, mask.rank) not in ((0, 2), (1, 2), (2, 4)):
            raise UnsupportedError("is attention with a mask of a form that has no rule")
        hidden = sh.unsqueeze(_nonzero(mask), [1, 2]) if mask_type == 1 else _nonzero(mask)
        scores = ar.where(hidden, -math.inf, scores)
    shares = ar.softmax(scores, -1)
    joined = sh.reshape(sh.swap(ar.matmul(shares, values), 1, 2), query.shape)
    shown = ar.reduce("mean", shares, [1], False) if average_attn_weights else shares
    return layers.linear(joined, proj_weight, proj_bias), shown


def _encoder_layer(
    x: Tensor,
    num_heads: int,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    **arguments: Any,
) -> Tensor:
    """The fused form of `nn.TransformerEncoderLayer`."""
    norms, (widen, narrow) = (
        [(arguments.pop(f"{part}_weight_{k}"), arguments.pop(f"{part}_bias_{k}")) for k in (1, 2)]
        for part in ("norm", "ffn")
    )

    def attend(h: Tensor) -> Tensor:
        return _multi_head_attention(h, h, h, num_head=num_heads, **arguments)[0]

    def feed_forward(h: Tensor) -> Tensor:
        return layers.linear(ar.unary("gelu" if use_gelu else "relu", layers.linear(h, *widen)), *narrow)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        norm = partial(_layer_norm, True, normalized_shape=x.shape[-1:], weight=weight, eps=eps, bias=bias)
        x = ar.add(x, block(norm(x))) if norm_first else norm(ar.add(x, block(x)))
    return x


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
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "batch_norm": _batch_norm,
    "embedding": lambda weight, indices, padding_idx: sh.take(weight, indices, 0),
    "embedding_bag": _first_of(4, _embedding_bag),
    "group_norm": lambda x, num_groups, weight, bias, eps: layers.group_norm(
        x, num_groups, weight, bias, eps
    ),
    "instance_norm": _instance_norm,
    "layer_norm": partial(_layer_norm, True),
    "linear": layers.linear,
    "native_layer_norm": _first_of(3, partial(_layer_norm, True)),
    "rms_norm": partial(_layer_norm, False),
    "scaled_dot_product_attention": _attention,
}
