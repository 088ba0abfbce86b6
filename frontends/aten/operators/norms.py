"""Layer, group and batch normalisation."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from autotune.frontends.aten.nests import Nests, Size, axes, indexed, typed
from autotune.frontends.aten.operators.pointwise import sqrt
from autotune.frontends.aten.operators.reductions import count_of, moments
from autotune.frontends.aten.parts import without_axes
from autotune.frontends.aten.table import defines
from autotune.frontends.core.arrays.views import with_unit_axes
from autotune.frontends.core.values import Array

Optional = Array | None


def _statistics(nests: Nests, x: Array, reduced: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the variance."""
    mean, squares = moments(nests, x, reduced)
    return mean, nests.map(operator.truediv, squares, count_of(nests, x, reduced), dtype=x.dtype)


def _inverse_deviation(nests: Nests, variance: Array, eps: float) -> Array:
    return nests.stored(nests.map(lambda v, e: 1 / sqrt(v + e), variance, eps, dtype=nests.dtype))


def _affine(nests: Nests, x: Array, *operands: Optional) -> Array:
    """Subtract the mean, multiply by two factors and add the bias, as far as these are given."""
    steps = operator.sub, operator.mul, operator.mul, operator.add
    for step, operand in zip(steps, operands, strict=True):
        x = x if operand is None else nests.map(step, x, operand, dtype=nests.dtype)
    return x


def _by_channel(x: Array, *vectors: Optional) -> list[Optional]:
    return [v and with_unit_axes(v, [0, *range(2, x.rank)]) for v in vectors]


@defines("native_layer_norm")
def _layer_norm(
    nests: Nests, x: Array, shape: Sequence[Size], weight: Optional, bias: Optional, eps: float
) -> tuple[Array, ...]:
    x = nests.reusable(typed(x, nests.dtype))
    mean, variance = _statistics(nests, x, range(x.rank - len(shape), x.rank))
    scale = _inverse_deviation(nests, variance, eps)
    return _affine(nests, x, mean, scale, weight, bias), mean, scale


@defines("native_group_norm")
def _group_norm(
    nests: Nests, x: Array, weight: Optional, bias: Optional, *rest: int
) -> tuple[Array, ...]:
    *_, groups, eps = rest
    x, width = nests.reusable(typed(x, nests.dtype)), nests.fixed(x.shape[1]) // groups
    item, group, channel, *places = axes(x.rank + 1)
    grouped = indexed(
        x, [x.shape[0], groups, width, *x.shape[2:]], [item, group * width + channel, *places]
    )
    reduced = range(2, grouped.rank)
    mean, variance = (without_axes(s, reduced) for s in _statistics(nests, grouped, reduced))
    scale = _inverse_deviation(nests, variance, eps)

    def spread(statistic: Array) -> Array:
        whole = nests.new(x.shape[:2], x.dtype)
        each = indexed(whole, grouped.shape[:3], [item, group * width + channel])
        nests.fill(each, with_unit_axes(statistic, [2]))
        return with_unit_axes(whole, range(2, x.rank))

    return (
        _affine(nests, x, spread(mean), spread(scale), *_by_channel(x, weight, bias)),
        mean,
        scale,
    )


@defines("_native_batch_norm_legit_no_training")
def _batch_norm_of_known(
    nests: Nests,
    x: Array,
    weight: Optional,
    bias: Optional,
    mean: Array,
    variance: Array,
    *rest: float,
) -> tuple[Array, ...]:
    scale = _inverse_deviation(nests, variance, eps=rest[-1])
    # PyTorch's other results are empty here, and nothing reads them.
    return _affine(nests, x, *_by_channel(x, mean, scale, weight, bias)), mean, scale


def _batch_norm_of_own(
    nests: Nests, x: Array, weight: Optional, bias: Optional, eps: float
) -> tuple[Array, ...]:
    x, reduced = nests.reusable(typed(x, nests.dtype)), [0, *range(2, x.rank)]
    mean, variance = (without_axes(s, reduced) for s in _statistics(nests, x, reduced))
    scale = _inverse_deviation(nests, variance, eps)
    return _affine(nests, x, *_by_channel(x, mean, scale, weight, bias)), mean, scale, variance


@defines("_native_batch_norm_legit.no_stats")
def _instance_norm(
    nests: Nests, x: Array, weight: Optional, bias: Optional, *rest: float
) -> tuple[Array, ...]:
    return _batch_norm_of_own(nests, x, weight, bias, eps=rest[-1])[:3]


@defines("_native_batch_norm_legit_functional")
def _batch_norm(
    nests: Nests,
    x: Array,
    weight: Optional,
    bias: Optional,
    running_mean: Array,
    running_variance: Array,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    running = running_mean, running_variance
    if not is_training:
        return *_batch_norm_of_known(nests, x, weight, bias, *running, eps), *running
    result, mean, scale, variance = _batch_norm_of_own(nests, x, weight, bias, eps)
    count = count_of(nests, x, [0, *range(2, x.rank)])
    unbiased = nests.map(lambda v, n: v * n / (n - 1), variance, count, dtype=nests.dtype)
    updated = (
        nests.map(lambda a, b, m: (1 - m) * a + m * b, old, new, momentum, dtype=nests.dtype)
        for old, new in zip(running, (mean, unbiased), strict=True)
    )
    return result, mean, scale, *updated
