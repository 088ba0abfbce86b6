from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

from autotune.ir.nodes import Body, If, Launch, Loop, Program, Statement, Transfer, While
from autotune.ir.tree import Path, else_arm, find_all, touched_names, walk, written_names
from autotune.ir.work import operations
from autotune.transformations.base import Transformation
from autotune.transformations.gpu.mapping import on_device, with_transfers


@dataclass(frozen=True)
class RemainderOffload(Transformation):
    """Run on one GPU thread each statement of the host's that touches the device's data.

    The host then need not wait for that data. A statement of over `most_operations` stays.
    """

    most_operations: int = 4096

    places_transfers = True

    def apply(self, program: Program) -> Program:
        buffered = {r.array for launch in find_all(program.body, Launch) for r in launch.regions}
        there, made = buffered | program.resident, list[Launch]()

        def moves(statement: Statement, path: Path) -> bool:
            if (
                any(isinstance(inner, Launch | Transfer) for inner in walk([statement]))
                or there.isdisjoint(touched_names((statement,)))
                or operations(program, (statement,), path) > self.most_operations
            ):
                return False
            there.update(written_names((statement,)))
            return True

        def block(body: Body, path: Path) -> Body:
            result: Body = ()
            for is_moved, statements in groupby(body, lambda s: moves(s, path)):
                if is_moved:
                    made.append(on_device(program, f"rest.kernel{len(made)}", (*statements,), path))
                    result += with_transfers(program, made[-1], path)
                else:
                    result += tuple(inside(statement, path) for statement in statements)
            return result

        def inside(statement: Statement, path: Path) -> Statement:
            if not isinstance(statement, Loop | While | If) or not find_all([statement], Launch):
                return statement
            changed = replace(statement, body=block(statement.body, (*path, statement)))
            if isinstance(changed, If):
                return replace(changed, orelse=block(changed.orelse, (*path, else_arm(changed))))
            return changed

        return replace(program, body=block(program.body, ()))
