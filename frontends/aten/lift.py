"""Lifts a graph of operators to a program, given the types and sizes of its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from autotune.frontends.aten.graph import Graph, Literal, Ref, refs_in, short_name
from autotune.frontends.aten.nests import Nests, typed
from autotune.frontends.aten.operators import OPERATORS
from autotune.frontends.aten.table import Kind
from autotune.frontends.aten.terms import Term
from autotune.frontends.core.arrays.views import permuted
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.inputs import Inputs
from autotune.frontends.core.results import finish
from autotune.frontends.core.signature import ArgumentType, Lifted
from autotune.frontends.core.values import Array, Scalar, Value
from autotune.ir.dtypes import BOOL
from autotune.ir.expr import Const, Expr, Site, Sym, op, symbols
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import map_shapes


def lift(
    graph: Graph, types: Mapping[str, ArgumentType], sizes: Mapping[str, int], for_gpu: bool = False
) -> Lifted:
    """The program returns a tuple of new arrays."""
    builder = Builder(Site("graph", 0, graph.name), sizes, strict_fp=False)
    inputs, nests, fixed = Inputs(builder), Nests(builder, for_gpu), dict[str, Expr]()
    values: list[Any] = [
        _input(inputs.argument(name, types[name]), shape, fixed)
        for name, shape in zip(graph.parameters, graph.inputs, strict=True)
    ]
    forks, returned = _forks(graph), {output.value: output.order for output in graph.outputs}
    outputs: dict[Ref, Array] = {}
    for line, operation in enumerate(graph.operations, start=1):
        nests.operation, builder.site = operation, Site("graph", line, operation.operator)
        builder.name_hint = short_name(operation.operator)
        found = OPERATORS[operation.operator].define(nests, *_resolved(operation.arguments, values))
        results = found if isinstance(found, tuple) else (found,)
        for result, dtype in zip(results, operation.dtypes, strict=True):
            value, ref = typed(result, dtype or BOOL), Ref(len(values))
            if ref in returned:
                order = returned[ref]
                outputs[ref] = _own_array(nests, permuted(value, order), outputs)
                value = permuted(outputs[ref], [order.index(n) for n in range(value.rank)])
            values.append(nests.reusable(value) if ref in forks else value)
    lifted = finish(inputs, graph.name, tuple(outputs[output.value] for output in graph.outputs))
    return _with_fixed_extents(lifted, fixed)


def _input(value: Value, shape: tuple[int | None, ...], fixed: dict[str, Expr]) -> Array | Term:
    if isinstance(value, Scalar):
        return Term(value.expr)
    assert isinstance(value, Array)
    for own, known in zip(value.shape, shape, strict=True):
        if known is not None and isinstance(own, Sym):
            fixed[own.name] = Const(known)
    return replace(value, shape=tuple(substitute(e, fixed) for e in value.shape))


def _resolved(argument: Any, values: list[Any]) -> Any:
    if isinstance(argument, tuple):
        return tuple(_resolved(item, values) for item in argument)
    if isinstance(argument, Ref):
        return values[argument.number]
    return argument.value if isinstance(argument, Literal) else argument


def _own_array(nests: Nests, value: Array, others: Mapping[Ref, Array]) -> Array:
    """The value as a whole array that is neither an input nor another output."""
    value = replace(value, parts=(nests.builder.simplify(value.parts[0]),))
    for container in nests.builder.locals:
        whole = Array.whole(container)
        if (whole.shape, whole.parts) == (
            value.shape,
            value.parts,
        ) and whole not in others.values():
            return whole
    return nests.own_copy(value, value.dtype)


def _forks(graph: Graph) -> set[Ref]:
    """The values whose formula would be computed in more nests than that of any of their users."""
    nests_of: dict[Ref, list[set[object]]] = {}
    returned = {output.value for output in graph.outputs}
    end = len(graph.inputs) + sum(len(operation.dtypes) for operation in graph.operations)
    for operation in reversed(graph.operations):
        results = [Ref(n) for n in range(end - len(operation.dtypes), end)]
        end -= len(results)
        own: set[object] = {end}
        if OPERATORS[operation.operator].kind in (Kind.VIEW, Kind.FORMULA):
            users = ([{r}] if r in returned else nests_of.get(r, []) for r in results)
            own = set().union(*(nests for found in users for nests in found))
        for ref in refs_in(operation.arguments):
            nests_of.setdefault(ref, []).append(own)
    return {ref for ref, users in nests_of.items() if set().union(*users) not in users}


def _with_fixed_extents(lifted: Lifted, fixed: Mapping[str, Expr]) -> Lifted:
    """Extents that the graph fixes are constants in the program, and a call's guards check them."""

    def change(expr: Expr) -> Expr:
        return simplify(substitute(expr, fixed))

    program = replace(
        lifted.program,
        arguments=map_shapes(lifted.program.arguments, change),
        symbols=tuple(name for name in lifted.program.symbols if name not in fixed),
        assumptions=tuple(filter(symbols, map(change, lifted.program.assumptions))),
    )
    pins = (op("eq", Sym(name), value) for name, value in fixed.items())
    return replace(lifted, program=program, guards=(*lifted.guards, *pins))
