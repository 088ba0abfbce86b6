"""Translates a C function, with the helpers and constants that it uses, into Python's syntax."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from pycparser import c_ast

from autotune.frontends.c import pointers
from autotune.frontends.c.arithmetic import evaluated
from autotune.frontends.c.frames import CFrame
from autotune.frontends.c.jumps import arriving_at
from autotune.frontends.c.library import Library
from autotune.frontends.c.nodes import CallWithArrays, Leave, read
from autotune.frontends.c.objects import (
    Origin,
    Place,
    PointerKinds,
    Typed,
    Variable,
    WrongKindOfPointer,
)
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.pointers import CBuilder
from autotune.frontends.c.scopes import AlreadyRefused, enumerators
from autotune.frontends.c.signature import Function, Parameter
from autotune.frontends.c.types import VOID, CType
from autotune.frontends.core.conversions import scalar
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.values import Value
from autotune.ir.dtypes import Number
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import Const


def translate(unit: Unit) -> Function:
    """Raise one error for all that is unsupported, with a line for each construct."""
    kinds = PointerKinds()
    while True:
        translator = _Translator(unit, kinds)
        try:
            with translator.noting_refusals():
                function = translator.kernel()
        except WrongKindOfPointer:
            continue
        if translator.refusals:
            raise UnsupportedError("\n".join(translator.refusals))
        return function


def _called(function: Function, builder: CBuilder, *args: Value) -> Value:
    frame = CFrame(function.sites, builder)
    pairs = zip(function.parameters, args, strict=True)
    return frame.run(function.body, {p.variable.name: frame.snapshot(p.name, v) for p, v in pairs})


class _Translator(Library):
    def __init__(self, unit: Unit, kinds: PointerKinds) -> None:
        super().__init__(unit, kinds)
        self.result = CType(VOID)
        # For a helper that is written out in its caller: the label at its end, and its result.
        self.exit: tuple[str, Place] | None = None
        self._need_caller: set[str] = set()
        self._file = self.names.maps[0]
        self.names = ChainMap({}, self._file)
        for node in unit.nodes:
            self._file.update(enumerators(node))
            self._file[node.decl.name if isinstance(node, c_ast.FuncDef) else node.name] = node
            if not isinstance(node, c_ast.FuncDef):
                with self.changed(names=ChainMap({}, self._file)):
                    self.enter_structs(node)
                    self._file.update(self.names.maps[0])

    @contextmanager
    def _inside(self, name: str, constants: MutableMapping[str, Place]) -> Iterator[Node]:
        """`constants` is the scope of the file's constant arrays, which each frame fills anew."""
        if name in self.open_functions:
            raise self.refuse("recursion is not supported", "Use a loop")
        node = self._file[name]
        with (
            self.at(node),
            self.changed(
                names=ChainMap({}, constants, self._file),
                open_functions=[*self.open_functions, name],
                result=CType(VOID),
                aliased=set(),
                labels={},
                switch_end="",
                exit=None,
            ),
        ):
            with self.noting_refusals():
                self.result = self.type_of(node.decl.type.type)
            yield node

    def _listed(self, function: Node) -> list[Node]:
        listed = function.decl.type.args.params if function.decl.type.args else []
        with suppress(UnsupportedError):
            if len(listed) == 1 and isinstance(listed[0], c_ast.Typename):
                return listed * (self.type_of(listed[0]) != CType(VOID))
        return list(listed)

    def _parameter_type(self, node: Node) -> CType:
        ctype = self.type_of(node) if isinstance(node, c_ast.Decl) else None
        if ctype is None or ctype.dtype == VOID or not node.name:
            raise self.refuse(
                "this parameter is not supported", "Give it a name and a numeric type"
            )
        return ctype

    @contextmanager
    def _declaring(self, node: Node) -> Iterator[None]:
        with self.at(node), self.noting_refusals() as refused:
            yield
        if refused:
            self.names[getattr(node, "name", "")] = AlreadyRefused

    def _function_body(self, node: Node) -> list[ast.stmt]:
        self.aliased = self.aliased_in(node)
        return self.block(node.body)

    def kernel(self) -> Function:
        with self._inside(self.unit.name, {}) as node:
            if self.result.extents:
                with self.noting_refusals():
                    raise self.refuse("a kernel cannot return a pointer", "Pass the array in")
            names = [getattr(item, "name", "") for item in self._listed(node)]
            for item in self._listed(node):
                with self._declaring(item):
                    if (ctype := self._parameter_type(item)).is_struct:
                        origin = Origin((item.name,), is_copied=True)
                        self.names[item.name] = self.from_outside(origin, ctype)
                    else:
                        self.enter_input(self._parameter(item))
            body = self._function_body(node)
            body[:0] = self.prologue
            members = (
                self._members(self.new_place("result", self.result))
                if self.result.is_struct
                else []
            )
            return Function(
                self.unit.name,
                self.site,
                self.connected(body, names),
                self.result,
                body,
                self.sites,
                names,
                self.initial_values,
                list(self.never_null),
                [member.type.dtype for member in members],
                self.lasting,
            )

    def _members(self, place: Place) -> list[Place]:
        if place.type.extents:
            raise self.refuse(
                "a kernel can only return a struct of numbers", "Pass a pointer to it"
            )
        if not place.type.is_struct:
            return [place]
        parts = (self.member(place, name) for name in self.members_of(place.type))
        return [inner for part in parts for inner in self._members(part)]

    def _parameter(self, node: Node) -> Parameter:
        ctype = self._parameter_type(node)
        extents = tuple(extent and self.integer(extent) for extent in ctype.extents)
        with self.nested() as lengths:
            pointer = self.with_fixed_extents(ctype.decayed)
        self.names[node.name] = variable = Variable(self.unique(node.name), pointer)
        self.prologue += lengths
        if extents and len(self.open_functions) == 1:
            self.distinct_arrays.add(variable)
        qualifiers = getattr(node.type, "quals", None) or getattr(node.type, "dim_quals", ())
        return Parameter(
            node.name, variable, extents, Origin((node.name,)), "restrict" in qualifiers
        )

    def return_value(self, node: Node | None) -> None:
        if node is not None and self.result == CType(VOID):
            self.effect(node)
            node = None
        value = None if node is None else self.converted(self.value(node), self.result)
        if self.exit:
            if value:
                self.write(self.exit[1], value)
            self.emit(Leave(self.exit[0]))
        elif value and value.place and self.result.is_struct:
            items = [self.loaded(member).node for member in self._members(value.place)]
            self.emit(ast.Return(ast.Tuple(items, ast.Load())))
        else:
            self.emit(ast.Return(value.node if value else None))

    def fixed_number(self, node: ast.expr) -> Number:
        builder = CBuilder(self.site, {}, {}, strict_fp=False)
        value = evaluated(scalar(builder, CFrame(self.sites, builder).value(node)).expr)
        if not isinstance(value, Const):
            raise self.refuse("this must be a plain constant", "Write out its value")
        return value.value

    def call(self, name: str, args: Sequence[Node]) -> Typed:
        if not isinstance(self.names.get(name), c_ast.FuncDef):
            return self.library_call(name, args)
        if len(args) != (count := len(self._listed(self._file[name]))):
            raise self.refuse(f"`{name}` takes {count} arguments", "Mend the call")
        # A helper has a frame of its own, unless it needs its caller's variables.
        with self.changed(refusals={}):
            helper = None if name in self._need_caller else self._apart(name)
            refusals = self.refusals
        values = [self.value(arg) for arg in args]
        if helper is None or any(value.place for value in values):
            return self._written_out(name, values)
        self.refusals |= refusals
        return self._call_of(helper, values)

    def _apart(self, name: str) -> Function | None:
        uses = self.uses_of_state
        with self._inside(name, {}) as node, self.changed(prologue=[]), self.nested():
            parameters = []
            for item in self._listed(node):
                with self._declaring(item):
                    parameters.append(self._parameter(item))
            types = [self.result, *(parameter.variable.type for parameter in parameters)]
            if not (self.refusals or self.result.extents or any(t.struct for t in types)):
                self.array_pointers |= {parameter.variable for parameter in parameters}
                body = self._function_body(node)
                if self.uses_of_state == uses:
                    body[:0] = self.prologue
                    return Function(
                        name, self.site, tuple(parameters), self.result, body, self.sites
                    )
        self._need_caller.add(name)
        return None

    def _call_of(self, helper: Function, values: Sequence[Typed]) -> Typed:
        operands = []
        for value, parameter in zip(values, helper.parameters, strict=True):
            ctype = parameter.variable.type
            if len(ctype.extents) > 1 and value.type.points_like(ctype):
                # The row lengths may use the helper's parameters, so check them inside the helper.
                lengths = (extent or self.nothing() for extent in parameter.extents[1:])
                rows = self.apply(pointers.with_rows_of, read(parameter.variable.name), *lengths)
                helper.body.insert(0, self.located(ast.Expr(rows)))
                operands.append(value.node)
            else:
                operands.append(self.converted(value, ctype).node)
        has_arrays = any(parameter.extents for parameter in helper.parameters)
        self.accesses += has_arrays
        call = (CallWithArrays if has_arrays else Apply)(partial(_called, helper), *operands)
        return Typed(self.located(call), helper.result)

    def _written_out(self, name: str, values: Sequence[Typed]) -> Typed:
        call_site = self.site
        with self._inside(name, self.names.maps[-2]) as node:
            for item, value in zip(self._listed(node), values, strict=True):
                with self._declaring(item), self.changed(site=call_site):
                    ctype = self.with_fixed_extents(self._parameter_type(item).decayed)
                    self.names[item.name] = place = self.new_place(item.name, ctype)
                    self.write(place, self.converted(value, ctype))
            result = self.new_place(f"{name}'", self.result)
            if self.result.is_number:
                self.copy(result, None)
            self.exit = (end := self.unique("returned_early'")), result
            self.statements += arriving_at(end, self._function_body(node))
            return (
                Typed(self.nothing(), self.result)
                if self.result.dtype == VOID
                else self.loaded(result)
            )
