"""Sums, extremes, scans and softmax along axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from autotune.frontends.aten.nests import Nests, axes, element, formula, indexed, typed
from autotune.frontends.aten.operators.pointwise import exp, sqrt
from autotune.frontends.aten.parts import without_axes
from autotune.frontends.aten.table import defines
from autotune.frontends.aten.terms import Term, call, is_nan, where
from autotune.frontends.core.arrays.memory import as_array, loop_nest
from autotune.frontends.core.arrays.shapes import element_count
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import Array, Scalar
from autotune.ir.dtypes import BOOL, INDEX
from autotune.ir.expr import ONE
from autotune.ir.operators import identity

Axes = int | Sequence[int] | None
# A running float32 sum of more terms would be less accurate than PyTorch's cascade of sums.
_LONGEST_FLOAT32_SUM = 4096
# A shorter row does not repay the merging of a vector's lanes.
_LEAST_ROW = 128


def axes_of(x: Array, which: Axes) -> list[int]:
    """None and the empty list mean all axes."""
    named = [which] if isinstance(which, int) else which or range(x.rank)
    return sorted(n % x.rank for n in named) if x.rank else []


def count_of(nests: Nests, x: Array, reduced: Sequence[int]) -> Term:
    return Term(element_count(nests.builder, [x.shape[n] for n in reduced]))


def _accumulator(nests: Nests, x: Array, reduced: Sequence[int]) -> str:
    is_short = x.dtype != "float32" or nests.holds(
        count_of(nests, x, reduced) <= _LONGEST_FLOAT32_SUM
    )
    return x.dtype if is_short else "float64"


def _at_once(nests: Nests, combine: str, x: Array, reduced: Sequence[int]) -> Array:
    dtype = _accumulator(nests, x, reduced) if combine == "add" else x.dtype
    kept = [n for n in range(x.rank) if n not in reduced]
    total = nests.new([x.shape[n] for n in kept], dtype)
    nests.fill(total, 0 if combine == "add" else identity(combine, dtype))
    places = [axes(x.rank)[n] for n in kept]
    nests.fill(indexed(total, x.shape, places), x, combine)
    shape = [ONE if n in reduced else e for n, e in enumerate(x.shape)]
    return typed(indexed(total, shape, places), x.dtype)


def reduce(nests: Nests, combine: str, x: Array, reduced: Sequence[int]) -> Array:
    """Combine along the axes, which stay with length 1.

    The last axis has a stage of its own, so that sums stay short and vectors full.
    """
    long = [n for n, e in enumerate(x.shape) if e != ONE]
    reduced = [n for n in reduced if n in long]
    stages = [reduced]
    if len(reduced) > 1 and reduced[-1] == long[-1]:
        stages = [reduced[:-1], reduced[-1:]]
        if nests.typical(x.shape[long[-1]]) >= _LEAST_ROW:
            stages.reverse()
    if reduced and nests.typical(x.shape[long[-1]]) < _LEAST_ROW:
        x = nests.reusable(x)
    for stage in filter(None, stages):
        x = _at_once(nests, combine, x, stage)
    return x


def average(nests: Nests, x: Array, reduced: Sequence[int]) -> Array:
    total = reduce(nests, "add", x, reduced)
    return nests.map(operator.truediv, total, count_of(nests, x, reduced), dtype=x.dtype)


def moments(nests: Nests, x: Array, reduced: Sequence[int]) -> tuple[Array, Array]:
    """The mean, and the sum of the squared distances from it."""
    mean = nests.stored(average(nests, x, reduced))
    gaps = nests.map(operator.sub, x, mean)
    return mean, reduce(nests, "add", nests.map(lambda gap: gap * gap, gaps), reduced)


def _kept(x: Array, reduced: Sequence[int], keepdim: bool) -> Array:
    return x if keepdim else without_axes(x, reduced)


def _reduction(
    combine: str, nests: Nests, x: Array, which: Axes = None, keepdim: bool = False, *_: object
) -> Array:
    if nests.dtype == BOOL:
        combine = "bitand" if combine in ("minimum", "mul") else "bitor"
    reduced, terms = axes_of(x, which), typed(typed(x, nests.operation.dtypes[0]), nests.dtype)
    return _kept(reduce(nests, combine, terms, reduced), reduced, keepdim)


defines("sum.dim_IntList")(partial(_reduction, "add"))
defines("prod.dim_int")(partial(_reduction, "mul"))
defines("amax max")(partial(_reduction, "maximum"))
defines("amin min")(partial(_reduction, "minimum"))
defines("prod")(lambda nests, x, dtype: _reduction("mul", nests, x))


@defines("any any.dim any.dims")
def _any(nests: Nests, x: Array, which: Axes = None, keepdim: bool = False) -> Array:
    reduced = [] if which == () else axes_of(x, which)
    return _kept(reduce(nests, "bitor", typed(x, BOOL), reduced), reduced, keepdim)


@defines("mean.dim")
def _mean(nests: Nests, x: Array, which: Axes = None, keepdim: bool = False, *_: object) -> Array:
    reduced = axes_of(x, which)
    return _kept(average(nests, typed(x, nests.dtype), reduced), reduced, keepdim)


defines("mean")(lambda nests, x, dtype: _mean(nests, x))


@defines("var_mean.correction")
def _variance_and_mean(
    nests: Nests, x: Array, which: Axes, correction: float | None, keepdim: bool
) -> tuple[Array, Array]:
    reduced = axes_of(x, which)
    mean, squares = moments(nests, nests.reusable(typed(x, nests.dtype)), reduced)
    counts = count_of(nests, x, reduced), 1 if correction is None else correction
    variance = nests.map(
        lambda a, n, k: a / call("max", n - k, 0), squares, *counts, dtype=nests.dtype
    )
    return _kept(variance, reduced, keepdim), _kept(mean, reduced, keepdim)


defines("var.correction")(lambda *arguments: _variance_and_mean(*arguments)[0])


@defines("linalg_vector_norm")
def _norm(nests: Nests, x: Array, order: float, which: Axes, keepdim: bool, dtype: object) -> Array:
    reduced, sizes = axes_of(x, which), nests.map(partial(call, "abs"), x, dtype=nests.dtype)
    if math.isinf(order):
        norm = reduce(nests, "maximum" if order > 0 else "minimum", sizes, reduced)
    elif order == 2:
        squares = nests.map(lambda a: a * a, x, dtype=nests.dtype)
        norm = nests.map(sqrt, reduce(nests, "add", squares, reduced))
    elif order in (0, 1):
        norm = reduce(nests, "add", sizes if order else typed(typed(x, BOOL), x.dtype), reduced)
    else:
        total = reduce(nests, "add", nests.map(lambda a: call("pow", a, order), sizes), reduced)
        norm = nests.map(lambda a: call("pow", a, 1 / order), total)
    return _kept(norm, reduced, keepdim)


def first_place(nests: Nests, x: Array, best: Array, places: Array, along: Sequence[int]) -> Array:
    """The least of the `places` at which `x` is at its best, or is NaN."""

    def candidate(value: Term, extreme: Term, place: Term) -> Term:
        return where(
            call("eq", value, extreme) | is_nan(value), place, identity("min", place.dtype)
        )

    return reduce(nests, "min", nests.map(candidate, x, best, places), along)


def _extreme(combine: str, nests: Nests, x: Array, which: Axes, keepdim: bool) -> tuple[Array, ...]:
    reduced, x = axes_of(x, which), nests.stored(x)
    best, place = reduce(nests, combine, x, reduced), axes(1)[0].like(0)
    for axis in reduced:
        place = axes(x.rank)[axis] + (
            place * nests.fixed(x.shape[axis]) if axis != reduced[0] else 0
        )
    # Positions of 32 bits fill the same vectors as float32 does.
    is_short = nests.holds(count_of(nests, x, reduced) < 2**31 - 1)
    places = formula(x.shape, place.to("int32" if is_short else INDEX))
    found = first_place(nests, x, best, places, reduced)
    return _kept(best, reduced, keepdim), _kept(found, reduced, keepdim)


for _name, _combine in (("max", "maximum"), ("min", "minimum")):
    defines(f"{_name}.dim")(partial(_extreme, _combine))
    defines(f"arg{_name}")(lambda *arguments, combine=_combine: _extreme(combine, *arguments)[1])


def _scan(combine: str, nests: Nests, x: Array, axis: int, dtype: object) -> Array:
    terms = typed(typed(x, nests.operation.dtypes[0]), nests.dtype)
    if not x.rank:
        return terms
    terms = typed(terms, _accumulator(nests, terms, [axis]))
    if nests.for_gpu or axis % x.rank < x.rank - 1:
        scan = FUNCTIONS[np.cumsum if combine == "add" else np.cumprod]
        return as_array(nests.builder, scan(nests.builder, nests.stored(terms), Scalar.of(axis)))
    # Along a row, the running result stays in a register.
    terms, result = nests.reusable(terms), nests.new(x.shape, nests.dtype)
    with loop_nest(nests.builder, result.base, x.shape[:-1]) as row:
        nests.fill(running := nests.new([], terms.dtype, "running"), int(combine == "mul"))
        with loop_nest(nests.builder, result.base, x.shape[-1:]) as along:
            nests.store(element(running), element(terms, *row, *along), combine)
            nests.store(element(result, *row, *along), element(running).to(result.dtype))
    return result


defines("cumsum")(partial(_scan, "add"))
defines("cumprod")(partial(_scan, "mul"))


def exponentials(nests: Nests, x: Array, axis: int, is_safe: bool = False) -> tuple[Array, ...]:
    """The largest element, the powers of the distances from that, and their sum.

    If it `is_safe`, a row with nothing but -inf has powers of 0 and a sum of 1.
    """
    # A formula might round differently the second time, and then exceed its own maximum.
    x, reduced = nests.stored(x), axes_of(x, axis)
    top = reduce(nests, "maximum", x, reduced)
    if is_safe:
        top = nests.stored(nests.map(lambda a: where(call("eq", a, -math.inf), 0, a), top))
    powers = nests.copy(nests.map(lambda a, b: exp(a - b), x, top))
    total = reduce(nests, "add", powers, reduced)
    if is_safe:
        total = nests.map(lambda a: where(call("eq", a, 0), 1, a), total)
    return top, powers, total


@defines("_softmax _safe_softmax")
def _softmax(nests: Nests, x: Array, axis: int, option: object) -> Array:
    is_safe = nests.operation.operator == "_safe_softmax"
    _, powers, total = exponentials(nests, typed(x, nests.dtype), axis, is_safe)
    return nests.map(operator.mul, powers, nests.map(lambda a: 1 / a, total))


@defines("_log_softmax")
def _log_softmax(nests: Nests, x: Array, axis: int, half_to_float: bool) -> Array:
    x = nests.stored(typed(x, nests.dtype))
    top, _, total = exponentials(nests, x, axis)
    return nests.map(lambda a, b, c: a - b - c, x, top, nests.map(partial(call, "log"), total))
