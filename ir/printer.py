"""The IR as readable pseudo-code, and the fingerprint that identifies a kernel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym, loads, symbols
from autotune.ir.nodes import (
    Alloc,
    AllReduce,
    Assign,
    Barrier,
    Container,
    CopyIn,
    CopyOut,
    Free,
    If,
    Launch,
    Loop,
    Mode,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.tree import element_names, own_expressions, walk_paths

_INFIX = {
    "or": ("or", 1),
    "and": ("and", 2),
    "lt": ("<", 3),
    "le": ("<=", 3),
    "eq": ("==", 3),
    "ne": ("!=", 3),
    "add": ("+", 4),
    "sub": ("-", 4),
    "mul": ("*", 5),
    "div": ("/", 5),
    "floordiv": ("//", 5),
    "mod": ("%", 5),
}


@dataclass(frozen=True)
class _Printer:
    renamed: Mapping[str, str] = field(default_factory=dict)
    typed_constants: bool = False

    def name(self, name: str) -> str:
        return self.renamed.get(name, name)

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(self.expr(e) for e in exprs)

    def expr(self, expr: Expr, outer: int = 0) -> str:
        match expr:
            case Const():
                return f"{expr.dtype}({expr.text})" if self.typed_constants else expr.text
            case Sym(name):
                return self.name(name)
            case Load(array, subscripts):
                return self.name(array) + (f"[{self.listed(subscripts)}]" if subscripts else "")
            case Op(name, (left, right)) if name in _INFIX:
                symbol, level = _INFIX[name]
                text = f"{self.expr(left, level)} {symbol} {self.expr(right, level + 1)}"
                return f"({text})" if level < outer else text
            case Check(name, args):
                return f"checked_{name}({self.listed(args)})"
        return f"{expr.dtype if expr.op == 'cast' else expr.op}({self.listed(expr.args)})"

    def container(self, container: Container) -> str:
        shape = f"[{self.listed(container.shape)}]" if container.shape else ""
        home = "" if container.storage is Storage.HOST else f" in {container.storage}"
        return f"{self.name(container.name)}: {container.dtype}{shape}{home}"

    def block(self, body: Iterable[Statement], private: Iterable[Container] = ()) -> Iterator[str]:
        yield from (f"  {self.container(c)}" for c in private)
        yield from (f"  {line}" for statement in body for line in self.statement(statement))

    def statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Assign(target, value, combine, atomic):
                sign = _INFIX.get(combine or "", (combine or "",))[0]
                yield f"{'atomic ' * atomic}{self.expr(target)} {sign}= {self.expr(value)}"
            case Loop(name, start, stop, body, private, mode, width, axis):
                how = " ".join(str(part) for part in (mode, axis, width) if part)
                note = "" if mode is Mode.SERIAL else f"  [{how}]"
                yield f"for {self.name(name)} in range({self.listed((start, stop))}):{note}"
                yield from self.block(body, private)
            case If(condition, body, orelse):
                yield f"if {self.expr(condition)}:"
                yield from self.block(body)
                if orelse:
                    yield "else:"
                    yield from self.block(orelse)
            case While(condition, body):
                yield f"while {self.expr(condition)}:"
                yield from self.block(body)
            case Launch(name, body, _, private, routine):
                what = routine.function if routine else "kernel"
                yield f"{what} {name}{' with its own transfers' * statement.own_transfers}:"
                yield from self.block(body, private)
            case Barrier():
                yield "barrier"
            case AllReduce(target, combine):
                yield f"all_reduce {combine} {self.expr(target)}"
            case Alloc(array) | Free(array):
                yield f"{'alloc' if isinstance(statement, Alloc) else 'free'} {array}"
            case CopyIn(region) | CopyOut(region):
                way = "in" if isinstance(statement, CopyIn) else "out"
                rows = f"{self.expr(region.start)}:{self.expr(region.stop)}"
                yield f"copy_{way} {region.array}[{rows}]"

    def program(self, program: Program, title: str) -> str:
        lines = [f"def {title}({', '.join(map(self.container, program.arguments))}):"]
        lines += self.block(program.body, program.locals)
        if program.results:
            lines.append(f"  return {', '.join(map(self.name, program.results))}")
        return "\n".join(lines)


def show(item: Program | Expr) -> str:
    if isinstance(item, Program):
        return _Printer().program(item, item.name)
    return _Printer().expr(item)


@lru_cache(maxsize=256)
def fingerprint(program: Program) -> str:
    """A digest of what the program computes. Names, comments and sizes play no part."""
    names = dict.fromkeys([*program.symbols, *element_names(program)])
    printer = _Printer({name: f"v{n}" for n, name in enumerate(names)}, typed_constants=True)
    text = printer.program(program, "strict" if program.strict_fp else "kernel")
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@lru_cache(maxsize=256)
def structure(program: Program) -> str:
    """A digest of the loops and subscripts alone: the arithmetic and the loops' bounds play no part."""
    numbers = {name: n for n, name in enumerate(element_names(program))}
    shapes = [(len(c.shape), itemsize(c.dtype)) for c in program.containers.values()]
    outline: list[object] = [program.strict_fp, shapes]
    for statement, path in walk_paths(program.body):
        touched = (x for expr in own_expressions(statement) for x in loads(expr))
        places = {
            (
                numbers[x.array],
                *(tuple(sorted(numbers[n] for n in symbols(e) if n in numbers)) for e in x.args),
            )
            for x in touched
        }
        outline.append((type(statement).__name__, len(path), sorted(places)))
    return hashlib.sha256(repr(outline).encode()).hexdigest()[:32]
