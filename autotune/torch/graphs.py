"""From the nodes of an FX graph to the plain graph that our front end lifts."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Node

from autotune.frontends.aten.graph import Graph, Literal, Operation, Output, Ref, short_name
from autotune.frontends.aten.lift import lift
from autotune.frontends.aten.operators import OPERATORS
from autotune.frontends.aten.table import Kind
from autotune.frontends.core.signature import ArgumentType, ArrayType, ScalarType, extent_name
from autotune.ir.dtypes import DTYPES, INDEX
from autotune.ir.errors import AutotuneError
from autotune.ir.simplify import evaluate
from autotune.targets.tensors import dtype_name

_NAMED_OPERATORS = 3


def value_of(node: Node) -> Any:
    """What tracing knows of the node's result: a tensor without data, a size, or several of these."""
    return node.meta.get("val")


def results_of(node: Node) -> Sequence[Any]:
    return value if isinstance(value := value_of(node), tuple | list) else (value,)


def operator_name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")


def kind_of(node: Node) -> Kind | None:
    # Tracing turns a Python float that varies into a tensor with the latter.
    is_aten = (
        getattr(node.target, "namespace", "") == "aten"
        or node.target is torch.ops.prims.convert_element_type.default
    )
    return OPERATORS[name].kind if is_aten and (name := operator_name(node)) in OPERATORS else None


def is_item(node: Node) -> bool:
    """Whether it picks one of an operator's results."""
    return node.target is operator.getitem


def hint(size: Any) -> Any:
    """Its value in the call that was traced, or None if the data decide it. This adds no guard."""
    return size.node.hint if isinstance(size, torch.SymInt | torch.SymFloat) else size


def memory_order(tensor: Any) -> tuple[int, ...] | None:
    """Its axes from the longest stride to the shortest, or None if it has gaps or overlaps."""
    shape, strides = list(map(hint, tensor.shape)), list(map(hint, tensor.stride()))
    long = [axis for axis, length in enumerate(shape) if length != 1]
    ordered, reach = sorted(long, key=strides.__getitem__), 1
    for axis in ordered:
        if strides[axis] != reach:
            return None
        reach *= shape[axis]
    return tuple(ordered.pop() if axis in long else axis for axis in range(len(shape)))


def _used_results(node: Node) -> list[Any]:
    """With None for a later result that nothing reads."""
    used = {0, *(user.args[1] for user in node.users if is_item(user))}
    return [value if n in used else None for n, value in enumerate(results_of(node))]


def _plain(argument: Any, refs: dict[Node, Ref]) -> Any:
    if isinstance(argument, Node):
        return refs[argument]
    if isinstance(argument, tuple | list):
        return tuple(_plain(item, refs) for item in argument)
    if isinstance(argument, bool | int | float):
        return Literal(argument, repr(argument))
    # The results' dtypes and layouts say all that a dtype, device or memory format would.
    return argument if isinstance(argument, str) else None


def _operation(node: Node, refs: dict[Node, Ref]) -> Operation:
    schema, common = node.target._schema.arguments, ""
    given = [
        *node.args,
        *(node.kwargs.get(a.name, a.default_value) for a in schema[len(node.args) :]),
    ]
    dtypes = tuple(
        "" if value is None else dtype_name(value.dtype) for value in _used_results(node)
    )
    if dtypes == ("bool",) and torch.Tag.pointwise in node.target.tags:
        first, *others = (value_of(a) if isinstance(a, Node) else a for a in node.args[:2])
        common = dtype_name(torch.result_type(first, hint(others[0])) if others else first.dtype)
    return Operation(operator_name(node), _plain(given, refs), dtypes, common)


def graph_of(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    refs, first_results = {node: Ref(n) for n, node in enumerate(inputs)}, dict[Node, int]()
    count, operations = len(inputs), []
    for node in nodes:
        if is_item(node):
            refs[node] = Ref(first_results[node.args[0]] + node.args[1])
            continue
        operations.append(_operation(node, refs))
        refs[node], first_results[node] = Ref(count), count
        count += len(operations[-1].dtypes)
    shapes = (getattr(value_of(node), "shape", ()) for node in inputs)
    return Graph(
        _name(nodes, value_of(outputs[0] if outputs else nodes[-1])),
        tuple(tuple(n if isinstance(n, int) else None for n in shape) for shape in shapes),
        tuple(operations),
        tuple(
            Output(refs[node], memory_order(x := value_of(node)) or tuple(range(x.ndim)))
            for node in outputs
        ),
    )


def working_operators(nodes: Iterable[Node]) -> list[str]:
    """The names of those that compute something, as views do not."""
    return [operator_name(node) for node in nodes if kind_of(node) not in (None, Kind.VIEW)]


def _name(nodes: Sequence[Node], result: Any) -> str:
    """Such as `addmm_relu_128x768`."""
    names = [*dict.fromkeys(map(short_name, working_operators(nodes)))]
    shape = "x".join(str(n) if isinstance(n, int) else "N" for n in getattr(result, "shape", ()))
    return "_".join(filter(None, [*names[:_NAMED_OPERATORS], shape])) or "view"


def _unusable(value: Any) -> str:
    if isinstance(value, torch.SymInt | torch.SymFloat | int | float):
        return "the data decide one of its numbers" * (hint(value) is None)
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return "it works on something other than dense tensors"
    if dtype_name(value.dtype) not in DTYPES or value.device.type not in ("cpu", "cuda"):
        return f"it works on {value.dtype} on the {value.device.type}"
    if not all(map(hint, value.shape)):
        return "a tensor is empty, or the data decide its size"
    return "a negation is pending" if value.is_neg() else ""


def obstacle(node: Node) -> str:
    """Why the operator cannot be lifted, or nothing if it can."""
    if not kind_of(node):
        return "autotune has no definition of it"
    inputs, results = node.all_input_nodes, [x for x in _used_results(node) if x is not None]
    operands = list(map(value_of, inputs))
    if problem := next(filter(None, map(_unusable, [*operands, *results])), ""):
        return problem
    if any(isinstance(argument, complex) for argument in node.args):
        return "it works on complex numbers"
    tensors = [x for x in operands if isinstance(x, torch.Tensor) and (x.ndim or not x.is_cpu)]
    if len({x.device for x in (*tensors, *results)}) > 1:
        return "it moves data between devices"
    # What is only copied into a part of another tensor may lie in memory as it likes.
    is_copied_in = all(
        "_scatter" in operator_name(user) and user.args[0] is not node for user in node.users
    )
    if kind_of(node) is not Kind.VIEW and not is_copied_in and None in map(memory_order, results):
        return "its result is not dense"
    types = tuple(
        ArrayType(dtype_name(x.dtype), x.ndim)
        if isinstance(x, torch.Tensor)
        else ScalarType(
            INDEX if isinstance(hint(x), int) else "float64", True, isinstance(hint(x), int)
        )
        for x in operands
    )
    sizes = tuple(
        tuple(map(hint, x.shape)) if isinstance(x, torch.Tensor) else hint(x) for x in operands
    )
    shapes = tuple(None if x is None else tuple(map(hint, x.shape)) for x in _used_results(node))
    return _refusal(graph_of(inputs, [node], []), types, sizes, shapes)


@lru_cache(maxsize=4096)
def _refusal(
    graph: Graph, types: tuple[ArgumentType, ...], given: tuple[Any, ...], shapes: tuple[Any, ...]
) -> str:
    """Lift one operator by itself, and see that its results have the shapes that PyTorch gives them."""
    sizes: dict[str, int] = {}
    for name, size in zip(graph.parameters, given, strict=True):
        is_array = isinstance(size, tuple)
        sizes |= {extent_name(name, n): e for n, e in enumerate(size)} if is_array else {name: size}
    wanted = {Ref(len(types) + n): shape for n, shape in enumerate(shapes) if shape is not None}
    outputs = tuple(Output(ref, tuple(range(len(shape)))) for ref, shape in wanted.items())
    try:
        alone = Graph(graph.name, graph.inputs, graph.operations, outputs)
        program = lift(alone, dict(zip(graph.parameters, types, strict=True)), sizes).program
    except AutotuneError as error:
        return str(error)
    found = [
        tuple(evaluate(e, sizes) for e in program.containers[n].shape) for n in program.results
    ]
    return "autotune's definition does not cover these shapes" * (found != [*wanted.values()])
