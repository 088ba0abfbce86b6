"""Lifts the body of one call of a function."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from autotune.frontends.core.arrays.shapes import is_same_shape
from autotune.frontends.core.lessons import Declined, Varies
from autotune.frontends.core.syntax.control_flow import (
    RESULT,
    captured,
    in_scope,
    live_before,
    read_names,
    without_jumps,
)
from autotune.frontends.core.syntax.loops import Loops
from autotune.frontends.core.syntax.swaps import NewArrangement, Swaps, swapped_names
from autotune.frontends.core.values import NONE, Array, Value, containers_in


class Frame(Loops):
    def outside_references(self) -> set[str]:
        """The containers that code outside this call may refer to, besides its arguments."""
        return set()

    def enter(self, source: Sequence[ast.stmt], parameters: dict[str, Value]) -> None:
        self.variables = dict(parameters)
        self.merged_scalars = {}
        self.captured = captured(source)
        self.external_refs = containers_in(tuple(parameters.values()))
        self.external_refs |= {container.name for container in self.inputs.arguments}
        self.external_refs |= self.outside_references()

    def run(self, source: Sequence[ast.stmt], parameters: dict[str, Value]) -> Value:
        """Lift a function's body, and return the symbolic value that it returns."""
        self.enter(source, parameters)
        body, items = without_jumps(source)
        live = set(items or [RESULT])
        ways = [partial(self.block, body, live)]
        if self.builder.lessons.is_flexible and any(map(swapped_names, body)):
            ways.append(partial(self._with_swaps, body, live))
        self.attempt(*ways, catching=Varies)
        results = tuple(
            self.variable(name) if name in self.variables else NONE for name in items or [RESULT]
        )
        return results[0] if items is None else results

    def _with_swaps(self, body: Sequence[ast.stmt], live: set[str]) -> None:
        for position, statement in enumerate(body):
            names = sorted(swapped_names(statement))
            arrays = {n: v for n in names if isinstance(v := self.variables.get(n), Array)}
            if len(arrays) > 1 and self.captured.isdisjoint(arrays):
                break
            self.block([statement], live_before(body[position + 1 :], live))
        else:
            raise Declined
        shapes = [array.shape for array in arrays.values()]
        for name, shape in zip(arrays, shapes, strict=True):
            is_read = any(
                name in read_names([s.iter]) for s in in_scope(body) if isinstance(s, ast.For)
            )
            if is_read and not all(map(partial(is_same_shape, self.builder, shape), shapes)):
                raise Declined
        swaps = Swaps(dict(arrays))
        while True:
            roll_back, variables = self.builder.checkpoint(), dict(self.variables)
            with suppress(NewArrangement):
                return self.block(swaps.rewritten(body[position:], live), live)
            roll_back()
            self.variables = variables
