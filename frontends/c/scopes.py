"""What the names in a C function stand for, and the types of its declarations."""

from __future__ import annotations

import ast
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pycparser import c_ast

from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.types import INT, CType, named_dtype
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Site

N = TypeVar("N", ast.expr, ast.stmt)


class Typed(NamedTuple):
    node: ast.expr
    type: CType


@dataclass(frozen=True)
class Variable:
    """`name` is made unique within the file, since an inner block may reuse a C name."""

    name: str
    type: CType


@dataclass(frozen=True)
class AtFileScope:
    """An expression written outside the functions, so local variables do not hide its names."""

    node: Node
    coord: None = None

    def children(self) -> tuple[()]:
        return ()


def enumerators(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield the enum constants that a declaration defines, each with the syntax of its value."""
    while node is not None and not isinstance(node, c_ast.Enum):
        node = getattr(node, "type", None)
    base, offset = c_ast.Constant("int", "0"), 0
    for item in node.values.enumerators if node and node.values else ():
        base, offset = (c_ast.ID(item.name), 0) if item.value else (base, offset)
        yield item.name, item.value or c_ast.BinaryOp("+", base, c_ast.Constant("int", str(offset)))
        offset += 1


class Scopes:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.site = unit.function.tokens[0].site
        # A name stands for a variable, a type, or the syntax of a constant or a function.
        self.names: ChainMap[str, Variable | CType | Node] = ChainMap()
        self._declared: Counter[str] = Counter()
        # A node's `lineno` is an index into this list. Being unique, it also tells loops apart.
        self.sites: list[Site] = []

    def refuse(self, problem: str, advice: str) -> UnsupportedError:
        return UnsupportedError(f"{self.site}: {problem}. {advice}.")

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        outer, self.site = self.site, self.unit.site_of(node) or self.site
        yield
        self.site = outer

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    @contextmanager
    def file_scope(self) -> Iterator[None]:
        inner, self.names = self.names, ChainMap(*self.names.maps[-2:])
        yield
        self.names = inner

    def located(self, node: N) -> N:
        node.lineno, node.col_offset = len(self.sites), 0
        self.sites.append(self.site)
        return node

    def unique(self, name: str) -> str:
        self._declared[name] += 1
        return name if self._declared[name] == 1 else f"{name}'{self._declared[name]}"

    def declare(self, name: str, ctype: CType) -> Variable:
        self.names[name] = variable = Variable(self.unique(name), ctype)
        return variable

    def type_of(self, node: Node) -> CType:
        match node:
            case c_ast.Decl() | c_ast.Typedef() | c_ast.Typename() | c_ast.TypeDecl():
                return self.type_of(node.type)
            case c_ast.ArrayDecl() | c_ast.PtrDecl():
                inner = self.type_of(node.type)
                if None in inner.extents:
                    raise self.refuse(
                        "pointers to pointers are not supported",
                        "Declare an array `A[n][m]`, or use one flat pointer",
                    )
                return CType(inner.dtype, (getattr(node, "dim", None), *inner.extents))
            case c_ast.Enum():
                return INT
            case c_ast.IdentifierType():
                named = self.names.get(node.names[0])
                if isinstance(named, CType):
                    return named
                if isinstance(named, c_ast.Typedef):
                    with self.file_scope():
                        ctype = self.type_of(named)
                    return CType(ctype.dtype, tuple(e and AtFileScope(e) for e in ctype.extents))
                if dtype := named_dtype(node.names):
                    return CType(dtype)
                raise self.refuse(
                    f"the type `{' '.join(node.names)}` is not supported",
                    "Use an integer type, float or double",
                )
        what = "function pointers" if isinstance(node, c_ast.FuncDecl) else "structs and unions"
        raise self.refuse(f"{what} are not supported", "Pass numbers and arrays of numbers")
