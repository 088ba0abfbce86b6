from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import accesses_to
from autotune.ir.expr import Load, symbols
from autotune.ir.footprints import reads_old_content
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Container, Loop, Program, Statement, declared_by
from autotune.ir.tree import find_all, map_bodies, replace_loads, splice, touched_names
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
        found = [access.load for access in accesses_to(frozenset([self.array]), loop.body)]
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

        def others(declared: tuple[Container, ...]) -> tuple[Container, ...]:
            return tuple(c for c in declared if c.name != old.name)

        def undeclared(statement: Statement) -> Statement:
            if all(c.name != old.name for c in declared_by(statement)):
                return statement
            if isinstance(statement, Loop) and statement.name != loop.name:
                statement = replace(statement, locals=others(statement.locals))
            return map_bodies(statement, lambda body: tuple(map(undeclared, body)))

        inside = replace_loads(loop.body, shrunk, old.name)
        new = replace(loop, body=inside, locals=(*others(loop.locals), small))
        body = tuple(map(undeclared, splice(program.body, loop, [new])))
        return replace(program, body=body, locals=others(program.locals))
