from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import Op, loads, operands_of
from autotune.ir.nodes import (
    SUM,
    Assign,
    Body,
    If,
    Launch,
    Loop,
    Program,
    Softmax,
    Statement,
    TiledProduct,
    Tiling,
    Transfer,
)
from autotune.ir.siblings import siblings, with_siblings
from autotune.ir.tree import map_statements, read_names, touched_names, walk, written_names
from autotune.transformations.bands import serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.gpu.formulas import Formulas, coordinates
from autotune.transformations.gpu.mapping import on_device, with_transfers
from autotune.transformations.gpu.products import as_product
from autotune.transformations.made import NewElement, Role


@dataclass(frozen=True)
class TensorCoreOffload(Transformation):
    """Make one kernel for the tensor cores of neighbouring nests. Triton compiles it.

    The `loops` are a contraction with any maps that feed it or use it, or all of attention. Their
    temporaries never reach memory. A block of `warps` computes `rows` by `columns` results from
    `depth` terms at a time, with `stages` such steps under way. `splits` blocks share each sum, by atomics.

    Example on `half_matmul`: TensorCoreOffload(("sums_0", "sums_0#2", "sums#2_0", "C_0"), 32, 32, 16)
    """

    loops: tuple[LoopName, ...]
    rows: int = 128
    columns: int = 128
    depth: int = 64
    warps: int = 4
    stages: int = 3
    splits: int = 1

    places_transfers = True

    def apply(self, program: Program) -> Program:
        for size in (self.rows, self.columns, self.depth):
            require(
                size in (16, 32, 64, 128, 256), "a tile's side is a power of two from 16 to 256"
            )
        require(self.warps in (1, 2, 4, 8, 16), "the warps are a power of two up to 16")
        require_between(self.stages, 1, 8, "the number of stages")
        require_between(self.splits, 1, 256, "the number of splits")
        tiling = Tiling(self.rows, self.columns, self.depth, self.warps, self.stages, self.splits)
        product, temporaries = tiled_product(program, self.loops, tiling)
        nests, path = (
            [serial_loop(program, name)[0] for name in self.loops],
            serial_loop(program, self.loops[0])[1],
        )
        row = siblings(program, path)
        before, between, after = _around(row, nests)
        launch = on_device(program, f"{self.loops[0]}.kernel", tuple(nests), path)
        launch = replace(
            launch,
            regions=tuple(region for region in launch.regions if region.array not in temporaries),
            tiles=_split(product) if self.splits > 1 else product,
        )
        private = tuple(program.containers[name] for name in temporaries)
        moved = (
            replace(s, locals=private) if s is launch else s
            for s in with_transfers(program, launch, path)
        )
        return _without_locals(
            with_siblings(program, row, (*before, *between, *moved, *after)), temporaries
        )

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        yield NewElement(f"{self.loops[0]}.kernel", Role.KERNEL, self.loops[0])


def tiled_product(
    program: Program, loops: Sequence[str], tiling: Tiling
) -> tuple[TiledProduct, list[str]]:
    """What the nests compute, and the arrays that nothing else needs. Raises if it is no product."""
    require(loops, "it needs a loop")
    nests = [serial_loop(program, name)[0] for name in loops]
    row = siblings(program, serial_loop(program, loops[0])[1])
    rest = with_siblings(program, row, tuple(s for part in _around(row, nests) for s in part))
    formulas = Formulas(program, nests)
    # In a loop, what the nests read before they store it may come from their own last run.
    formulated = (*formulas.elements.values(), *(r.term for r in formulas.reductions.values()))
    needed = (
        program.visible | touched_names(rest.body) | {x.array for e in formulated for x in loads(e)}
    )
    containers = [program.containers[name] for name in formulas.elements]
    outputs = [c.at(*coordinates(len(c.shape))) for c in containers if c.name in needed]
    return as_product(formulas, outputs, tiling), [
        c.name for c in containers if c.name not in needed
    ]


def _around(row: Body, nests: Sequence[Loop]) -> tuple[Body, Body, Body]:
    """The statements before, between and after the nests. Those between can go before them."""
    places = [n for nest in nests for n, statement in enumerate(row) if statement is nest]
    require(
        len(places) == len(nests) and places == sorted(set(places)),
        "the loops do not follow each other",
    )
    between: Body = ()
    for n in range(places[0], places[-1]):
        if n not in places:
            passed, own = tuple(row[p] for p in places if p < n), row[n : n + 1]
            require(
                isinstance(row[n], Assign | Loop | If)
                and not any(isinstance(s, Launch | Transfer) for s in walk(own))
                and not written_names(passed) & touched_names(own)
                and not read_names(passed) & written_names(own),
                "a statement between the loops depends on them",
            )
            between += own
    return row[: places[0]], between, row[places[-1] + 1 :]


def _split(product: TiledProduct) -> TiledProduct:
    match product.stores:
        case [Assign(target, Op("add", (old, added), "float32"))] if old == target:
            is_linear = operands_of("mul", added).count(SUM) == loads(added).count(SUM) == 1
            if is_linear and target not in loads(added) and not isinstance(product.left, Softmax):
                return replace(product, stores=(Assign(target, added, "add", atomic=True),))
    raise IllegalScheduleError("only a sum that is added to a float32 array can be split")


def _without_locals(program: Program, names: Sequence[str]) -> Program:
    """They are now the kernel's."""

    def change(statement: Statement) -> list[Statement]:
        if isinstance(statement, Loop):
            return [
                replace(statement, locals=tuple(c for c in statement.locals if c.name not in names))
            ]
        return [statement]

    kept = tuple(c for c in program.locals if c.name not in names)
    return replace(program, body=map_statements(program.body, change), locals=kept)
