"""Emits the statements that declare, read, write and copy places, and binds references to them."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from autotune.frontends.c import arithmetic, pointers, tables
from autotune.frontends.c.nodes import Copy, Zero, read
from autotune.frontends.c.objects import (
    Element,
    Path,
    Place,
    PointerKinds,
    Record,
    Typed,
    Variable,
    WrongKindOfPointer,
)
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.scopes import Scopes
from autotune.frontends.c.types import INT, LONG, SIZE, CType, Struct
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import NONE, Scalar, Value
from autotune.ir.dtypes import FLOATS, INDEX, Number
from autotune.ir.expr import const


class Places(Scopes):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # The statements emitted so far, including those for the side effects of expressions.
        self.statements: list[ast.stmt] = []
        # A pointer variable is either a reference to one place for good, or is used for arrays.
        self.references: dict[Variable, Place] = {}
        self.array_pointers: set[Variable] = set()
        # Static variables that every call sets up anew, since they are taken to be constant.
        self.constants: set[Place] = set()
        self.kinds = PointerKinds()
        # The variables of globals, and of the members of the caller's structs.
        self.outside: set[str] = set()
        self.in_loop = False
        # A view would go out of date if these members changed, or had changed in an earlier iteration.
        self.viewed: set[Place] = set()
        self.written_in_loops: set[Place] = set()
        self._showing: tuple[Struct | None, ...] = ()
        # How many reads and writes of arrays have been translated.
        self.accesses = 0

    @abstractmethod
    def integer(self, node: Node) -> ast.expr: ...

    def emit(self, statement: ast.stmt) -> None:
        self.statements.append(self.located(statement))

    def bind(self, name: str, value: ast.expr, kind: type[ast.Assign] = ast.Assign) -> None:
        self.emit(kind([ast.Name(name, ast.Store())], value))

    def saved(self, value: ast.expr, kind: type[ast.Assign] = ast.Assign) -> ast.expr:
        """Assign the value to a temporary variable, and return a read of that."""
        name = self.unique("value'")
        self.bind(name, value, kind)
        return read(name)

    @contextmanager
    def nested(self) -> Iterator[list[ast.stmt]]:
        with self.changed(statements=[]):
            yield self.statements

    @contextmanager
    def counting(self, count: ast.expr) -> Iterator[ast.expr]:
        index = self.unique("element")
        with self.nested() as body:
            yield read(index)
        items = self.apply(FUNCTIONS[range], count)
        self.emit(ast.For(ast.Name(index, ast.Store()), items, body, []))

    def apply(self, function: Callable[..., Value], *operands: ast.expr) -> ast.expr:
        return self.located(Apply(function, *operands))

    def nothing(self) -> ast.expr:
        return self.apply(lambda _: NONE)

    def constant(self, value: Number, dtype: str) -> Typed:
        number = Scalar.typed(const(value, dtype)) if dtype in FLOATS else Scalar.of(value)
        kind = Zero if value == 0 and dtype not in FLOATS else Apply
        return Typed(self.located(kind(lambda _: number)), CType(dtype))

    def converted(self, value: Typed, ctype: CType) -> Typed:
        if value.type.is_number and ctype.is_number:
            conversion = partial(arithmetic.convert, value.type.dtype, ctype.dtype)
            return Typed(self.apply(conversion, value.node), ctype)
        if ctype.extents and isinstance(value.node, Zero):
            return Typed(self.located(Zero(lambda _: NONE)), ctype)
        if not value.type.points_like(ctype):
            what = "a pointer" if value.type.extents or ctype.extents else "a value"
            raise self.refuse(f"this converts {what} to another type", "Keep its declared type")
        if value.place:
            return value
        lengths = self.lengths(ctype.extents[1:])
        return Typed(self.apply(pointers.with_rows_of, value.node, *lengths), ctype)

    def lengths(self, extents: Sequence[Node]) -> list[ast.expr]:
        return [self.integer(extent) if extent else self.nothing() for extent in extents]

    def new_place(self, name: str, ctype: CType) -> Place:
        """Declare a variable. All the members of a struct get values, so that it can be copied."""
        if not ctype.is_struct:
            variable = Variable(self.unique(name), ctype)
            if ctype.extents and not ctype.is_pointer:
                self.allocate(variable, self.lengths(ctype.extents))
            return variable

        def refused(part: str, own: CType) -> Place:
            raise self.refuse(
                f"`{part}` is an array of pointers in a local struct",
                "Point at the caller's struct",
            )

        record = Record(ctype, refused)
        for part, own in self.members_of(ctype).items():
            if own and (own.is_pointer or None not in own.extents):
                place = record.members[part] = self.new_place(f"{name}_{part}", own)
                if isinstance(place, Variable) and own.is_number:
                    self.bind(place.name, self.constant(0, own.dtype).node)
                elif isinstance(place, Variable) and own.is_pointer:
                    self.bind(place.name, self.nothing())
        return record

    def allocate(self, variable: Variable, extents: list[ast.expr]) -> None:
        has_pointers = None in variable.type.extents[1:]
        if has_pointers and variable.type.struct:
            raise self.refuse(
                "an array of pointers to structs can only be a parameter",
                "Declare an array `A[n][m]`, or use one flat pointer",
            )
        declare = tables.declare if has_pointers else pointers.declare

        def array(path: Path, ctype: CType) -> ast.expr:
            new = partial(declare, "_".join((*path, variable.name)), ctype.dtype)
            return self.apply(new, *extents, *self.lengths(ctype.extents))

        self._note_change(variable)
        self.array_pointers.add(variable)
        self.bind(variable.name, self.arrays_of(variable.type.with_extents(), array))

    def arrays_of(
        self,
        ctype: CType,
        array: Callable[[Path, CType], ast.expr],
        path: Path = (),
        only_used: bool = False,
    ) -> ast.expr:
        """An array of a type, made from an `array` for each number or array of numbers in it."""
        if not ctype.struct:
            return array(path, ctype)
        parts = {
            name: self.arrays_of(
                own.with_extents(*ctype.extents, *own.extents), array, (*path, name), only_used
            )
            for name, own in self.members_of(ctype).items()
            if own and None not in own.extents and (name in ctype.struct.used or not only_used)
        }
        return self.apply(partial(pointers.gathered, list(parts)), *parts.values())

    def member(self, place: Place | None, name: str) -> Place:
        if place is None or not place.type.is_struct or not place.type.struct:
            raise self.refuse("this is no struct", "Check its declaration")
        ctype = self.member_type(place.type, name)
        if isinstance(place, Record):
            if name not in place.members:
                place.members[name] = place.make(name, ctype)
            return place.members[name]
        assert isinstance(place, Element)
        if None in ctype.extents:
            raise self.refuse(
                f"`{name}` is a pointer in an array of structs",
                "Keep an offset into one shared array instead",
            )
        place.type.struct.used.add(name)
        array = self.apply(partial(pointers.member, name), place.pointer.node)
        return Element(Typed(array, ctype.pointer), place.position, is_member=True)

    def fixed(self, place: Place) -> Place:
        """The same place, even after the variables in its subscripts have changed."""
        if not isinstance(place, Element):
            return place
        pointer = Typed(self.saved(place.pointer.node), place.pointer.type)
        return replace(place, pointer=pointer, position=self.saved(place.position))

    def reference(self, place: Place) -> Typed:
        return Typed(self.nothing(), place.type.pointer, place)

    def into_array(self, pointer: Typed) -> Typed:
        """Require that a pointer is no reference, since it is moved, compared or subscripted."""
        if pointer.place:
            raise self._misused(pointer.place)
        return pointer

    def _misused(self, *places: Place | None) -> Exception:
        for place in places:
            if isinstance(place, Record) and place.pointer:
                self.kinds.at_many.add(place.pointer)
                return WrongKindOfPointer()
        return self.refuse(
            "a pointer to a variable or a member can only ever point at that one",
            "Use an array and subscripts",
        )

    def loaded(self, place: Place) -> Typed:
        if place.type.is_struct or isinstance(place, Record):
            return Typed(self.nothing(), place.type, place)
        if isinstance(place, Element):
            self.accesses += 1
            fetch = tables.row if place.type.extents else pointers.load
            return Typed(self.apply(fetch, place.pointer.node, place.position), place.type)
        if place in self.references:
            return self.reference(self.references[place])
        self.array_pointers.add(place)
        value = self.located(read(place.name))
        if place.type == SIZE:
            value = self.apply(partial(arithmetic.recast, SIZE.dtype), value)
        return Typed(value, place.type)

    def _note_change(self, place: Place) -> None:
        if place in self.constants:
            raise self.refuse(
                "a pointer that outlives the call can only start as NULL",
                "Keep a subscript instead",
            )
        if place in self.viewed:
            raise self.stale_view()
        if self.in_loop:
            self.written_in_loops.add(place)

    def write(self, place: Place, value: Typed, kind: type[ast.Assign] = ast.Assign) -> None:
        """Store a value that has been converted to the type of the place."""
        self._note_change(place)
        if place.type.is_struct or isinstance(place, Record):
            assert value.place
            self.copy(self.fixed(place), self.fixed(value.place))
        elif isinstance(place, Element):
            self.accesses += 1
            store = tables.assign_row if place.type.extents else pointers.store
            operands = place.pointer.node, place.position, self.into_array(value).node
            self.emit(ast.Expr(self.apply(store, *operands)))
        elif value.place or place in self.references:
            self._refer(place, value.place)
        else:
            self.array_pointers.add(place)
            is_size = place.type == SIZE
            stored = self.apply(partial(arithmetic.recast, INDEX), value.node) if is_size else None
            self.bind(place.name, stored or value.node, kind)

    def _refer(self, pointer: Variable, target: Place | None) -> None:
        known = self.references.get(pointer)
        is_given = pointer.name in self.outside and not known
        if not target or is_given or pointer in self.array_pointers:
            raise self._misused(target, known)
        if isinstance(target, Record) and isinstance(known, Record | None):
            self._refer_to_struct(pointer, known, target)
        elif known in (None, target):
            self.references[pointer] = self.fixed(target)
        else:
            raise self._misused(target, known)

    def _refer_to_struct(self, pointer: Variable, known: Record | None, target: Record) -> None:
        key = pointer.name.partition("'")[0], pointer.type.struct
        is_changing = target.is_view or key in self.kinds.changing
        if known is target or not (known or is_changing):
            self.references[pointer] = target
        elif pointer.name in self.outside:
            raise self.refuse(
                "a member or a global cannot go on to point at another struct",
                "Work with a local copy of the pointer, or swap the members",
            )
        elif known and not known.is_view:
            self.kinds.changing.add(key)
            raise WrongKindOfPointer
        elif pointer.type.struct in self._showing:
            raise self.refuse("linked structs are not supported", "Use an array and subscripts")
        else:
            self.references[pointer] = view = known or self._view(key[0], target.type)
            self.tested_for_null(target)
            with self.changed(_showing=(*self._showing, pointer.type.struct)):
                self._show(view, target)

    def _view(self, name: str, ctype: CType) -> Record:
        def member(part: str, own: CType) -> Place:
            label = f"{name}_{part}"
            return self._view(label, own) if own.is_struct else Variable(self.unique(label), own)

        return Record(ctype, member, is_view=True)

    def _show(self, view: Record, target: Record) -> None:
        """Copy numbers and pointers. The arrays inside the struct stay shared."""
        for name in (name for name, own in self.members_of(view.type).items() if own):
            shown, source = self.member(view, name), self.member(target, name)
            if isinstance(shown, Record) and isinstance(source, Record):
                self._show(shown, source)
                continue
            if source in self.written_in_loops and not target.is_view:
                raise self.stale_view()
            self.viewed.discard(shown)
            self.write(shown, self.loaded(source), Copy)
            self.viewed |= {shown, source}

    def stale_view(self) -> Exception:
        return self.refuse(
            "a member changes in one of the structs that a pointer goes back and forth between",
            "Swap the structs' members instead of the pointers",
        )

    @abstractmethod
    def tested_for_null(self, place: Place) -> None:
        """Note that the function relies on a reference to this place not being NULL."""

    def copy(self, target: Place, source: Place | None) -> None:
        """Copy a whole struct or array. Without a source, fill it with zeros."""
        ctype = target.type
        if ctype.is_struct:
            # No one can see a member of a local struct that is refused wherever it is used.
            is_local = isinstance(target, Record) and not target.outlives_call
            for name, own in self.members_of(ctype).items():
                if own or not is_local:
                    self.copy(self.member(target, name), source and self.member(source, name))
        elif ctype.extents and not ctype.is_pointer:
            with self.counting(self.integer(ctype.extents[0])) as position:
                origin = source and Element(self.loaded(source), position)
                self.copy(Element(self.loaded(target), position), origin)
        elif source:
            self.write(target, self.loaded(source), Copy)
        else:
            self.write(target, self.converted(self.constant(0, INT.dtype), ctype))

    def inside(self, place: Place, path: tuple[int | str, ...]) -> Place:
        for step in path:
            if isinstance(step, str):
                place = self.member(place, step)
            else:
                place = Element(self.loaded(place), self.constant(step, LONG.dtype).node)
        return place
