"""float16 and bfloat16: an operation is float32's, rounded, and a sum is kept in float32."""

from __future__ import annotations

from dataclasses import replace

from autotune.ir.dtypes import FLOATS, HALVES, epsilon
from autotune.ir.expr import ZERO, Expr, Load, Op, Sym, cast, loads, op, rewrite, symbols
from autotune.ir.isl_context import exclusive
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Assign, Body, Container, Loop, Program, Statement
from autotune.ir.polyhedra import points
from autotune.ir.simplify import simplify
from autotune.ir.tree import (
    Path,
    all_expressions,
    element_names,
    fresh_name,
    locate,
    loops_of,
    map_own_expressions,
    map_statements,
    own_reads,
    substitute_in,
    walk,
    walk_paths,
    with_replaced,
)

# The spacing of floats at 1 once a tensor core has cut them to TF32.
_TF32_EPSILON = 2.0**-10
_FAMILIES = ({"add", "sub"}, {"mul"}, {"min"}, {"max"}, {"minimum"}, {"maximum"})


def in_float32(expr: Op) -> Expr:
    """The same value, from an operation that has no half as an operand. Else `expr` itself."""
    if expr.op == "select" or not any(arg.dtype in HALVES for arg in expr.args):
        return expr
    args = tuple(cast(arg, "float32") if arg.dtype in HALVES else arg for arg in expr.args)
    return cast(Op(expr.op, args, "float32" if expr.dtype in HALVES else expr.dtype), expr.dtype)


def coarsest_rounding(program: Program) -> float:
    """The largest epsilon of a half or of TF32 that a value may be rounded to, or 0."""
    rounded = {e.dtype for e in all_expressions(program.body) if isinstance(e, Op)} & set(HALVES)
    return max([*map(epsilon, rounded), _TF32_EPSILON * program.allow_tf32])


def with_wide_accumulators(program: Program) -> Program:
    """Let each sum or product that a loop gathers in a half be gathered in float32."""
    for container in [c for c in program.containers.values() if c.dtype in HALVES]:
        loops = [] if program.strict_fp else _gathering_loops(program.body, container.name)
        if loops and container.name not in program.visible:
            program = _retyped(program, container.name)
        else:
            for name in loops:
                program = _shadowed(program, name, container)
    return program


def _family(statement: Statement, array: str) -> set[str] | None:
    """The operators by which the statement updates one element of the array, if that is what it does."""

    def leads_to_target(expr: Expr, family: set[str], target: Load) -> bool:
        if not isinstance(expr, Op) or expr.op not in {*family, "cast"} or expr.dtype not in FLOATS:
            return expr == target
        followed = expr.args[:1] if expr.op == "sub" else expr.args
        return any(leads_to_target(arg, family, target) for arg in followed)

    if not isinstance(statement, Assign) or statement.target.array != array:
        return None
    if sum(load.array == array for load in own_reads(statement)) != 1:
        return None
    value, target = statement.value, statement.target
    return next((f for f in _FAMILIES if leads_to_target(value, f, target)), None)


def _gathering_loops(body: Body, array: str) -> list[str]:
    """The outermost loops that do nothing to the array but update the same elements again and again."""
    found: list[str] = []
    for loop, path in walk_paths(body):
        if not isinstance(loop, Loop) or any(outer.name in found for outer in loops_of(path)):
            continue
        users = [s for s in walk([loop]) if _uses(s, array)]
        families = [_family(statement, array) for statement in users]
        if users and families[0] and families.count(families[0]) == len(families):
            targets = [s.target for s in users if isinstance(s, Assign)]
            if any(loop.name not in symbols(target) or loads(target)[1:] for target in targets):
                found.append(loop.name)
    return found


def _uses(statement: Statement, array: str) -> bool:
    stored = [statement.target] if isinstance(statement, Assign) else []
    return any(load.array == array for load in (*stored, *own_reads(statement)))


def _wide_update(update: Assign, array: str) -> Assign:
    """The update of `array`, a float32 stand-in. As in a fused multiply-add, no product is rounded."""
    cell = Load(array, update.target.args, "float32")

    def widened(expr: Expr) -> Expr:
        if expr == update.target:
            return cell
        if isinstance(expr, Op):
            holds_target = update.target in loads(expr)
            if holds_target and expr.op == "cast":
                return cast(
                    widened(expr.args[0]), "float32" if expr.dtype in HALVES else expr.dtype
                )
            if holds_target or (expr.dtype in HALVES and expr.op in ("mul", "square", "neg")):
                return op(expr.op, *map(widened, expr.args))
        return cast(expr, "float32") if expr.dtype in HALVES else expr

    return Assign(cell, simplify(widened(update.value)))


def _retyped(program: Program, array: str) -> Program:
    """A temporary becomes float32, and is rounded wherever anything but a gathering loop reads it."""
    dtype, gathering = program.containers[array].dtype, _gathering_loops(program.body, array)
    updates = {
        id(s) for name in gathering for s in walk(locate(program, name)[:1]) if _uses(s, array)
    }

    def declared(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(c, dtype="float32") if c.name == array else c for c in containers)

    def read(expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.array == array:
            return cast(Load(array, expr.args, "float32"), dtype)
        return expr

    def change(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Assign) or statement.target.array != array:
            new = map_own_expressions(statement, lambda expr: rewrite(expr, read))
            return [replace(new, locals=declared(new.locals)) if isinstance(new, Loop) else new]
        if id(statement) in updates:
            return [_wide_update(statement, array)]
        cell = Load(array, tuple(rewrite(e, read) for e in statement.target.args), "float32")
        return [Assign(cell, simplify(cast(rewrite(statement.value, read), "float32")))]

    return replace(
        program, body=map_statements(program.body, change), locals=declared(program.locals)
    )


def _shadowed(program: Program, name: str, container: Container) -> Program:
    """An array that the caller sees gets a float32 copy for as long as the loop runs."""
    loop, path = locate(program, name)
    taken = set(element_names(program))
    wide = Container(fresh_name(f"{container.name}_sum", taken), "float32", container.shape)
    stores = (
        (s, p) for s, p in walk_paths([loop]) if isinstance(s, Assign) and _uses(s, container.name)
    )
    regions = dict.fromkeys(_region(program, s.target, path, inner) for s, inner in stores)

    def copies(to: Container, source: Container) -> Body:
        nests: Body = ()
        for band, cell in regions:
            body: Body = (Assign(to.at(*cell), cast(source.at(*cell), to.dtype)),)
            for step in reversed(band):
                taken.add(index := fresh_name(step.name, taken))
                body = (
                    Loop(
                        index, step.start, step.stop, substitute_in(body, {step.name: Sym(index)})
                    ),
                )
            nests += body
        return nests

    def change(statement: Statement) -> list[Statement]:
        is_update = isinstance(statement, Assign) and statement.target.array == container.name
        return [_wide_update(statement, wide.name) if is_update else statement]  # type: ignore[arg-type]

    new = (*copies(wide, container), *map_statements((loop,), change), *copies(container, wide))
    return replace(with_replaced(program, loop, *new), locals=(*program.locals, wide))


@exclusive()
def _region(
    program: Program, target: Load, outer: Path, inner: Path
) -> tuple[tuple[Loop, ...], tuple[Expr, ...]]:
    """Loops and subscripts that cover the elements which an update reaches, and stay in bounds."""
    shape = program.containers[target.array].shape
    band = tuple(
        replace(s, body=(), locals=()) for s in loops_of(inner) if s.name in symbols(target)
    )
    dropped = {s.name for s in loops_of(inner)} - symbols(target)
    bounds = [e for step in band for e in (step.start, step.stop)]
    reached = points((*outer, *band), *program.assumptions)
    if all(is_affine(e) and dropped.isdisjoint(symbols(e)) for e in (*bounds, *target.args)):
        outside = (
            op("or", op("lt", e, 0), op("le", n, e))
            for e, n in zip(target.args, shape, strict=True)
        )
        if all(reached.intersect(points((), test)).is_empty() for test in outside):
            return band, target.args
    band = tuple(Loop(f"{target.array}_{axis}", ZERO, size, ()) for axis, size in enumerate(shape))
    return band, tuple(Sym(step.name) for step in band)
