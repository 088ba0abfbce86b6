"""What the names in a C function stand for, and the types of its declarations."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pycparser import c_ast

from autotune.frontends.c.parsing import Node, Unit, walk
from autotune.frontends.c.types import INT, POINTER_BYTES, STRUCT, VOID, CType, Struct, named_dtype
from autotune.ir.dtypes import itemsize
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Site

N = TypeVar("N", ast.expr, ast.stmt)


class AlreadyRefused(Exception):
    """A name is used whose declaration was refused, which needs no second message."""


@dataclass(frozen=True)
class AtFileScope:
    """An expression written outside the functions, so local variables do not hide its names."""

    node: Node
    coord: None = None

    def children(self) -> tuple[()]:
        return ()


def enumerators(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield the enum constants that a declaration defines, each with the syntax of its value."""
    for part in walk(node.type) if hasattr(node, "type") else ():
        base, offset = integer_syntax(0), 0
        for item in part.enumerators if isinstance(part, c_ast.EnumeratorList) else ():
            base, offset = (c_ast.ID(item.name), 0) if item.value else (base, offset)
            yield item.name, item.value or c_ast.BinaryOp("+", base, integer_syntax(offset))
            offset += 1


def integer_syntax(value: int) -> Node:
    return c_ast.Constant("int", str(value))


class Scopes(ABC):
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.site = unit.function.tokens[0].site
        # A name stands for a place, a type, or the syntax of a constant, a global or a function.
        self.names: ChainMap[str, Any] = ChainMap()
        self._declared: Counter[str] = Counter()
        # The names of the variables, in the order in which they were made.
        self.made: list[str] = []
        # A node's `lineno` is an index into this list. Being unique, it also tells loops apart.
        self.sites: list[Site] = []
        self.refusals: dict[str, None] = {}
        self.has_structs = False

    @abstractmethod
    def fixed_length(self, node: Node) -> int:
        """Evaluate the length of an array that cannot be variable."""

    def refuse(self, problem: str, advice: str) -> UnsupportedError:
        return UnsupportedError(f"{self.site}: {problem}. {advice}.")

    @contextmanager
    def noting_refusals(self) -> Iterator[list[Exception]]:
        """Go on after a refusal, so that the user learns of all at once. Yields those caught."""
        caught: list[Exception] = []
        try:
            yield caught
        except UnsupportedError as error:
            self.refusals[str(error)] = None
            caught.append(error)
        except AlreadyRefused as error:
            caught.append(error)

    @contextmanager
    def changed(self, **attributes: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(before)

    def at(self, node: Node) -> AbstractContextManager[None]:
        return self.changed(site=self.unit.site_of(node) or self.site)

    def scope(self) -> AbstractContextManager[None]:
        return self.changed(names=self.names.new_child())

    def file_scope(self) -> AbstractContextManager[None]:
        return self.changed(names=ChainMap(*self.names.maps[-2:]))

    def located(self, node: N) -> N:
        node.lineno, node.col_offset = len(self.sites), 0
        self.sites.append(self.site)
        return node

    def unique(self, name: str) -> str:
        self._declared[name] += 1
        self.made.append(name if self._declared[name] == 1 else f"{name}'{self._declared[name]}")
        return self.made[-1]

    def enter_structs(self, declaration: Node) -> None:
        for part in walk(declaration.type):
            if isinstance(part, c_ast.Struct) and part.decls is not None:
                self.names[_tag(part)] = Struct(part, self.names)

    def type_of(self, node: Node) -> CType:
        match node:
            case c_ast.Decl() | c_ast.Typedef() | c_ast.Typename() | c_ast.TypeDecl():
                return self.type_of(node.type)
            case c_ast.ArrayDecl() | c_ast.PtrDecl():
                inner = self.type_of(node.type)
                return inner.with_extents(getattr(node, "dim", None), *inner.extents)
            case c_ast.Enum():
                return INT
            case c_ast.Struct():
                self.has_structs = True
                known = self.names.get(_tag(node))
                if not known or node.decls not in (None, known.syntax.decls):
                    known = Struct(None if node.decls is None else node, self.names)
                return CType(STRUCT, (), known)
            case c_ast.IdentifierType():
                named = self.names.get(node.names[0])
                if named is AlreadyRefused:
                    raise AlreadyRefused
                if isinstance(named, CType):
                    return named
                if isinstance(named, c_ast.Typedef):
                    with self.file_scope():
                        ctype = self.type_of(named)
                    return ctype.with_extents(*(e and AtFileScope(e) for e in ctype.extents))
                if dtype := named_dtype(node.names):
                    return CType(dtype)
                raise self.refuse(
                    f"the type `{' '.join(node.names)}` is not supported",
                    "Use an integer type, float or double",
                )
            case c_ast.FuncDecl():
                raise self.refuse("function pointers are not supported", "Call a function by name")
        raise self.refuse("unions are not supported", "Use a struct, or a variable of each type")

    def with_constant_extents(self, ctype: CType) -> CType:
        extents = (e and integer_syntax(self.fixed_length(e)) for e in ctype.extents)
        return ctype.with_extents(*extents)

    def members_of(self, ctype: CType) -> dict[str, CType | None]:
        """A member whose type is unsupported has None, and is refused only where it is used."""
        struct = ctype.struct
        if struct is None or struct.syntax is None:
            raise self.refuse("this is no struct that the file defines", "Include its definition")
        if not struct.members:
            with self.changed(names=struct.scope):
                for position, member in enumerate(struct.syntax.decls):
                    struct.members[member.name or str(position)] = self._member_type(member)
        return struct.members

    def _member_type(self, member: Node) -> CType | None:
        is_flexible = isinstance(member.type, c_ast.ArrayDecl) and member.type.dim is None
        if not member.name or member.bitsize or is_flexible:
            return None
        try:
            ctype = self.with_constant_extents(self.type_of(member))
        except UnsupportedError:
            return None
        return None if ctype.dtype == VOID else ctype

    def member_type(self, ctype: CType, name: str) -> CType:
        members = self.members_of(ctype)
        if found := members.get(name):
            return found
        if name not in members:
            raise self.refuse(f"the struct has no member `{name}` of its own", "Check its name")
        raise self.refuse(
            f"the member `{name}` is of a kind that is not supported",
            "Keep to numbers, arrays, structs and pointers to these, without bit-fields",
        )

    def layout_of(self, ctype: CType) -> tuple[int, int]:
        """The size and the alignment in bytes of a type whose lengths are constants."""
        if ctype.is_pointer:
            return POINTER_BYTES, POINTER_BYTES
        if ctype.extents:
            size, alignment = self.layout_of(ctype.pointee)
            return size * self.fixed_length(ctype.extents[0]), alignment
        if not ctype.is_struct:
            return itemsize(ctype.dtype), itemsize(ctype.dtype)
        if any(d.has_own_layout and d.tags(defined=False) for d in self.unit.declarations):
            raise self.refuse(
                "the size of a packed or aligned struct is not known", "Leave the attribute out"
            )
        end, widest = 0, 1
        members = self.members_of(ctype)
        assert ctype.struct
        for name, syntax in zip(members, ctype.struct.syntax.decls, strict=False):
            # A pointer has its size even if what it points at is unsupported.
            is_pointer = isinstance(syntax.type, c_ast.PtrDecl)
            size, alignment = self.layout_of(
                INT.pointer if is_pointer else self.member_type(ctype, name)
            )
            end, widest = end + -end % alignment + size, max(widest, alignment)
        return end + -end % widest, widest


def _tag(struct: Node) -> str:
    return f"struct {struct.name or id(struct)}"
