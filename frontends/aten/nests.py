"""Turns the formulas of tensors into loop nests.

A tensor stays a formula until something needs it in memory. A formula that another one reads gets
a name, so that a chain of operators grows no faster than its length, and each is computed once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from autotune.frontends.aten.graph import Operation
from autotune.frontends.aten.terms import Term, where
from autotune.frontends.core.arrays.memory import allocate, loop_nest
from autotune.frontends.core.arrays.shapes import broadcast, common_shape, is_broadcast
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.values import Array, axis_symbols
from autotune.ir.dtypes import HALVES, INDEX, Number
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import (
    OUT_OF_RANGE,
    Const,
    Expr,
    Load,
    Op,
    cast,
    const,
    loads,
    op,
    rewrite,
    subexpressions,
    with_args,
)
from autotune.ir.simplify import evaluate, substitute
from autotune.ir.work import cost_of

# A number is Python's if the graph fixes it, and a term if the call gives it.
Size: TypeAlias = int | Term
Tensor: TypeAlias = Array | Term | Number
# Up to this many operations are cheaper to repeat than to store.
_MOST_REPEATED = 5


def extent(size: Size | Expr) -> Expr:
    return Const(size) if isinstance(size, int) else size.expr if isinstance(size, Term) else size


def computing_dtype(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def typed(x: Tensor, dtype: str) -> Array:
    if isinstance(x, Array):
        return x if x.dtype == dtype else x.with_parts([cast(x.parts[0], dtype)])
    return Array((), (cast(x.expr, dtype) if isinstance(x, Term) else const(x, dtype),))


def element(x: Array, *subscripts: Size | Expr) -> Term:
    return Term(x.at([extent(e) for e in subscripts]).parts[0])


def axes(rank: int) -> list[Term]:
    return [Term(symbol) for symbol in axis_symbols(rank)]


def formula(shape: Iterable[Size | Expr], value: Term) -> Array:
    """The tensor whose element at `axes` is the value."""
    return Array(tuple(map(extent, shape)), (value.expr,))


def indexed(x: Array, shape: Iterable[Size | Expr], subscripts: Iterable[Size | Expr]) -> Array:
    return x.reindexed(map(extent, shape), [extent(e) for e in subscripts])


class Nests:
    """What the definition of an operator works with. `operation` is the one that is being lifted."""

    operation: Operation

    def __init__(self, builder: Builder, for_gpu: bool) -> None:
        """Unless it is `for_gpu`, some definitions lay their temporaries out for a CPU's vectors."""
        self.builder, self.for_gpu = builder, for_gpu
        self._formulas: dict[str, Expr] = {}
        self._copies: dict[Array, Array] = {}

    @property
    def dtype(self) -> str:
        """That in which the operation computes its first result."""
        return computing_dtype(self.operation.dtypes[0])

    def refuse(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"`{self.operation.operator}` is not supported {what}")

    def size(self, size: Size | Expr) -> Expr:
        return self.builder.simplify(extent(size))

    def fixed(self, size: Size | Expr) -> int:
        """Its value in this call. A call with another is lifted anew."""
        return self.builder.assumptions.value(self.size(size))

    def typical(self, size: Size | Expr) -> int:
        """Its value in this call, for a choice that is right at any other too."""
        return evaluate(self.size(size), self.builder.assumptions.sizes)

    def holds(self, condition: Term) -> bool:
        return bool(self.builder.decide(condition.expr))

    def checked(self, index: Term, length: Expr, wraps: bool = False) -> Term:
        """A subscript that the data give. If it `wraps`, a negative one counts from the end."""
        index = index.to(INDEX)
        index = index if wraps else where(index < 0, Term(length), index)
        return Term(self.builder.check("index", (index.expr, length), OUT_OF_RANGE))

    def new(self, shape: Iterable[Size | Expr], dtype: str, name: str = "") -> Array:
        return allocate(self.builder, [self.size(e) for e in shape], dtype, name)

    def named(self, x: Array) -> Array:
        if not x.parts[0].args or isinstance(x.parts[0], Load):
            return x
        name = f"?value{len(self._formulas)}"
        self._formulas[name] = x.parts[0]
        return x.with_parts([Load(name, tuple(axis_symbols(x.rank)), x.dtype)])

    def _parts(self, x: Array) -> list[Expr]:
        """Its formula, and those that it reads."""
        found = [x.parts[0]]
        for part in found:
            read = (self._formulas.get(load.array) for load in loads(part))
            found += [e for e in dict.fromkeys(read) if e and e not in found]
        return found

    def cost(self, x: Array) -> int:
        """The operations for one element. Converting costs next to nothing."""
        used = {e for part in self._parts(x) for e in subexpressions(part) if isinstance(e, Op)}
        return sum(
            cost_of(e) + 4 * (e.op == "div") for e in used if e.op != "cast" and loads(e)
        ) + sum(bool(loads(e)[1:]) for p in self._parts(x) for e in loads(p))

    def stored(self, x: Array) -> Array:
        """The same values, read from memory with at most a conversion."""
        return self.copy(x) if self.cost(x) else self._inlined(x)

    def reusable(self, x: Array) -> Array:
        return self.copy(x) if self.cost(x) > _MOST_REPEATED else x

    def copy(self, x: Array) -> Array:
        if x not in self._copies:
            self._copies[x] = self.own_copy(x, x.dtype)
        return self._copies[x]

    def own_copy(self, x: Array, dtype: str) -> Array:
        """One that no other operator shares, so it may be changed."""
        self.fill(made := self.new(x.shape, dtype), x)
        return made

    def _definition(self, load: Load) -> Expr:
        places = {f"?{axis}": subscript for axis, subscript in enumerate(load.args)}
        return self.builder.simplify(substitute(self._formulas[load.array], places))

    def _inlined(self, x: Array) -> Array:
        def rule(expr: Expr) -> Expr:
            is_named = isinstance(expr, Load) and expr.array in self._formulas
            return rewrite(self._definition(expr), rule) if is_named else expr  # type: ignore[arg-type]

        return x.with_parts([rewrite(x.parts[0], rule)])

    def _computed(self, exprs: Sequence[Expr]) -> list[Expr]:
        """Put in the named formulas. One that is read twice goes into a variable first."""
        uses, definitions = Counter[Load](), dict[Load, Expr]()
        pending = [self.builder.simplify(e) for e in exprs]
        for expr in pending:
            for load in (x for x in loads(expr) if x.array in self._formulas):
                uses[load] += 1
                if load not in definitions:
                    definitions[load] = self._definition(load)
                    pending.append(definitions[load])
        values: dict[Load, Expr] = {}

        def value(expr: Expr) -> Expr:
            if expr not in definitions:
                return with_args(expr, map(value, expr.args))
            assert isinstance(expr, Load)
            if expr not in values:
                values[expr] = value(definitions[expr])
                if uses[expr] > 1 and isinstance(values[expr], Op):
                    variable = self.builder.declare("value", expr.dtype).at()
                    self.builder.assign(variable, values[expr])
                    values[expr] = variable
            return values[expr]

        return [value(e) for e in pending[: len(exprs)]]

    def store(self, target: Term, value: Term, combine: str = "") -> None:
        place, computed = self._computed([target.expr, value.expr])
        assert isinstance(place, Load)
        self.builder.assign(place, op(combine, place, computed) if combine else computed)

    def fill(self, target: Array, source: Tensor, combine: str = "") -> None:
        """Store the source in the target, or `combine` it with what is there."""
        values = broadcast(self.builder, typed(source, target.dtype), target.shape)
        with loop_nest(self.builder, target.base, target.shape) as at:
            self.store(element(target, *at), element(values, *at), combine)

    def map(self, function: Callable[..., Term], *operands: Tensor, dtype: str = "") -> Array:
        """Apply a function of terms to each element, with broadcasting, in `dtype` if that is given."""
        given = [typed(x, dtype) if dtype or not isinstance(x, Array) else x for x in operands]
        shape = common_shape(self.builder, [x.shape for x in given])

        def term(x: Array) -> Term:
            padded = (*[Const(1)] * (len(shape) - x.rank), *x.shape)
            if any(is_broadcast(self.builder, *pair) for pair in zip(padded, shape, strict=True)):
                x = self.stored(x)
            return Term(broadcast(self.builder, self.named(x), shape).parts[0])

        return formula(shape, function(*map(term, given)))
