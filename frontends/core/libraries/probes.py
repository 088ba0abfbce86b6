"""Finds the dtypes and shapes of a library function's results, by calling it on made-up data."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from autotune.frontends.core.derived import computed
from autotune.ir.dtypes import numpy_dtype
from autotune.ir.expr import Expr
from autotune.ir.immutable import node
from autotune.ir.libraries import Applied, Operand, function_named, leaves, prepared


class Leaf(NamedTuple):
    """An array or number among the results. It may be a view of the read at position `shares`."""

    kind: str
    dtype: str
    rank: int
    shares: int | None


class Found(NamedTuple):
    """`outline` is the result with a `Leaf` for each array or number, whose `shapes` follow in turn."""

    outline: Any
    shapes: tuple[tuple[int, ...], ...]


class Group(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    items: tuple[Any, ...]


class ProbeFailed(Exception):
    pass


@node
class Probe:
    """A call, with the dtype and shape of each read (or the class of a generator), and each value."""

    call: Applied
    reads: tuple[tuple[str | type, tuple[Expr, ...]], ...]
    values: tuple[Expr, ...]

    def run(self, known: Mapping[str, Any]) -> Found:
        reads = tuple((kind, tuple(int(computed(e, known)) for e in s)) for kind, s in self.reads)
        values = tuple((value.dtype, computed(value, known)) for value in self.values)
        found = _found(self.call, reads, values)
        if isinstance(found, str):
            raise ProbeFailed(found)
        return found


@node
class ProbedExtent:
    """A recipe for a derived size: an extent of one result, provided that all are as `outline` says."""

    probe: Probe
    outline: Any
    leaf: int
    axis: int

    def size(self, known: Mapping[str, Any]) -> int | None:
        try:
            found = self.probe.run(known)
        except (ProbeFailed, ArithmeticError, LookupError):
            return None
        return found.shapes[self.leaf][self.axis] if found.outline == self.outline else None


def _stand_in(kind: str | type, shape: tuple[int, ...]) -> Any:
    """Data that nearly every function accepts: rising probabilities, or a positive definite matrix."""
    if isinstance(kind, type):
        return np.random.default_rng(0) if kind is np.random.Generator else kind(0)
    dtype, count = numpy_dtype(kind), math.prod(shape)
    if dtype.kind in "biu":
        return np.ones(shape, dtype)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return (np.full(shape, 0.25 / max(shape[-1], 1)) + np.eye(shape[-1]) / 2).astype(dtype)
    if len(shape) > 1:
        return np.random.default_rng(0).random(shape).astype(dtype, copy=False)
    rising = np.arange(1, count + 1) / max(count * (count + 1) / 2, 1)
    return rising.reshape(shape).astype(dtype, copy=False)


@lru_cache(maxsize=1024)
def _found(
    call: Applied,
    reads: tuple[tuple[str | type, tuple[int, ...]], ...],
    values: tuple[tuple[str, Any], ...],
) -> Found | str:
    arrays = [_stand_in(*read) for read in reads]

    def operand(place: Operand) -> Any:
        if place.among == "reads":
            return arrays[place.position]
        value = values[place.position][1]
        return value.item() if place.kind == "weak" else value

    def outline(result: Any) -> Any:
        if isinstance(result, tuple | list | dict):
            keys = tuple(result) if isinstance(result, dict) else ()
            items = result.values() if isinstance(result, dict) else result
            return Group(type(result), keys, tuple(map(outline, items)))
        if result is None:
            return None
        if type(result) is not np.ndarray and not np.isscalar(result):
            raise TypeError(f"it returns a {type(result).__name__}")
        kind = (
            "array"
            if type(result) is np.ndarray
            else "number"
            if hasattr(result, "dtype")
            else "weak"
        )
        shared = (
            n
            for n, a in enumerate(arrays)
            if type(a) is np.ndarray and np.may_share_memory(a, result)
        )
        return Leaf(kind, np.asarray(result).dtype.name, np.ndim(result), next(shared, None))

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = prepared(call, lambda place: partial(operand, place), function_named)()
        for array, read in zip(arrays, reads, strict=True):
            if type(array) is np.ndarray and not np.array_equal(array, _stand_in(*read)):
                raise TypeError("it changes an argument")
        return Found(outline(result), tuple(map(np.shape, leaves(result))))
    except Exception as error:
        return f"{type(error).__name__}: {error}".rstrip(".")
