"""Translates C expressions into Python's syntax, and makes every conversion explicit."""

from __future__ import annotations

import ast
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from pycparser import c_ast

from autotune.frontends.c import arithmetic, pointers
from autotune.frontends.c.nodes import Advance, Zero, read
from autotune.frontends.c.objects import Element, Place, Record, Typed, Variable
from autotune.frontends.c.parsing import STEPS, Node
from autotune.frontends.c.places import Places
from autotune.frontends.c.scopes import AlreadyRefused, AtFileScope, integer_syntax
from autotune.frontends.c.types import INT, LONG, SIZE, VOID, CType, common_type, literal, promoted
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.values import Value
from autotune.ir.dtypes import BOOL, FLOATS, Number, integer_range

_MIRRORED = {">": "<", ">=": "<="}
_CONSTANTS = {"inf": math.inf, "huge_val": math.inf, "nan": math.nan}
_ONE = integer_syntax(1)
_VARIABLES = c_ast.ID, c_ast.StructRef
_DECLARATIONS = c_ast.Decl, c_ast.FuncDef, c_ast.Typedef


def _between_pointers(symbol: str, builder: Builder, *values: Value) -> Value:
    return arithmetic.binary(symbol, LONG.dtype, builder, *pointers.positions(builder, *values))


class Expressions(Places):
    @abstractmethod
    def call(self, name: str, args: Sequence[Node]) -> Typed:
        """Translate a call of any function other than the mathematical ones."""

    @abstractmethod
    def fixed_number(self, node: ast.expr) -> Number:
        """Evaluate a constant expression."""

    @abstractmethod
    def global_variable(self, declaration: Node) -> Place: ...

    @abstractmethod
    def allocation(self, place: Place, node: Node) -> bool:
        """Give a pointer new memory, if that is what the expression asks for."""

    @abstractmethod
    def initialised(self, name: str, ctype: CType, values: Node) -> Place:
        """Make the object of a compound literal."""

    def fixed_length(self, node: Node) -> int:
        with self.nested():
            return int(self.fixed_number(self.integer(node)))

    def number(self, node: Node) -> Typed:
        value = self.value(node)
        if not value.type.is_number:
            raise self.refuse(
                "a number is needed here", "Compare or compute with subscripts instead"
            )
        return value

    def integer(self, node: Node) -> ast.expr:
        value = self.number(node)
        if value.type.dtype in FLOATS:
            raise self.refuse("an integer is needed here", "Cast it to int")
        return self.converted(value, LONG).node

    def test(self, node: Node) -> ast.expr:
        return self.truth(self.value(node))

    def truth(self, value: Typed) -> ast.expr:
        if not value.type.extents:
            return self.converted(value, CType(BOOL)).node
        if value.place:
            self.tested_for_null(value.place)
            return self.constant(True, BOOL).node
        return self.apply(pointers.is_set, value.node)

    def value(self, node: Node) -> Typed:
        with self.at(node):
            return self._value(node)

    def _value(self, node: Node) -> Typed:
        match node:
            case c_ast.Constant():
                try:
                    return self.constant(*literal(node.type, node.value))
                except (ValueError, OverflowError):
                    raise self.refuse("this constant is not supported", "Use a number") from None
            case AtFileScope():
                with self.file_scope():
                    return self.value(node.node)
            case c_ast.ID():
                return self._named(node.name)
            case (
                c_ast.ArrayRef()
                | c_ast.UnaryOp(op="*")
                | c_ast.StructRef()
                | c_ast.CompoundLiteral()
            ):
                return self.loaded(self.place(node))
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.BinaryOp(op="&&" | "||"):
                return self._logical(node)
            case c_ast.BinaryOp():
                return self.binary(node.op, self.value(node.left), self.value(node.right))
            case c_ast.TernaryOp():
                return self._choice(node.cond, node.iftrue, node.iffalse)
            case c_ast.Cast():
                ctype, value = self.type_of(node.to_type), self.value(node.expr)
                rows = value.type.extents[1:]
                if (
                    rows
                    and all(rows)
                    and not ctype.struct
                    and ctype == CType(value.type.dtype, (None,))
                ):
                    flat = partial(pointers.flattened, len(rows))
                    return Typed(self.apply(flat, self.into_array(value).node), ctype)
                return (
                    Typed(value.node, ctype)
                    if ctype == CType(VOID)
                    else self.converted(value, ctype)
                )
            case c_ast.Assignment():
                return self.assignment(node.lvalue, node.op[:-1], node.rvalue)
            case c_ast.ExprList():
                for item in node.exprs[:-1]:
                    self.effect(item)
                return self.value(node.exprs[-1])
            case c_ast.FuncCall() if isinstance(node.name, c_ast.ID):
                return self._call(node.name.name, node.args.exprs if node.args else [])
            case c_ast.FuncCall():
                raise self.refuse("function pointers are not supported", "Call a function by name")
        raise self.refuse(
            f"this kind of expression ({type(node).__name__}) is not supported",
            "Use numbers, arrays and arithmetic",
        )

    def effect(self, node: Node) -> None:
        """Translate an expression whose value is not used."""
        with self.at(node):
            match node:
                case c_ast.Assignment():
                    self.assignment(node.lvalue, node.op[:-1], node.rvalue, used=False)
                case c_ast.UnaryOp() if node.op in STEPS:
                    self.assignment(node.expr, node.op[-1], _ONE, used=False)
                case c_ast.ExprList():
                    for item in node.exprs:
                        self.effect(item)
                case _:
                    self.emit(ast.Expr(self.value(node).node))

    def _named(self, name: str) -> Typed:
        meaning = self.names.get(name)
        if isinstance(meaning, Typed):
            return meaning
        if isinstance(meaning, c_ast.Node) and not isinstance(meaning, _DECLARATIONS):
            return self.enumerator(AtFileScope(meaning))
        return self.loaded(self.variable(name))

    def variable(self, name: str) -> Place:
        meaning = self.names.get(name)
        if meaning is AlreadyRefused:
            raise AlreadyRefused
        if isinstance(meaning, Variable | Record):
            return meaning
        if isinstance(meaning, c_ast.FuncDef):
            raise self.refuse("function pointers are not supported", "Call a function by name")
        if isinstance(meaning, c_ast.Decl):
            return self.global_variable(meaning)
        raise self.refuse(
            f"`{name}` is no variable of this file", "Declare it, or define it with -D"
        )

    def enumerator(self, node: Node) -> Typed:
        """Evaluate an enum constant. Its type is int, unless it is too large for one."""
        value = self.number(node)
        number, (low, high) = int(self.fixed_number(value.node)), integer_range(INT.dtype)
        return self.constant(number, INT.dtype if low <= number <= high else value.type.dtype)

    def place(self, node: Node) -> Place:
        with self.at(node):
            match node:
                case c_ast.ID():
                    return self.variable(node.name)
                case c_ast.ArrayRef():
                    return self.pointed_at(self.value(node.name), node.subscript)
                case c_ast.UnaryOp(op="*"):
                    return self.pointed_at(self.value(node.expr))
                case c_ast.StructRef(type="->"):
                    return self.member(self.pointed_at(self.value(node.name)), node.field.name)
                case c_ast.StructRef():
                    return self.member(self.value(node.name).place, node.field.name)
                case c_ast.CompoundLiteral():
                    return self.initialised("literal", self.type_of(node.type), node.init)
            self.value(node)
            raise self.refuse("this has no address", "Use a variable or an element")

    def pointed_at(self, pointer: Typed, subscript: Node = None) -> Place:
        if not pointer.type.extents or pointer.type.dtype == VOID:
            raise self.refuse("this is no array of numbers", "Check its declaration")
        if pointer.place and (subscript is None or getattr(subscript, "value", "") == "0"):
            return pointer.place
        position = self.integer(subscript) if subscript else self.constant(0, INT.dtype).node
        return Element(self.into_array(pointer), position)

    def size_of(self, ctype: CType) -> Typed:
        fixed = ctype.extents[: (*ctype.extents, None).index(None)]
        item = ctype.with_extents(*ctype.extents[len(fixed) :])
        size = self.constant(1 if item == CType(VOID) else self.layout_of(item)[0], SIZE.dtype)
        for extent in fixed:
            size = self.binary("*", size, Typed(self.integer(extent), SIZE))
        return size

    def _unary(self, node: Node) -> Typed:
        match node.op:
            case "sizeof":
                # Its operand is not evaluated, so it does not show how a pointer is used.
                with self.nested(), self.changed(array_pointers=set(self.array_pointers)):
                    is_type = isinstance(node.expr, c_ast.Typename)
                    ctype = self.type_of(node.expr) if is_type else self.value(node.expr).type
                return self.size_of(ctype)
            case "&":
                place = self.place(node.expr)
                if isinstance(place, Element) and not place.is_member:
                    return self.binary("+", place.pointer, Typed(place.position, LONG))
                if place in self.viewed:
                    raise self.stale_view()
                return self.reference(place)
            case "++" | "--":
                return self.assignment(node.expr, node.op[0], _ONE)
            case "p++" | "p--":
                return self.assignment(node.expr, node.op[-1], _ONE, gives_old=True)
            case "!":
                return Typed(ast.UnaryOp(ast.Not(), self.test(node.expr)), INT)
            case "+" | "-" | "~":
                value = self.number(node.expr)
                value = self.converted(value, CType(promoted(value.type.dtype)))
                if node.op != "~" or value.type.dtype not in FLOATS:
                    operation = partial(arithmetic.unary, node.op, value.type.dtype)
                    return (
                        value
                        if node.op == "+"
                        else Typed(self.apply(operation, value.node), value.type)
                    )
        raise self.refuse(f"`{node.op}` of this is not supported", "Use an integer")

    def binary(self, symbol: str, left: Typed, right: Typed) -> Typed:
        if symbol in _MIRRORED or (symbol == "+" and right.type.extents):
            symbol, left, right = _MIRRORED.get(symbol, symbol), right, left
        integers = left.type.dtype not in FLOATS and right.type.dtype not in FLOATS
        if left.type.extents and symbol in ("+", "-") and right.type.is_number:
            distance = self.binary(
                symbol, self.constant(0, LONG.dtype), self.converted(right, LONG)
            )
            moved = self.apply(pointers.moved, self.into_array(left).node, distance.node)
            return Typed(moved, left.type.decayed)
        for pointer, null in ((left, right), (right, left)):
            if symbol in ("==", "!=") and pointer.type.extents and isinstance(null.node, Zero):
                test = self.truth(pointer)
                return Typed(test if symbol == "!=" else ast.UnaryOp(ast.Not(), test), INT)
        if left.type.extents and right.type.extents and symbol in (*arithmetic.COMPARISONS, "-"):
            both = self.into_array(left).node, self.into_array(right).node
            outcome = self.apply(partial(_between_pointers, symbol), *both)
            return Typed(outcome, LONG if symbol == "-" else INT)
        if not (left.type.is_number and right.type.is_number) or (
            symbol in arithmetic.ON_INTEGERS and not integers
        ):
            raise self.refuse(
                f"`{symbol}` is not supported for these operands",
                "Work with subscripts and numbers",
            )
        is_shift = symbol in ("<<", ">>")
        ctype = CType(
            promoted(left.type.dtype)
            if is_shift
            else common_type(left.type.dtype, right.type.dtype)
        )
        operands = (self.converted(operand, ctype).node for operand in (left, right))
        result = self.apply(partial(arithmetic.binary, symbol, ctype.dtype), *operands)
        return Typed(result, INT if symbol in arithmetic.COMPARISONS else ctype)

    def _logical(self, node: Node) -> Typed:
        first = self.test(node.left)
        with self.nested() as effects:
            second = self.test(node.right)
        if not effects:
            return Typed(
                ast.BoolOp(ast.And() if node.op == "&&" else ast.Or(), [first, second]), INT
            )
        name = self.unique("value'")
        self.bind(name, first)
        with self.nested() as rest:
            self.bind(name, second)
        test = read(name) if node.op == "&&" else ast.UnaryOp(ast.Not(), read(name))
        self.emit(ast.If(test, effects + rest, []))
        return Typed(read(name), INT)

    def _choice(self, condition: Node, *arms: Node) -> Typed:
        test, values, effects = self.test(condition), [], []
        for arm in arms:
            with self.nested() as statements:
                values.append(self.value(arm))
            effects.append(statements)
        if all(value.type.is_number for value in values):
            ctype = CType(common_type(*(value.type.dtype for value in values)))
        else:
            ctype = values[isinstance(values[0].node, Zero)].type.decayed
        if ctype.is_number and not any(effects):
            yes, no = (self.converted(value, ctype).node for value in values)
            return Typed(ast.IfExp(test, yes, no), ctype)
        # A number is kept as it is, where a `size_t` variable would be converted.
        chosen = self.new_place("value'", LONG if ctype.is_number else ctype)
        for statements, value in zip(effects, values, strict=True):
            with self.changed(statements=statements):
                self.write(chosen, self.converted(value, ctype))
        self.emit(ast.If(test, effects[0], effects[1]))
        return self.loaded(chosen)._replace(type=ctype)

    def assignment(
        self, target: Node, symbol: str, source: Node, used: bool = True, gives_old: bool = False
    ) -> Typed:
        place = self.place(target)
        place = self.fixed(place) if symbol or used else place
        if not symbol and self.allocation(place, source):
            return self.loaded(place)
        if isinstance(place, Element) and place.type.extents and not place.type.is_pointer:
            raise self.refuse("cannot assign to a whole row", "Assign its elements")
        if symbol:
            old = self.loaded(place)
            old = old._replace(node=self.saved(old.node)) if gives_old else old
        new = self.binary(symbol, old, self.value(source)) if symbol else self.value(source)
        stored = self.converted(new, place.type)
        stored = stored._replace(node=self.saved(stored.node)) if used else stored
        while isinstance(source, c_ast.Cast):
            source = source.expr
        is_advance = place.type.extents and (symbol or not isinstance(source, _VARIABLES))
        self.write(place, stored, Advance if is_advance else ast.Assign)
        return old if gives_old else stored

    def _call(self, name: str, args: Sequence[Node]) -> Typed:
        if name in self.names:
            return self.call(name, args)
        name = name.removeprefix("__builtin_")
        known = arithmetic.MATH.keys() | _CONSTANTS.keys()
        stem, dtype = (name, "float64") if name in known else (name.removesuffix("f"), "float32")
        if stem in _CONSTANTS:
            return self.constant(_CONSTANTS[stem], dtype)
        if name in ("abs", "labs", "llabs") and len(args) == 1:
            value = self.converted(self.number(args[0]), INT if name == "abs" else LONG)
            return Typed(
                self.apply(partial(arithmetic.unary, "abs", value.type.dtype), value.node),
                value.type,
            )
        if name in arithmetic.PREDICATES and len(args) == 1:
            stem, dtype, result = name, "float64", INT
        elif arithmetic.MATH.get(stem) == len(args):
            result = CType(dtype)
        else:
            return self.call(name, args)
        operands = [self.converted(self.number(arg), CType(dtype)).node for arg in args]
        return Typed(self.apply(partial(arithmetic.mathematical, stem), *operands), result)
