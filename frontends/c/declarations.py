"""Translates C declarations, with their initialisers and the memory that they allocate."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any

from pycparser import c_ast

from autotune.frontends.c import pointers, tables
from autotune.frontends.c.expressions import Expressions
from autotune.frontends.c.nodes import read
from autotune.frontends.c.objects import Element, Place, Record, Typed, Variable
from autotune.frontends.c.parsing import Node, Unit, identifiers
from autotune.frontends.c.scopes import AlreadyRefused, enumerators, integer_syntax
from autotune.frontends.c.types import INT, LONG, SIZE, VOID, CType
from autotune.ir.errors import UnsupportedError

Steps = tuple[int | str, ...]


def outlives_call(declaration: Node) -> bool:
    """For one that is static or at file scope: whether it is state, and no mere constant."""
    first = declaration.init.expr if isinstance(declaration.init, c_ast.Cast) else declaration.init
    # In `const double *p = NULL`, only the elements are constant.
    is_null = isinstance(declaration.type, c_ast.PtrDecl) and isinstance(first, c_ast.Constant)
    return "const" not in declaration.quals or first is None or is_null


class Declarations(Expressions):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # The arrays that are known not to overlap one another.
        self.distinct_arrays: set[Variable] = set()

    @abstractmethod
    def static_variable(self, declaration: Node) -> Place: ...

    def declaration(self, node: Node) -> None:
        for name, syntax in enumerators(node):
            self.names[name] = self.enumerator(syntax)
        self.enter_structs(node)
        if node.name is None or isinstance(node.type, c_ast.FuncDecl):
            return
        with self.noting_refusals() as refused:
            self.names[node.name] = self._declared_as(node)
        if refused:
            self.names[node.name] = AlreadyRefused
            raise AlreadyRefused
        place = self.names[node.name]
        if isinstance(node, c_ast.Typedef) or node.init is None or self._is_static(node):
            return
        if place.type.is_pointer or not (place.type.extents or _is_list(node.init)):
            self.assignment(c_ast.ID(node.name), "", node.init, used=False)
        else:
            self._initialise(place, node.init)
        if "static" in node.storage:
            self.constants.add(place)

    def _is_static(self, node: Node) -> bool:
        return bool({"static", "extern"} & set(node.storage)) and outlives_call(node)

    def _declared_as(self, node: Node) -> Place | CType:
        if isinstance(node, c_ast.Typedef):
            return self.with_fixed_extents(self.type_of(node))
        if self._is_static(node):
            return self.static_variable(node)
        place = self.new_place(node.name, self.with_fixed_extents(self.declared_type(node)))
        if isinstance(place, Variable) and place.type.extents and not place.type.is_pointer:
            self.distinct_arrays.add(place)
        return place

    def declared_type(self, node: Node) -> CType:
        ctype = self.type_of(node)
        if ctype.dtype == VOID:
            raise self.refuse(
                "`void` variables are not supported", "Give it the type of its elements"
            )
        is_listed = _is_list(node.init) and not isinstance(node.type, c_ast.PtrDecl)
        return self._counted(ctype, node.init) if is_listed else ctype

    def _counted(self, ctype: CType, values: Node) -> CType:
        """An array without a length is as long as its initialiser."""
        if not ctype.is_pointer:
            return ctype
        count = max((step + 1 for step, _ in self._items(values, ctype)), default=0)
        return ctype.with_extents(integer_syntax(count), *ctype.extents[1:])

    def with_fixed_extents(self, ctype: CType) -> CType:
        """Save a type's lengths in variables, since C evaluates them once at the declaration."""
        extents = []
        for extent in ctype.extents:
            if extent is not None and identifiers(extent):
                length = Variable(self.unique("length'"), LONG)
                self.names[length.name] = length
                self.bind(length.name, self.integer(extent))
                extent = c_ast.ID(length.name)
            extents.append(extent)
        return ctype.with_extents(*extents)

    def initialised(self, name: str, ctype: CType, values: Node) -> Place:
        place = self.new_place(name, self._counted(ctype, values))
        self._initialise(place, values)
        return place

    def _initialise(self, place: Place, values: Node) -> None:
        given = list(self.initialisers(values, place.type))
        ctype = place.type
        if (
            isinstance(place, Variable)
            and ctype.extents
            and all(ctype.extents)
            and not ctype.struct
        ):
            items: list[ast.expr] = []
            for steps, _, node in given:
                subscripts = [self.constant(int(n), INT.dtype).node for n in steps]
                value = self.converted(self.number(node), ctype.with_extents())
                items += [ast.Tuple(subscripts, ast.Load()), value.node]
            self.emit(ast.Expr(self.apply(pointers.initialise, read(place.name), *items)))
            return
        self._zero_the_rest(place, {steps for steps, _, _ in given})
        for steps, own, node in given:
            part = self.inside(place, steps)
            if not self.allocation(part, node):
                self.write(part, self.converted(self.value(node), own))

    def _zero_the_rest(self, place: Place, given: set[Steps]) -> None:
        """A pointer that is going to be a reference must not be NULL first."""
        if () in given:
            return
        if (
            given
            and place.type.pointee.is_pointer
            and len(given) == self.fixed_length(place.type.extents[0])
        ):
            return
        if not place.type.is_struct:
            self.copy(place, None)
            return
        for name, own in self.members_of(place.type).items():
            if own:
                inner = {steps[1:] for steps in given if steps[0] == name}
                self._zero_the_rest(self.member(place, name), inner)

    def initialisers(
        self, node: Node, ctype: CType, steps: Steps = ()
    ) -> Iterator[tuple[Steps, CType, Node]]:
        """Yield each value of an initialiser, after the way to its place and that place's type."""
        is_array = bool(ctype.extents) and not ctype.is_pointer
        if _is_list(node) and (is_array or ctype.is_struct):
            if [getattr(item, "value", None) for item in node.exprs] == ["0"]:
                node = node if is_array and ctype.pointee.is_number else c_ast.InitList([])
            for step, item in self._items(node, ctype):
                inner = self.member_type(ctype, step) if isinstance(step, str) else ctype.pointee
                yield from self.initialisers(item, inner, (*steps, step))
        elif is_array or (ctype.is_struct and isinstance(node, c_ast.Constant)):
            if getattr(node, "value", None) == "0" and not any(steps) and not ctype.struct:
                return
            raise self.refuse(
                "this initialiser is not supported", "Put braces around every row and struct"
            )
        else:
            yield steps, ctype, node

    def _items(self, values: Node, ctype: CType) -> Iterator[tuple[Any, Node]]:
        """Pair the items of a list with their subscripts, or with their members' names."""
        names = list(self.members_of(ctype)) if ctype.is_struct else None
        position, seen = 0, set()
        for item in values.exprs:
            if isinstance(item, c_ast.NamedInitializer):
                (designator, *deeper), item = item.name, item.expr
                if names is None:
                    # Only newer releases of pycparser wrap the subscript.
                    is_wrapped = type(designator).__name__ == "ArrayDesignator"
                    position = self.fixed_length(designator.expr if is_wrapped else designator)
                else:
                    self.member_type(ctype, name := getattr(designator, "name", ""))
                    position = names.index(name)
                if deeper:
                    raise self.refuse("this designator is not supported", "Nest the braces")
            if position in seen or position < 0 or (names is not None and position >= len(names)):
                raise self.refuse("this initialiser has a value too many", "Leave it out")
            yield position if names is None else names[position], item
            seen.add(position)
            position += 1

    def _is_one_struct(self, ctype: CType, size: Typed) -> bool:
        """Whether new memory can be a local struct, and has to be since it holds pointers."""
        members = self.members_of(ctype).values() if ctype.is_struct and not self.in_loop else ()
        return any(own and own.is_pointer for own in members) and self.is_one(size, ctype)

    def is_one(self, size: Typed, ctype: CType) -> bool:
        try:
            return self.fixed_number(size.node) == self.fixed_number(self.size_of(ctype).node)
        except UnsupportedError:
            return False

    def allocation(self, place: Place, node: Node) -> bool:
        node = node.expr if isinstance(node, c_ast.Cast) else node
        name = getattr(node.name, "name", "") if isinstance(node, c_ast.FuncCall) else ""
        args = node.args.exprs if name and node.args else []
        if (name, len(args)) not in (("malloc", 1), ("calloc", 2), ("aligned_alloc", 2)):
            return False
        ctype, is_zeroed = place.type, name == "calloc"
        if not ctype.is_pointer or isinstance(place, Record):
            raise self.refuse("memory must be assigned to a pointer", "Declare one")
        size = self.number(c_ast.BinaryOp("*", *args) if is_zeroed else args[-1])
        if self._is_one_struct(ctype.pointee, size):
            single = self.new_place("allocated", ctype.pointee)
            if is_zeroed:
                self.copy(single, None)
            self.write(place, self.reference(single))
            return True
        has_pointers = None in ctype.extents[1:]
        if is_zeroed and has_pointers:
            raise self.refuse("an array of pointers cannot hold NULL", "Use `malloc`")
        is_whole = has_pointers or isinstance(place, Element)
        each = self.size_of(ctype.pointee if is_whole else ctype.with_extents())
        count = Typed(self.apply(pointers.elements_in, size.node, each.node), SIZE)
        if isinstance(place, Element):
            operands = place.pointer.node, place.position, count.node
            self.emit(ast.Expr(self.apply(partial(tables.allocate_row, is_zeroed), *operands)))
            return True
        if place in self.references:
            self.into_array(self.loaded(place))
        inner = self.lengths(ctype.extents[1:])
        for extent in () if is_whole else inner:
            count = self.binary("/", count, Typed(extent, SIZE))
        self.allocate(place, [count.node, *inner])
        if is_zeroed:
            self.emit(ast.Expr(self.apply(pointers.initialise, read(place.name))))
        self.distinct_arrays.discard(place)
        return True


def _is_list(node: Node) -> bool:
    return isinstance(node, c_ast.InitList)
