"""Loops that store a running sum, product or extreme."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.ir.dependences import Kind, context, judge, whole
from autotune.ir.dtypes import FLOATS, HALVES
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
    REDUCTIONS,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    const,
    loads,
    op,
    symbols,
)
from autotune.ir.kernels import is_index_guard, launch_of, mapped
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import (
    AllReduce,
    Assign,
    Barrier,
    Body,
    Container,
    If,
    Loop,
    Mode,
    Program,
    Storage,
    While,
)
from autotune.ir.operators import identity
from autotune.ir.siblings import siblings
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tree import (
    Path,
    find_all,
    guarded,
    locate,
    read_names,
    replace_loads,
    substitute_in,
    with_local,
    with_replaced,
    written_names,
)
from autotune.transformations.bands import require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require, require_between


@dataclass(frozen=True)
class Scan:
    """A loop whose iterations are independent but for one `update` of a scalar, which they read."""

    loop: Loop
    tests: tuple[Expr, ...]
    body: Body
    update: Assign

    @property
    def combine(self) -> str:
        return self.update.combine or ""

    @property
    def neutral(self) -> Const:
        return const(identity(self.combine, self.update.target.dtype), self.update.target.dtype)

    def at(self, offset: Expr, body: Body) -> Body:
        """Statements for the iteration so far from the start, if there is one."""
        tests = op("lt", Sym(self.loop.name), self.loop.stop), *self.tests
        return substitute_in(
            guarded(tests, body), {self.loop.name: op("add", self.loop.start, offset)}
        )

    def carried_in(self, scalar: Load, term: Expr) -> Body:
        """The loop's body with another scalar, and another term."""
        body = tuple(replace(s, value=term) if s is self.update else s for s in self.body)
        return replace_loads(body, lambda load: scalar if load == self.update.target else load)


def find_scan(program: Program, loop: Loop, path: Path) -> Scan:
    problem, body, tests = f"loop `{loop.name}` is no scan", loop.body, tuple[Expr, ...]()
    match body:
        case [If(condition, inner) as guard] if is_index_guard(guard):
            body, tests = inner, (condition,)
    private = {container.name for container in loop.locals}
    updates = [s for s in body if isinstance(s, Assign) and s.combine and not s.target.args]
    updates = [s for s in updates if s.target.array not in private]
    require(len(updates) == 1 and all(map(is_affine, (loop.start, loop.stop))), problem)
    (update,), name = updates, updates[0].target.array
    others, earlier = tuple(s for s in body if s is not update), body[: body.index(update)]
    require(
        not find_all(body, Loop)
        and name in read_names(others) - written_names(others)
        and update.target.dtype not in HALVES
        and not can_fail(update.value)
        and not {x.array for x in loads(update.value)} & {name, *private, *written_names(earlier)}
        and judge(whole([loop]), context(program, path), ignored=[name]).kind is Kind.MAP,
        problem,
    )
    return Scan(loop, tests, body, update)


def shared_scan(program: Program, name: str, threads: int, run: int) -> Program:
    """Let the threads along X scan a tile at a time, each with a `run` of neighbours."""
    scan = find_scan(program, *locate(program, name))
    carry, dtype, combine = scan.update.target, scan.update.target.dtype, scan.combine
    total, prefix, running = (
        Container(f"{name}.{role}", dtype) for role in ("total", "prefix", "running")
    )
    terms = Container(f"{name}.terms", dtype, (Const(threads), Const(run)), Storage.REGISTERS)
    tile = Sym(f"{name}.tile")

    def each_run(label: str, first: Body, last: bool) -> Loop:
        thread, lane = Sym(label), Sym(f"{label}.lane")
        cell = terms.at(thread, lane)
        gather = Assign(cell, scan.update.value), Assign(total.at(), cell, combine)
        offset = op("add", op("mul", run, op("add", op("mul", threads, tile), thread)), lane)
        body = scan.at(offset, scan.carried_in(running.at(), cell) if last else gather)
        lanes = Loop(lane.name, ZERO, Const(run), body, scan.loop.locals * last, Mode.UNROLLED, run)
        return Loop(
            label,
            ZERO,
            Const(threads),
            (*first, lanes),
            (running,) * last,
            Mode.GPU_THREADS,
            threads,
            "x",
        )

    body = (
        Assign(total.at(), scan.neutral),
        each_run(f"{name}.gather", (), last=False),
        AllReduce(total.at(), combine, prefix.at()),
        each_run(
            f"{name}.replay", (Assign(running.at(), op(combine, carry, prefix.at())),), last=True
        ),
        Assign(carry, total.at(), combine),
        Barrier(),
    )
    tiles = Loop(tile.name, ZERO, _chunks(scan.loop, threads * run), body, (total, prefix, terms))
    return with_replaced(program, scan.loop, tiles)


def _chunks(loop: Loop, size: int) -> Expr:
    length = op("max", op("sub", loop.stop, loop.start), 0)
    return simplify(op("floordiv", op("add", length, size - 1), size))


@dataclass(frozen=True)
class CarryForwarding(Transformation):
    """Carry a running sum, product or extreme in a scalar, where the loop reads back its last store.

    A loop just before it that fills the same elements with the terms is taken in.

    Example on `running_sums`: CarryForwarding("j")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        target, previous, combine, term = _recurrence(program, loop)
        carry = Container(f"{loop.name}.carry", target.dtype)
        require_unused(program, [carry.name])

        def scanning(cell: Load, value: Expr, stop: Expr) -> Loop:
            time = find_all(loop.body, Assign)[0].original_time if cell is target else ()
            body = Assign(carry.at(), value, combine), Assign(cell, carry.at(), original_time=time)
            return replace(loop, stop=stop, body=body)

        row, stop = siblings(program, path), simplify(op("add", loop.stop, 1))
        match row[: row.index(loop)][-1:]:
            case [
                Loop(name, loop.start, end, [Assign(filled, value, None)], (), Mode.SERIAL) as fill
            ] if term == target:
                cell, value = (
                    simplify(substitute(e, {name: Sym(loop.name)})) for e in (filled, value)
                )
                if (cell, end) == (previous, stop) and target.array not in {
                    x.array for x in loads(value)
                }:
                    neutral = const(identity(combine, target.dtype), target.dtype)
                    program = with_replaced(program, fill)
                    new = Assign(carry.at(), neutral), scanning(previous, value, stop)
                    return with_local(program, loop, new, carry)
        first = Assign(carry.at(), simplify(substitute(previous, {loop.name: loop.start})))
        start = guarded([simplify(op("lt", loop.start, loop.stop))], (first,))
        return with_local(program, loop, (*start, scanning(target, term, loop.stop)), carry)


def _recurrence(program: Program, loop: Loop) -> tuple[Load, Load, str, Expr]:
    """For `T[j] = T[j - 1] + x`: the two elements, the operator and the term."""
    match loop.body:
        case [Assign(target, value, combine)] if not loop.locals and all(
            map(is_affine, (*target.args, loop.start, loop.stop))
        ):
            value = op(combine, value, target) if combine else value
            previous = simplify(substitute(target, {loop.name: op("sub", Sym(loop.name), 1)}))
            if (
                isinstance(value, Op)
                and value.op in REDUCTIONS
                and previous in value.args
                and previous != target
            ):
                assert isinstance(previous, Load)
                term = value.args[value.args[0] == previous]
                # With a NaN, the order of the operands matters to Python's `min` and `max`.
                is_ordered = value.op in ("min", "max") and (combine or term is value.args[0])
                is_exact = target.dtype not in FLOATS
                if (
                    all(x == target for x in loads(term) if x.array == target.array)
                    and any(coefficient(e, loop.name) for e in target.args)
                    and (
                        is_exact or not (program.strict_fp or is_ordered or target.dtype in HALVES)
                    )
                ):
                    return target, previous, value.op, term
    raise IllegalScheduleError(f"loop `{loop.name}` does not add to what it stored last")


@dataclass(frozen=True)
class ScanSplitting(Transformation):
    """Run a long scan as two maps over chunks: one sums each, and one scans each from those sums.

    Example on `running_sums`: CarryForwarding("j"), ScanSplitting("j", 16)
    """

    loop: LoopName
    chunk: int

    def apply(self, program: Program) -> Program:
        require_between(self.chunk, 1, 2**30, "the chunk")
        loop, path = serial_loop(program, self.loop)
        scan = find_scan(program, loop, path)
        carry, combine = scan.update.target, scan.combine
        count = _chunks(loop, self.chunk)
        require(symbols(count) <= set(program.symbols), f"the length of loop `{loop.name}` varies")
        require(
            not launch_of(path) and not mapped(path, Mode.THREADS),
            f"loop `{loop.name}` is in a parallel one",
        )
        sums = Container(f"{loop.name}.sums", carry.dtype, (count,))
        total, running = (
            Container(f"{loop.name}.{role}", carry.dtype) for role in ("sum", "start")
        )
        require_unused(program, [sums.name])

        def over_chunk(part: str, body: Body, private: tuple[Container, ...]) -> Loop:
            item = Sym(f"{loop.name}.{part}.item")
            offset = op("add", op("mul", self.chunk, Sym(f"{loop.name}.{part}")), item)
            return Loop(item.name, ZERO, Const(self.chunk), scan.at(offset, body), private)

        def with_sums(scalar: Load, name: str, stop: Expr) -> Loop:
            return Loop(name, ZERO, stop, (Assign(scalar, sums.at(Sym(name)), combine),))

        first, second = Sym(f"{loop.name}.reduce"), Sym(f"{loop.name}.scan")
        reducing = (
            Assign(total.at(), scan.neutral),
            over_chunk("reduce", (Assign(total.at(), scan.update.value, combine),), ()),
            Assign(sums.at(first), total.at()),
        )
        scanning = (
            Assign(running.at(), carry),
            with_sums(running.at(), f"{second.name}.before", second),
            over_chunk("scan", scan.carried_in(running.at(), scan.update.value), loop.locals),
        )
        new = [
            Loop(first.name, ZERO, count, reducing, (total,)),
            Loop(second.name, ZERO, count, scanning, (running,)),
        ]
        rest = with_replaced(program, loop)
        repeats = any(isinstance(step, Loop | While) for step in path)
        if repeats or carry.array in read_names(rest.body) | program.visible:
            new.append(with_sums(carry, f"{loop.name}.last", count))
        return replace(with_replaced(program, loop, *new), locals=(*program.locals, sums))
