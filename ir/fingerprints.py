"""The digests under which a kernel is stored.

Every database holds these digests, so the hashed text is a storage format and must not change. The
encoding covers only the nodes that front ends produce, and shares no code with the printer.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

from autotune.ir.dtypes import itemsize
from autotune.ir.expr import (
    Check,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    can_fail,
    loads,
    symbols,
)
from autotune.ir.linear import linear
from autotune.ir.nodes import (
    Assign,
    Container,
    If,
    LibraryCall,
    Loop,
    Program,
    Statement,
    Storage,
    While,
)
from autotune.ir.tree import element_names, own_expressions, walk_paths

_LEVELS = (
    {"or": "or"},
    {"and": "and"},
    {"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
    {"add": "+", "sub": "-"},
    {"mul": "*", "div": "/", "floordiv": "//", "mod": "%"},
)
_INFIX = {name: (sign, n) for n, level in enumerate(_LEVELS) for name, sign in level.items()}


@lru_cache(maxsize=256)
def fingerprint(program: Program, sorts_terms: bool = True) -> str:
    """A digest of what the program computes. Names, comments and sizes play no part.

    The IR orders the terms of `i + j` by name, so they are sorted again here after renaming.
    `sorts_terms=False` gives the digest that earlier releases stored, which skipped this sorting.
    """
    if template := program.template:
        text = template.source, template.flags, dict(template.constants)
        return _digest(json.dumps([structure(program), *text]))
    encoder = _Encoder(program, sorts_terms)
    title = "strict" if program.strict_fp else "tf32" if program.allow_tf32 else "kernel"
    lines = [f"def {title}({', '.join(map(encoder.container, program.arguments))}):"]
    lines += encoder.block(program.body, program.locals)
    if program.results:
        lines.append(f"  return {', '.join(encoder.names[name] for name in program.results)}")
    return _digest("\n".join(lines))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Encoder:
    def __init__(self, program: Program, sorts_terms: bool) -> None:
        names = dict.fromkeys([*program.symbols, *element_names(program)])
        self.names = {name: f"v{n}" for n, name in enumerate(names)}
        self.sorts_terms = sorts_terms

    def listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def expr(self, expr: Expr, outer: int = 0) -> str:
        match expr:
            case Const():
                return f"{expr.dtype}({expr.text})"
            case Sym(name):
                return self.names[name]
            case Load(array, subscripts):
                return self.names[array] + (f"[{self.listed(subscripts)}]" if subscripts else "")
            case Check(name, args):
                return f"checked_{name}({self.listed(args)})"
            case Op("add" | "sub") if self.sorts_terms and (text := self.sorted_sum(expr)):
                return text
            case Op(name, (left, right)) if name in _INFIX:
                sign, level = _INFIX[name]
                text = f"{self.expr(left, level)} {sign} {self.expr(right, level + 1)}"
                return f"({text})" if level < outer else text
        return f"{expr.dtype if expr.op == 'cast' else expr.op}({self.listed(expr.args)})"

    def sorted_sum(self, expr: Op) -> str:
        """Encode an index sum with sorted terms. Return "" if names cannot affect their order."""
        form = linear(expr)
        if len(set(form.terms.values())) == len(form.terms) or can_fail(expr):
            return ""
        terms = sorted(f"{factor} * ({self.expr(atom)})" for atom, factor in form.terms.items())
        return f"sum({', '.join(terms)}, {form.constant})"

    def container(self, container: Container) -> str:
        shape = f"[{self.listed(container.shape)}]" if container.shape else ""
        place = " in device" * (container.storage is Storage.DEVICE)
        return f"{self.names[container.name]}: {container.dtype}{shape}{place}"

    def block(self, body: Iterable[Statement], private: Iterable[Container] = ()) -> Iterator[str]:
        yield from (f"  {self.container(c)}" for c in private)
        yield from (f"  {line}" for statement in body for line in self.statement(statement))

    def statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Assign(target, value, combine):
                sign = _INFIX.get(combine or "", (combine or "",))[0]
                yield f"{self.expr(target)} {sign}= {self.expr(value)}"
            case Loop(name, start, stop, body, private):
                yield f"for {self.names[name]} in range({self.listed((start, stop))}):"
                yield from self.block(body, private)
            case If(condition, body) | While(condition, body):
                yield f"{'if' if isinstance(statement, If) else 'while'} {self.expr(condition)}:"
                yield from self.block(body)
                if isinstance(statement, If) and statement.orelse:
                    yield "else:"
                    yield from self.block(statement.orelse)
            case LibraryCall(function, reads, writes, values, extents):
                operands = "; ".join(map(self.listed, (reads, writes, values, extents)))
                yield f"call {function.digest}({operands})"
            case _:
                raise AssertionError(f"{type(statement).__name__} has no place in a lifted program")


@lru_cache(maxsize=256)
def structure(program: Program) -> str:
    """A digest of the loops and subscripts alone: the arithmetic and the loops' bounds play no part."""
    if template := program.template:
        # The knobs' values play no part, so that a study goes on when their lists grow.
        types = [(c.dtype, len(c.shape)) for c in program.arguments if c.shape]
        return _digest(json.dumps([template.entry, sorted(dict(template.options)), types]))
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
    return _digest(repr(outline))
