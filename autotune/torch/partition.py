"""Cuts an FX graph into regions, each of which becomes one kernel, and what stays with PyTorch.

A region begins at each product or convolution, and takes the operators after it. That keeps programs
small, makes repeated layers equal, and lets the vendor's library stand in for a region's first step.
A view belongs to no region: each one that needs it has a copy, and PyTorch makes it for the rest.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx import Node

from autotune.frontends.aten.graph import Graph
from autotune.frontends.aten.table import Kind
from autotune.torch.graphs import (
    graph_of,
    is_item,
    kind_of,
    memory_order,
    obstacle,
    operator_name,
    results_of,
    value_of,
)

# The time to schedule a program grows faster than its length.
_MOST_OPERATORS, _MOST_NESTS = 64, 6
# The key of a node's `meta` that says why it stays with PyTorch.
REASON = "autotune"


class Part(NamedTuple):
    """A region as our front end takes it, and as PyTorch does."""

    graph: Graph
    module: fx.GraphModule
    device: Any


def _is_view(node: Node) -> bool:
    if is_item(node):
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False)) or kind_of(node) is Kind.VIEW


def _does_work(node: Node) -> bool:
    """Arithmetic on sizes does not count."""
    has_tensors = any(isinstance(value, torch.Tensor) for value in results_of(node))
    is_call = node.op == "call_function" and not is_item(node) and not _is_view(node)
    return is_call and (has_tensors or operator_name(node) == "_local_scalar_dense")


def _may_write(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema.is_mutable if schema else _does_work(node)


def _can_inline(view: Node) -> bool:
    """Where sizes vary, PyTorch's reshaping is free and ours would need a binary for each."""
    source = view.all_input_nodes[0]
    if is_item(view):
        return _can_inline(source)
    reshapes = operator_name(view) in ("view", "_unsafe_view")
    shapes = (n for node in (view, source) for n in value_of(node).shape) if reshapes else ()
    return all(isinstance(n, int) for n in shapes) and not obstacle(view)


def _is_contiguous(node: Node) -> bool:
    value = value_of(node)
    return isinstance(value, torch.Tensor) and memory_order(value) == tuple(range(value.ndim))


def _views_to(node: Node) -> Iterator[Node]:
    """The node, and then what it is a view of, down to the tensor that owns the memory."""
    yield node
    if _is_view(node):
        yield from _views_to(node.all_input_nodes[0])


class _Cutter:
    def __init__(self, wrap: Callable[[Part], Any], kept: Mapping[Node, str]) -> None:
        self.graph, self._wrap, self._kept = fx.Graph(), wrap, kept
        self._copies: dict[Node, Node] = {}
        self._members: dict[Node, None] = {}

    def add(self, node: Node) -> None:
        if _is_view(node) or node in self._copies:
            return
        if is_item(node) and node.all_input_nodes[0] in self._members:
            self._members[node] = None
        elif _does_work(node) and not (reason := self._kept.get(node) or obstacle(node)):
            if self._must_end_before(node):
                self._end_region()
            self._members[node] = None
        else:
            needs_region = any(self._is_own(source) for source in node.all_input_nodes)
            if needs_region or _may_write(node) or node.op == "output":
                self._end_region()
            self._copy(node).meta[REASON] = reason if _does_work(node) else ""

    def _is_own(self, node: Node) -> bool:
        return [*_views_to(node)][-1] in self._members

    def _must_end_before(self, node: Node) -> bool:
        kinds = [kind_of(member) for member in self._members]
        views = (v for x in node.all_input_nodes if self._is_own(x) for v in [*_views_to(x)][:-1])
        return bool(kinds) and (
            kind_of(node) is Kind.CONTRACTION
            or len(kinds) >= _MOST_OPERATORS
            or kinds.count(Kind.NEST) >= _MOST_NESTS
            or results_of(node)[0].device != results_of(next(iter(self._members)))[0].device
            or not all(map(_can_inline, views))
        )

    def _copy(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._copy)
        return self._copies[node]

    def _is_used_outside(self, node: Node) -> bool:
        return any(
            self._is_used_outside(user) if _is_view(user) else user not in self._members
            for user in node.users
            if not (is_item(user) and not _is_view(user))
        )

    def _contents(self) -> tuple[list[Node], list[Node]]:
        """The region's inputs, and its nodes with the views that they need."""
        inputs, nodes = dict[Node, None](), dict[Node, None]()

        def visit(node: Node) -> None:
            is_inlined = _is_view(node) and not _is_contiguous(node) and _can_inline(node)
            if not is_inlined and not self._is_own(node):
                inputs[node] = None
            elif node not in nodes:
                for source in node.all_input_nodes:
                    visit(source)
                nodes[node] = None

        for member in self._members:
            visit(member)
        return list(inputs), list(nodes)

    def _end_region(self) -> None:
        if not self._members:
            return
        # The items of an operator's results follow it, but not always at once.
        items = (user for member in self._members for user in member.users if is_item(user))
        self._members |= dict.fromkeys(items)
        (inputs, nodes), device = self._contents(), results_of(next(iter(self._members)))[0].device
        outputs = [member for member in self._members if self._is_used_outside(member)]
        members, self._members = self._members, {}
        if device.type != "cpu" and all(
            getattr(value_of(x), "device", 0) != device for x in inputs
        ):
            for member in members:
                self._copy(member).meta[REASON] = "it reads no tensor on its device" * _does_work(
                    member
                )
        elif outputs:
            part = Part(graph_of(inputs, nodes, outputs), _module(inputs, nodes, outputs), device)
            call = self.graph.call_function(self._wrap(part), tuple(map(self._copy, inputs)))
            for n, node in enumerate(outputs):
                self._copies[node] = self.graph.call_function(operator.getitem, (call, n))


def _module(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> Any:
    graph, copies = fx.Graph(), {}
    for n, node in enumerate(inputs):
        copies[node] = graph.placeholder(f"x{n}")
        copies[node].meta["val"] = value_of(node)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(torch.nn.Module(), graph)


def partitioned(
    module: fx.GraphModule, wrap: Callable[[Part], Any], kept: Mapping[Node, str] | None = None
) -> fx.GraphModule:
    """The module with a call of `wrap(part)` for each region. What is `kept` has a reason to stay."""
    cutter = _Cutter(wrap, kept or {})
    for node in module.graph.nodes:
        cutter.add(node)
    return fx.GraphModule(module, cutter.graph)
