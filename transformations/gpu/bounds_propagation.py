from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from autotune.ir.expr import Expr, operands_of
from autotune.ir.kernels import (
    differs,
    diverges,
    is_index_guard,
    registers,
    synchronises,
    varying_names,
)
from autotune.ir.nodes import Assign, AwaitCopies, Body, If, Program, Statement
from autotune.ir.tree import guarded, map_bodies, own_reads, walk, with_replaced
from autotune.transformations.base import KernelName, Transformation, require
from autotune.transformations.gpu.mapping import find_launch
from autotune.transformations.gpu.staging import is_staging_copy


@dataclass(frozen=True)
class BoundsPropagation(Transformation):
    """Move the maps' bounds guards inside the barriers, so that padding threads reach them too.

    Example on `row_sums`: GpuOffload("i.2", "y", 3), BlockCooperation("i.2.t", 32),
    BoundsPropagation("i.2.kernel")
    """

    kernel: KernelName

    def apply(self, program: Program) -> Program:
        launch, _ = find_launch(program, self.kernel)
        varying = varying_names(launch, despite_guards=True)
        data_driven = any(own_reads(s) and synchronises([s]) for s in walk(launch.body))
        steering = registers(launch) - varying if data_driven else set()

        def needs_everyone(statement: Statement) -> bool:
            """Barriers, cooperative copies, and the scalars that may steer a loop around one."""
            steers = any(
                isinstance(s, Assign) and s.target.array in steering for s in walk([statement])
            )
            waits = synchronises([statement]) or isinstance(statement, AwaitCopies)
            return steers or waits or is_staging_copy(statement)

        def pushed(body: Body, tests: tuple[Expr, ...]) -> Body:
            result: Body = ()
            for entered, statements in groupby(body, needs_everyone):
                if not entered:
                    result += guarded(tests, tuple(statements))
                    continue
                for statement in statements:
                    result += enter(statement, tests)
            return result

        def enter(statement: Statement, tests: tuple[Expr, ...]) -> Body:
            if is_staging_copy(statement) and not synchronises([statement]):
                return (statement,)
            if isinstance(statement, If) and is_index_guard(statement):
                own = operands_of("and", statement.condition)
                divergent = tuple(test for test in own if differs(test, varying))
                kept = [test for test in own if test not in divergent]
                return guarded(kept, pushed(statement.body, tests + divergent))
            require(
                not diverges(statement, varying),
                "a barrier stands under a condition that differs between threads",
            )
            return (map_bodies(statement, partial(pushed, tests=tests)),)

        return with_replaced(program, launch, replace(launch, body=pushed(launch.body, ())))
