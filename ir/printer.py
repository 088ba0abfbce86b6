"""The IR as readable pseudo-code. Nothing that is stored depends on this text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym
from autotune.ir.nodes import (
    Alloc,
    AllReduce,
    Assign,
    AwaitCopies,
    Barrier,
    Container,
    CopyIn,
    CopyOut,
    Free,
    HeapAlloc,
    HeapFree,
    If,
    KeepScalar,
    Launch,
    LibraryCall,
    Loop,
    Mode,
    Prefetch,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.operators import OPERATORS
from autotune.ir.tree import find_all

_INFIX = {name: row.infix for name, row in OPERATORS.items() if row.infix}
_MEMORY_WORDS = {Alloc: "alloc", Free: "free", HeapAlloc: "heap_alloc", HeapFree: "heap_free"}


def show(item: Program | Expr) -> str:
    if not isinstance(item, Program):
        return _expr(item)
    lines = [f"def {item.name}({', '.join(map(_container, item.arguments))}):"]
    lines += [f"  options {item.options}"] * bool(str(item.options))
    lines += _block(item.body, item.locals)
    if item.results:
        lines.append(f"  return {', '.join(item.results)}")
    return "\n".join(lines)


def _listed(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(_expr, exprs))


def _expr(expr: Expr, outer: int = 0) -> str:
    match expr:
        case Const():
            return expr.text
        case Sym(name):
            return name
        case Load(array, subscripts):
            return array + (f"[{_listed(subscripts)}]" if subscripts else "")
        case Op(name, (left, right)) if name in _INFIX:
            sign, level = _INFIX[name]
            text = f"{_expr(left, level)} {sign} {_expr(right, level + 1)}"
            return f"({text})" if level < outer else text
        case Check(name, args):
            return f"checked_{name}({_listed(args)})"
    return f"{expr.dtype if expr.op == 'cast' else expr.op}({_listed(expr.args)})"


def _container(container: Container) -> str:
    shape = f"[{_listed(container.shape)}]" if container.shape else ""
    place = "" if container.storage is Storage.HOST else f" in {container.storage}"
    return f"{container.name}: {container.dtype}{shape}{place}{' on the heap' * container.on_heap}"


def _block(body: Iterable[Statement], private: Iterable[Container] = ()) -> Iterator[str]:
    yield from (f"  {_container(c)}" for c in private)
    yield from (f"  {line}" for statement in body for line in _statement(statement))


def _statement(statement: Statement) -> Iterator[str]:
    match statement:
        case Assign(target, value, combine, atomic):
            sign = _INFIX.get(combine or "", (combine or "",))[0]
            yield f"{'atomic ' * atomic}{'async ' * statement.is_async}{_expr(target)} {sign}= {_expr(value)}"
        case Loop(name, start, stop, body, private, mode, width, axis):
            notes = [" ".join(str(part) for part in (mode, axis, width) if part)]
            notes += [f"partial {partial.array}" for partial in statement.partial_results]
            notes += [f"wide {_expr(load)}" for load in statement.wide_accesses]
            note = "" if mode is Mode.SERIAL else f"  [{', '.join(notes)}]"
            yield f"for {name} in range({_listed((start, stop))}):{note}"
            yield from _block(body, private)
        case If(condition, body, orelse):
            yield f"if {_expr(condition)}:"
            yield from _block(body)
            if orelse:
                yield "else:"
                yield from _block(orelse)
        case While(condition, body):
            yield f"while {_expr(condition)}:"
            yield from _block(body)
        case Launch(name, body, _, private, routine):
            notes = ["with its own transfers"] * statement.own_transfers
            notes += [f"[block rows {statement.block_rows}]"] * (statement.block_rows > 1)
            blocks = statement.resident_blocks
            notes += [f"[resident blocks {blocks}]"] * (blocks > 1)
            notes += [f"[warps {statement.warp_width} wide]"] * bool(statement.warp_width)
            if tiles := statement.tiles:
                shape = (f"{name} {count}" for name, count in asdict(tiles.tiling).items())
                notes.append(f"[tensor cores: {', '.join(shape)}]")
            yield " ".join([routine.function if routine else "kernel", name, *notes]) + ":"
            yield from _block((*statement.before, *body, *statement.after), private)
        case LibraryCall(function, reads, writes, values):
            results = ", ".join(load.array for load in writes)
            operands = ", ".join([*(load.array for load in reads), *map(_expr, values)])
            yield f"{results}{' = ' * bool(results)}call {function.call}({operands})"
        case Barrier():
            yield "barrier"
        case AwaitCopies(pending):
            yield f"await_copies {pending}"
        case AllReduce(target, combine, prefix):
            yield f"all_reduce {combine} {_expr(target)}" + (
                f", prefix {_expr(prefix)}" if prefix else ""
            )
        case KeepScalar():
            yield "keep_scalar"
        case Prefetch(target):
            yield f"prefetch {_expr(target)}"
        case Alloc(array) | Free(array) | HeapAlloc(array) | HeapFree(array):
            yield f"{_MEMORY_WORDS[type(statement)]} {array}"
        case CopyIn(region) | CopyOut(region):
            way = "in" if isinstance(statement, CopyIn) else "out"
            yield f"copy_{way} {region.array}[{_expr(region.start)}:{_expr(region.stop)}]"


def library_calls_text(program: Program) -> str:
    """A paragraph that lists the calls which stay with a library, or nothing if there are none."""
    functions = (call.function for call in find_all(program.body, LibraryCall))
    lines = dict.fromkeys(
        f"\n  {f.call} at {f.site}" for f in functions if not f.call.module.startswith("autotune")
    )
    return "\nThese calls stay with their library:" * bool(lines) + "".join(lines)
