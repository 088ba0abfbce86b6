"""Translates a C function, with the helpers and constants that it uses, into Python's syntax."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pycparser import c_ast

from autotune.frontends.c import pointers
from autotune.frontends.c.expressions import read
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.pointers import CBuilder
from autotune.frontends.c.scopes import Typed, Variable, enumerators
from autotune.frontends.c.statements import Statements
from autotune.frontends.c.types import INT, VOID, CType
from autotune.frontends.core.conversions import fixed_integer
from autotune.frontends.core.syntax.frames import Frame
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import NONE, Value
from autotune.ir.expr import Site


@dataclass(frozen=True)
class Parameter:
    """`extents` are the declared lengths. The first is None if it is left open, as by a pointer."""

    name: str
    variable: Variable
    extents: tuple[ast.expr | None, ...]
    is_restrict: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    site: Site
    parameters: tuple[Parameter, ...]
    result: CType
    body: list[ast.stmt]
    sites: Sequence[Site]


class CFrame(Frame):
    def __init__(self, function: Function, builder: CBuilder) -> None:
        super().__init__(builder.inputs)
        self.sites = function.sites

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        return self.sites[node.lineno] if hasattr(node, "lineno") else self.builder.site


def _inlined(function: Function, builder: CBuilder, *args: Value) -> Value:
    frame = CFrame(function, builder)
    pairs = zip(function.parameters, args, strict=True)
    return frame.run(function.body, {p.variable.name: frame.snapshot(p.name, v) for p, v in pairs})


class Translator(Statements):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._open: list[str] = []
        self._prologue: list[ast.stmt] = []
        for node in unit.nodes:
            self.names.update(enumerators(node))
            self.names[node.decl.name if isinstance(node, c_ast.FuncDef) else node.name] = node
        self._file = self.names.maps[0]

    def function(self, name: str) -> Function:
        if name in self._open:
            raise self.refuse("recursion is not supported", "Use a loop")
        node: Node = self._file[name]
        saved = self.names, self.result, self._prologue, self.aliased
        # The middle scope holds the file's constant arrays. Each function fills its own copies.
        self.names, self._prologue = ChainMap({}, {}, self._file), []
        self._open.append(name)
        with self.at(node):
            site, listed = self.site, node.decl.type.args.params if node.decl.type.args else []
            result = self.result = self.type_of(node.decl.type.type)
            if result.extents:
                raise self.refuse("a function cannot return a pointer", "Pass the array in")
            parameters = tuple(p for item in listed if (p := self._parameter(item)))
            self.aliased = self.aliased_in(node)
            body = self.block(node.body)
        self._open.pop()
        body[:0] = self._prologue
        self.names, self.result, self._prologue, self.aliased = saved
        return Function(name, site, parameters, result, body, self.sites)

    def _parameter(self, node: Node) -> Parameter | None:
        with self.at(node):
            ctype = self.type_of(node) if isinstance(node, c_ast.Decl | c_ast.Typename) else None
            if ctype == CType(VOID):
                return None
            if ctype is None or ctype.dtype == VOID or not node.name:
                raise self.refuse(
                    "this parameter is not supported", "Give it a name and a numeric type"
                )
            extents = tuple(extent and self.integer(extent) for extent in ctype.extents)
            pointer = CType(ctype.dtype, (None, *ctype.extents[1:])) if extents else ctype
            with self.nested() as lengths:
                variable = self.declare(node.name, self.with_fixed_extents(pointer))
            self._prologue += lengths
            if extents and len(self._open) == 1:
                self.distinct_arrays.add(variable)
            qualifiers = getattr(node.type, "quals", None) or getattr(node.type, "dim_quals", ())
            return Parameter(node.name, variable, extents, "restrict" in qualifiers)

    def fixed_integer(self, node: ast.expr) -> int:
        builder = CBuilder(self.site, {}, {}, strict_fp=False)
        frame = CFrame(Function("", self.site, (), INT, [], self.sites), builder)
        return fixed_integer(builder, frame.value(node), "an enumerator")

    def global_variable(self, declaration: Node) -> Typed:
        if "const" not in declaration.quals or declaration.init is None:
            raise self.refuse(
                f"`{declaration.name}` is a global variable",
                "Make it const, or pass it as a parameter",
            )
        with self.file_scope(), self.nested() as statements:
            self.statement(declaration)
        self._prologue += statements
        return self.value(c_ast.ID(declaration.name))

    def call(self, name: str, args: Sequence[Node]) -> Typed:
        if isinstance(self.names.get(name), c_ast.FuncDef):
            return self._helper(self.function(name), [self.value(arg) for arg in args])
        match name, args:
            case "free", [_]:
                pass
            case ("memcpy", [target, source, size]) | (
                "memset",
                [target, c_ast.Constant(value="0") as source, size],
            ):
                self._copy(self.value(target), self.value(source), self.number(size))
            case _:
                raise self.refuse(
                    f"`{name}` cannot be called in a kernel",
                    "Define it in this file, or call it outside and pass its result in",
                )
        return Typed(self.apply(lambda _: NONE), CType(VOID))

    def _helper(self, helper: Function, values: Sequence[Typed]) -> Typed:
        if len(values) != len(helper.parameters):
            raise self.refuse(
                f"`{helper.name}` takes {len(helper.parameters)} arguments", "Mend the call"
            )
        operands = []
        for value, parameter in zip(values, helper.parameters, strict=True):
            ctype = parameter.variable.type
            if len(ctype.extents) > 1 and (value.type.dtype, len(value.type.extents)) == (
                ctype.dtype,
                len(ctype.extents),
            ):
                # The row lengths may use the helper's parameters, so check them inside the helper.
                rows = self.apply(
                    pointers.with_rows_of,
                    read(parameter.variable.name),
                    *filter(None, parameter.extents[1:]),
                )
                helper.body.insert(0, self.located(ast.Expr(rows)))
                operands.append(value.node)
            else:
                operands.append(self.converted(value, ctype).node)
        return Typed(self.apply(partial(_inlined, helper), *operands), helper.result)

    def _copy(self, target: Typed, source: Typed, size: Typed) -> None:
        element = CType(target.type.dtype)
        if len(target.type.extents) != 1 or not (
            source.type == INT or source.type.pointee == element
        ):
            raise self.refuse("this only works on flat arrays of one type", "Write it as loops")
        index, target_node = self.unique("element"), self.saved(target.node)
        value = source
        if source.type.extents:
            value = Typed(self.apply(pointers.load, self.saved(source.node), read(index)), element)
        store = self.apply(
            pointers.store, target_node, read(index), self.converted(value, element).node
        )
        count = self.apply(partial(pointers.elements_in, element.dtype), size.node)
        items = self.apply(FUNCTIONS[range], count)
        self.emit(ast.For(ast.Name(index, ast.Store()), items, [self.located(ast.Expr(store))], []))
