from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import accesses
from autotune.ir.expr import Load, symbols
from autotune.ir.footprints import reads_old_content
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Container, Loop, Program, Statement
from autotune.ir.tree import find_all, map_statements, replace_loads, splice, touched_names
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import ArrayName, LoopName, Transformation, require


@dataclass(frozen=True)
class ArrayPrivatization(Transformation):
    """Give each iteration of `loop` its own temporary `array`, shrunk to the axes that it uses.

    Example on `two_passes`: LoopFusion("i", "j"), ArrayPrivatization("i", "squares")
    """

    loop: LoopName
    array: ArrayName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        found = [access.load for access in accesses(loop.body) if access.load.array == self.array]
        problem = f"`{self.array}` cannot be private to loop `{loop.name}`"
        require(
            found and self.array not in program.visible,
            f"{problem}: it is no temporary of that loop",
        )
        elsewhere = splice(program.body, loop, [replace(loop, body=())])
        require(self.array not in touched_names(elsewhere), f"{problem}: it is used outside")
        require(
            not reads_old_content(replace(program, sizes=()), loop.body, self.array, (*path, loop)),
            f"{problem}: an iteration reads what it did not write",
        )
        inner = {step.name for step in find_all(loop.body, Loop)}
        kept = [
            axis
            for axis, subscripts in enumerate(zip(*(load.args for load in found), strict=True))
            if len(set(subscripts)) > 1
            or symbols(subscripts[0]) & inner
            or not is_affine(subscripts[0])
        ]
        old = program.containers[self.array]
        small = Container(old.name, old.dtype, tuple(old.shape[axis] for axis in kept))

        def shrunk(load: Load) -> Load:
            return small.at(*(load.args[axis] for axis in kept)) if load.array == old.name else load

        def undeclared(statement: Statement) -> list[Statement]:
            if (
                isinstance(statement, Loop)
                and old in statement.locals
                and statement.name != loop.name
            ):
                return [replace(statement, locals=tuple(c for c in statement.locals if c != old))]
            return [statement]

        private = (*(c for c in loop.locals if c != old), small)
        body = splice(
            program.body,
            loop,
            [replace(loop, body=replace_loads(loop.body, shrunk), locals=private)],
        )
        outer = tuple(c for c in program.locals if c != old)
        return replace(program, body=map_statements(body, undeclared), locals=outer)
