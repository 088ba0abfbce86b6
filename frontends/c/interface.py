"""Turns what a function gets from outside into parameters that are numbers or arrays of numbers.

That is its own parameters, the members of its caller's structs, and the globals.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pycparser import c_ast

from autotune.frontends.c import pointers
from autotune.frontends.c.declarations import outlives_call
from autotune.frontends.c.nodes import Zero, drop_unread_copies, nodes_in, target_of
from autotune.frontends.c.objects import (
    Element,
    Origin,
    Path,
    Place,
    PointerKinds,
    Record,
    Variable,
)
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.signature import Parameter, Role
from autotune.frontends.c.statements import Statements
from autotune.frontends.c.types import INT, LONG, CType
from autotune.frontends.core.syntax.control_flow import assigned, read_names


class Interface(Statements):
    def __init__(self, unit: Unit, kinds: PointerKinds) -> None:
        super().__init__(unit)
        self.kinds = kinds
        # The statements that run first in the function which is being translated.
        self.prologue: list[ast.stmt] = []
        self.open_functions: list[str] = []
        self.inputs: list[Parameter] = []
        self.initial_values: dict[str, Any] = {}
        self.never_null: dict[Origin, None] = {}
        self.uses_of_state = 0
        self._state: dict[str, Place] = {}
        self._static_syntax: dict[Place, Node] = {}
        # The variables whose last values the caller sees.
        self.lasting: set[str] = set()

    def from_outside(self, origin: Origin, ctype: CType, lasts: bool = False) -> Place:
        """Make the place of a member or a global."""
        if ctype.is_struct:
            return self._record(origin, ctype, lasts)
        extents = tuple(extent and self.integer(extent) for extent in ctype.extents)
        variable = Variable(self.unique("_".join(origin.path)), ctype)
        self.outside.add(variable.name)
        if lasts and (ctype.is_number or ctype.is_pointer):
            self.lasting.add(variable.name)
        origin = replace(origin, is_copied=origin.is_copied and not ctype.is_pointer)
        self.enter_input(Parameter(str(origin), variable, extents, origin))
        return variable

    def _record(self, origin: Origin, ctype: CType, lasts: bool) -> Record:
        def member(name: str, own: CType) -> Place:
            return self.from_outside(replace(origin, path=(*origin.path, name)), own, lasts)

        return Record(ctype, member, outlives_call=lasts)

    def enter_input(self, parameter: Parameter) -> None:
        variable, origin = parameter.variable, parameter.origin
        ctype = variable.type
        if ctype.is_pointer and ctype.pointee.is_struct and origin not in self.kinds.at_many:
            record = self._record(origin, ctype.pointee, lasts=True)
            record = replace(record, pointer=origin)
            if variable.name in self.outside:
                self.references[variable] = record
                return
            with self.changed(statements=self.prologue):
                self.write(variable, self.reference(record))
        else:
            self.array_pointers.add(variable)
            self.inputs.append(parameter)

    def tested_for_null(self, place: Place) -> None:
        if isinstance(place, Record) and place.pointer:
            self.never_null[place.pointer] = None

    def global_variable(self, declaration: Node) -> Place:
        if outlives_call(declaration):
            with self.file_scope():
                return self._state_variable(declaration.name, declaration)
        with self.file_scope(), self.nested() as statements:
            self.statement(declaration)
            self.prologue += statements
            self.constants.add(place := self.variable(declaration.name))
            return place

    def static_variable(self, declaration: Node) -> Place:
        name = declaration.name
        if "extern" not in declaration.storage:
            place = self._state_variable(f"{self.open_functions[-1]}.{name}", declaration)
            if self._static_syntax.setdefault(place, declaration) is not declaration:
                raise self.refuse(f"two static variables are called `{name}`", "Rename one")
            return place
        defined = self.names.maps[-1].get(name)
        return self.global_variable(defined if isinstance(defined, c_ast.Decl) else declaration)

    def _state_variable(self, name: str, declaration: Node) -> Place:
        self.uses_of_state += 1
        if name not in self._state:
            with self.at(declaration):
                ctype = self.with_constant_extents(self.declared_type(declaration))
                if declaration.init or "extern" not in declaration.storage:
                    self.initial_values[name] = self._initial_value(ctype, declaration.init)
            self._state[name] = self.from_outside(Origin((name,), is_global=True), ctype, True)
        return self._state[name]

    def _initial_value(self, ctype: CType, values: Node | None) -> Any:
        whole: Any = [self._zeros(ctype)]
        for steps, own, node in self.initialisers(values, ctype) if values else ():
            with self.nested():
                value = self.converted(self.value(node), own)
            if isinstance(value.node, Zero):
                continue
            if not own.is_number:
                raise self.refuse(
                    "a global can only start with numbers and NULL", "Set it from Python instead"
                )
            owner, (*way, last) = whole, (0, *steps)
            for step in way:
                owner = owner[step]
            if isinstance(last, int) and last >= len(owner):
                raise self.refuse("this initialiser has a value too many", "Leave it out")
            owner[last] = np.array(self.fixed_number(value.node)).astype(own.dtype).item()
        return whole[0]

    def _zeros(self, ctype: CType) -> Any:
        if ctype.is_struct:
            return {name: self._zeros(own) for name, own in self.members_of(ctype).items() if own}
        if None in ctype.extents:
            return None
        zeros = np.zeros(self._shape(ctype), self.numpy_type(ctype))
        return zeros if ctype.extents else zeros.item()

    def _shape(self, ctype: CType) -> tuple[int, ...]:
        return tuple(map(self.fixed_length, ctype.extents))

    def numpy_type(self, ctype: CType) -> np.dtype[Any]:
        if not ctype.struct:
            return np.dtype(ctype.dtype)
        members = self.members_of(ctype).items()
        kept = ((name, own) for name, own in members if own and None not in own.extents)
        return np.dtype([(n, self.numpy_type(own), self._shape(own)) for n, own in kept], True)

    def connected(self, body: list[ast.stmt], names: list[str]) -> tuple[Parameter, ...]:
        """The parameters that the body needs. Adds the statements that read and update them."""
        drop_unread_copies(body, self.lasting)
        written = {target_of(n): n for n in nodes_in(body) if isinstance(n, ast.Assign)}
        changed = assigned(body) & self.lasting
        extents = [extent for p in self.inputs for extent in p.extents if extent]
        used = read_names([*body, *extents]) | changed

        def position(parameter: Parameter) -> tuple[int, Path]:
            path = parameter.origin.path
            return -1 if parameter.origin.is_global else names.index(path[0]), path

        parameters: list[Parameter] = []
        lasting: list[tuple[Variable, Element]] = []
        with self.nested() as first:
            for given in sorted(self.inputs, key=position):
                variable = given.variable
                if variable.name in self.outside and variable.name not in used:
                    continue
                if given.origin.is_global and given.origin.path[0] in names:
                    given = replace(given, name=f"global.{given.name}")
                if variable.name not in changed or variable.type.extents:
                    parameters += (
                        self._arrays_of_members(given) if variable.type.struct else [given]
                    )
                if variable.name in changed:
                    parameters.append(cell := self._cell(given))
                    place = Element(self.loaded(cell.variable), self.constant(0, INT.dtype).node)
                    lasting.append((variable, place))
                    if cell.role is Role.CELL:
                        self.write(variable, self.loaded(place))
        with self.nested() as last:
            for variable, place in lasting:
                origin = written.get(variable.name)
                with self.changed(site=self.sites[origin.lineno] if origin else self.site):
                    value = self.loaded(variable)
                    if variable.type.extents:
                        which = partial(pointers.argument_number, [p.name for p in parameters])
                        value = value._replace(node=self.apply(which, value.node))
                    self.write(place, value)
        body[:] = [*first, *_before_returns(body, last), *last]
        return tuple(parameters)

    def _cell(self, given: Parameter) -> Parameter:
        if given.extents:
            name, ctype, role = f"{given.name}.target", LONG, Role.TARGET
        else:
            name, ctype, role = given.name, given.variable.type, Role.CELL
        variable = Variable(self.unique("cell'"), ctype.pointer)
        return Parameter(name, variable, (None,), given.origin, role=role)

    def _arrays_of_members(self, given: Parameter) -> list[Parameter]:
        found: list[Parameter] = []

        def array(path: Path, ctype: CType) -> ast.expr:
            origin = replace(given.origin, path=given.origin.path + path, steps_in_array=len(path))
            own = ctype.with_extents(*given.variable.type.extents, *ctype.extents)
            variable = Variable(self.unique("_".join(origin.path)), own)
            extents = (*given.extents, *map(self.integer, ctype.extents))
            found.append(Parameter(".".join((given.name, *path)), variable, extents, origin))
            return self.loaded(variable).node

        struct = given.variable.type.with_extents()
        self.bind(given.variable.name, self.arrays_of(struct, array, only_used=True))
        if not found:  # no array would show that it is NULL
            self.never_null[given.origin] = None
        return found


def _before_returns(body: list[ast.stmt], added: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If | ast.For | ast.While):
            statement = copy.copy(statement)
            statement.body = list(_before_returns(statement.body, added))
            statement.orelse = list(_before_returns(statement.orelse, added))
        yield from added if isinstance(statement, ast.Return) else ()
        yield statement
