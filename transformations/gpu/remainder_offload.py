from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

from autotune.ir.nodes import (
    Body,
    If,
    Launch,
    LibraryCall,
    Loop,
    Program,
    Statement,
    Transfer,
    While,
)
from autotune.ir.tree import (
    Path,
    else_arm,
    find_all,
    locate,
    loops_of,
    touched_names,
    walk,
    walk_paths,
    written_names,
)
from autotune.transformations.base import LoopName, Transformation
from autotune.transformations.gpu.mapping import on_device, with_transfers


@dataclass(frozen=True)
class RemainderOffload(Transformation):
    """Run on one GPU thread each statement of the host's that touches the device's data.

    The host then need not wait for that data. A statement with loops moves only if its outermost
    ones are among the `loops`.

    Example on `rescale`: GpuOffload("i"), RemainderOffload()
    """

    loops: tuple[LoopName, ...] = ()

    places_transfers = True

    def apply(self, program: Program) -> Program:
        for name in self.loops:
            locate(program, name)  # refuses one that is not there
        buffered = {r.array for launch in find_all(program.body, Launch) for r in launch.regions}
        there, made = buffered | program.resident, list[Launch]()

        def moves(statement: Statement) -> bool:
            outermost = (s for s, path in walk_paths([statement]) if not loops_of(path))
            if (
                any(
                    isinstance(inner, Launch | Transfer | LibraryCall)
                    for inner in walk([statement])
                )
                or there.isdisjoint(touched_names((statement,)))
                or any(isinstance(s, Loop) and s.name not in self.loops for s in outermost)
            ):
                return False
            there.update(written_names((statement,)))
            return True

        def block(body: Body, path: Path) -> Body:
            result: Body = ()
            for is_moved, statements in groupby(body, moves):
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

        # A statement that moves takes its variables along, and so may move earlier ones too.
        while True:
            known = len(there)
            made.clear()
            body = block(program.body, ())
            if len(there) == known:
                return replace(program, body=body)
