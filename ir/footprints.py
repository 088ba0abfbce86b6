"""Which part of an array a piece of the program touches, and whether it needs the old content."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autotune.ir.dependences import accesses, own_accesses
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    fold,
    loads,
    op,
    subexpressions,
    symbols,
)
from autotune.ir.isl_context import IslSet, exclusive, limited
from autotune.ir.linear import Linear, linear
from autotune.ir.nodes import (
    Alloc,
    Body,
    CopyIn,
    CopyOut,
    Free,
    If,
    Launch,
    Loop,
    Program,
    Region,
    While,
)
from autotune.ir.polyhedra import Formula, at_sizes, points, without_parameters
from autotune.ir.simplify import simplify
from autotune.ir.tree import Path, else_arm, loops_of, size_ranges, touched_names, written_names

# isl's budget for `overwrites`: a fraction of a second. Giving up costs one needless copy.
_COVERAGE_OPERATIONS = 200_000


def extreme(expr: Expr, loops: Sequence[Loop], largest: bool) -> Expr | None:
    """A bound on an index expression over all iterations of the loops, if one can be stated."""
    bound: Expr | None = expr
    for loop in reversed(loops):
        bound = bound and _extreme(bound, loop, largest)
    return None if bound is None or loads(bound) or can_fail(bound) else simplify(bound)


def _extreme(expr: Expr, loop: Loop, largest: bool) -> Expr | None:
    if loop.name not in symbols(expr):
        return expr
    form = linear(expr)
    total = Linear({}, form.constant)
    for atom, factor in form.terms.items():
        upward = largest == (factor > 0)
        bound: Expr | None = None if loop.name in symbols(atom) else atom
        match atom:
            case Sym(loop.name):
                bound = op("sub", loop.stop, 1) if upward else loop.start
            case Op("mod", (_, Const(divisor))) if bound is None and divisor > 0:
                bound = Const(divisor - 1) if upward else ZERO
            case Op("floordiv", (_, Const(divisor))) if divisor <= 0:
                pass
            case Op("floordiv", (_, Const())) | Op("min" | "max"):
                ends = [end for arg in atom.args if (end := _extreme(arg, loop, upward))]
                bound = op(atom.op, *ends) if len(ends) == 2 else None
        if bound is None:
            return None
        total += linear(bound) * factor
    return total.expr()


def all_rows(program: Program, array: str) -> Region:
    shape = program.containers[array].shape
    return Region(array, ZERO, shape[0] if shape else ONE)


def hull(program: Program, array: str, parts: Iterable[tuple[Expr, Expr, Path]]) -> Region:
    """One range of rows that covers each part's `start` to `stop` in all iterations of its path."""
    whole = all_rows(program, array)
    starts, stops = [], []
    for start, stop, path in parts:
        starts.append(extreme(start, loops_of(path), largest=False) or whole.start)
        stops.append(extreme(stop, loops_of(path), largest=True) or whole.stop)
    ranges = size_ranges(program)
    first = simplify(op("max", fold("min", starts), 0), ranges)
    return Region(array, first, simplify(op("min", fold("max", stops), whole.stop), ranges))


def touched_rows(program: Program, body: Body, array: str, only_written: bool = False) -> Region:
    found = [a for a in accesses(body) if a.load.array == array and (a.writes or not only_written)]
    rows = [(a.load.args[0] if a.load.args else ZERO, a.path) for a in found]
    return hull(program, array, [(row, op("add", row, 1), path) for row, path in rows])


def _divides(load: Load) -> bool:
    """Whether a subscript divides. isl can take minutes to subtract a set with divisions in it."""
    return any(isinstance(e, Op) and e.op in ("floordiv", "mod") for e in subexpressions(load))


def _flow(body: Body, array: str, path: Path) -> tuple[list[IslSet], list[IslSet]]:
    """The elements that a body may read before it writes them, and those it surely writes."""
    exposed: list[IslSet] = []
    written: list[IslSet] = []

    def note(reads: Iterable[IslSet]) -> None:
        for cells in reads:
            for earlier in written:
                cells = cells.subtract(earlier)
            exposed.append(cells)

    for statement in body:
        if array not in touched_names((statement,)):
            continue
        for access in own_accesses(statement):
            if access.load.array == array:
                formula = Formula()
                formula.enter(path)
                cells = formula.set(access.load.args)
                if access.combine or not access.writes:
                    note([cells])
                elif formula.exact and not _divides(access.load):
                    written.append(cells)
        arms: list[tuple[Body, Path]] = []
        if isinstance(statement, Loop | If | While | Launch):
            arms.append((statement.body, (*path, statement)))
        if isinstance(statement, If):
            arms.append((statement.orelse, (*path, else_arm(statement))))
        hidden = [statement.name] if isinstance(statement, Loop) else []
        outcomes = [_flow(arm, array, inner) for arm, inner in arms]
        for reads, _ in outcomes:
            note(without_parameters(cells, hidden) for cells in reads)
        written += [without_parameters(cells, hidden) for _, writes in outcomes for cells in writes]
    return exposed, written


@exclusive()
def reads_old_content(program: Program, body: Body, array: str, path: Path = ()) -> bool:
    sizes = dict(program.sizes)
    reached = points(path, *program.assumptions)
    exposed = (cells.intersect_params(reached) for cells in _flow(body, array, ())[0])
    return not all(at_sizes(cells, sizes).is_empty() for cells in exposed)


def overwrites(program: Program, body: Body, region: Region, path: Path = ()) -> bool:
    """Whether the body surely writes the whole region, and reads nothing that it did not write."""
    try:
        with limited(_COVERAGE_OPERATIONS):
            return _overwrites(program, body, region, path)
    except IllegalScheduleError:
        return False


def _overwrites(program: Program, body: Body, region: Region, path: Path) -> bool:
    exposed, written = _flow(body, region.array, ())
    shape = program.containers[region.array].shape
    indices = [Sym(f"?{axis}") for axis in range(len(shape))]
    formula = Formula()
    formula.enter(path)
    for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
        start, stop = (ZERO, size) if axis else (region.start, region.stop)
        formula.enter([Loop(index.name, start, stop, ())], hide=True)
    sizes = dict(program.sizes)
    missing = at_sizes(formula.set(indices), sizes)
    for cells in written:
        missing = missing.subtract(at_sizes(cells, sizes))
    return missing.is_empty() and all(at_sizes(cells, sizes).is_empty() for cells in exposed)


@exclusive()
def transfers_around(
    program: Program, body: Body, regions: Iterable[Region], path: Path
) -> tuple[Body, Body]:
    """The allocations, copies and frees needed before and after a body to run it on the device."""
    before: Body = ()
    after: Body = ()
    for region in regions:
        array = region.array
        writes = array in written_names(body)
        written = touched_rows(program, body, array, only_written=True) if writes else None
        fresh = written and overwrites(program, body, written, path)
        before += (Alloc(array),) if fresh else (Alloc(array), CopyIn(region))
        after += (CopyOut(written), Free(array)) if written else (Free(array),)
    return before, after
