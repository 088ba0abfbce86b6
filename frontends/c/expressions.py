"""Translates C expressions into Python's syntax, and makes every conversion explicit."""

from __future__ import annotations

import ast
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pycparser import c_ast

from autotune.frontends.c import arithmetic, pointers
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.scopes import AtFileScope, Scopes, Typed, Variable
from autotune.frontends.c.types import INT, SIZE, VOID, CType, common_type, literal, promoted
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.values import Scalar, Value
from autotune.ir.dtypes import BOOL, FLOATS, INDEX, Number, integer_range, itemsize
from autotune.ir.expr import const

_MIRRORED = {">": "<", ">=": "<="}
_CONSTANTS = {"inf": math.inf, "huge_val": math.inf, "nan": math.nan}
_ONE = c_ast.Constant("int", "1")


def read(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


class Expressions(Scopes, ABC):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # The statements emitted so far, including those for the side effects of expressions.
        self.statements: list[ast.stmt] = []

    @abstractmethod
    def call(self, name: str, args: Sequence[Node]) -> Typed:
        """Translate a call of any function other than the mathematical ones."""

    @abstractmethod
    def fixed_integer(self, node: ast.expr) -> int:
        """Evaluate a constant expression."""

    @abstractmethod
    def global_variable(self, declaration: Node) -> Typed: ...

    @abstractmethod
    def allocation(self, variable: Variable, node: Node) -> bool:
        """Give the variable new memory, if that is what the expression asks for."""

    def emit(self, statement: ast.stmt) -> None:
        self.statements.append(self.located(statement))

    def bind(self, name: str, value: ast.expr) -> None:
        self.emit(ast.Assign([ast.Name(name, ast.Store())], value))

    def saved(self, value: ast.expr) -> ast.expr:
        """Assign the value to a temporary variable, and return a read of that."""
        name = self.unique("value'")
        self.bind(name, value)
        return read(name)

    @contextmanager
    def nested(self) -> Iterator[list[ast.stmt]]:
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    def apply(self, function: Callable[..., Value], *operands: ast.expr) -> ast.expr:
        return self.located(Apply(function, *operands))

    def constant(self, value: Number, dtype: str) -> Typed:
        number = Scalar.typed(const(value, dtype)) if dtype in FLOATS else Scalar.of(value)
        return Typed(self.apply(lambda _: number), CType(dtype))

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
        return self.converted(value, CType("int64")).node

    def test(self, node: Node) -> ast.expr:
        value = self.value(node)
        if value.type.extents:  # a pointer always has its array: without memory, the call raises
            return self.constant(True, BOOL).node
        return self.converted(value, CType(BOOL)).node

    def converted(self, value: Typed, ctype: CType) -> Typed:
        if value.type.is_number and ctype.is_number:
            conversion = partial(arithmetic.convert, value.type.dtype, ctype.dtype)
            return Typed(self.apply(conversion, value.node), ctype)
        if (value.type.dtype, len(value.type.extents)) != (ctype.dtype, len(ctype.extents)):
            raise self.refuse("this converts a pointer to another type", "Keep its declared type")
        lengths = [self.integer(extent) for extent in ctype.extents[1:]]
        return Typed(self.apply(pointers.with_rows_of, value.node, *lengths), ctype)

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
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                pointer, position = self._place(node)
                fetch = pointers.row if pointer.type.pointee.extents else pointers.load
                return Typed(self.apply(fetch, pointer.node, position), pointer.type.pointee)
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.BinaryOp(op="&&" | "||"):
                return self._logical(node)
            case c_ast.BinaryOp(
                op="==" | "!=", right=c_ast.Cast(expr=c_ast.Constant(value="0"))
            ) if self.type_of(node.right.to_type).extents:
                test = self.test(node.left)
                return Typed(test if node.op == "!=" else ast.UnaryOp(ast.Not(), test), INT)
            case c_ast.BinaryOp():
                return self.binary(node.op, self.value(node.left), self.value(node.right))
            case c_ast.TernaryOp():
                return self._choice(
                    node.cond, partial(self.number, node.iftrue), partial(self.number, node.iffalse)
                )
            case c_ast.Cast():
                ctype, value = self.type_of(node.to_type), self.value(node.expr)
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
                case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--"):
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
        if isinstance(meaning, Variable):
            value = self.located(read(meaning.name))
            return Typed(
                self.apply(partial(arithmetic.recast, SIZE.dtype), value)
                if meaning.type == SIZE
                else value,
                meaning.type,
            )
        if meaning is None or isinstance(meaning, c_ast.FuncDef | c_ast.Typedef | CType):
            raise self.refuse(
                f"`{name}` is no variable of this file", "Declare it, or define it with -D"
            )
        return (
            self.global_variable(meaning)
            if isinstance(meaning, c_ast.Decl)
            else self.enumerator(AtFileScope(meaning))
        )

    def enumerator(self, node: Node) -> Typed:
        """Evaluate an enum constant. Its type is int, unless it is too large for one."""
        value = self.number(node)
        number, (low, high) = self.fixed_integer(value.node), integer_range(INT.dtype)
        return self.constant(number, INT.dtype if low <= number <= high else value.type.dtype)

    def _place(self, node: Node) -> tuple[Typed, ast.expr]:
        is_subscript = isinstance(node, c_ast.ArrayRef)
        pointer = self.value(node.name if is_subscript else node.expr)
        if not pointer.type.extents or pointer.type.dtype == VOID:
            raise self.refuse("this is no array of numbers", "Check its declaration")
        return pointer, self.integer(node.subscript) if is_subscript else self.constant(
            0, INT.dtype
        ).node

    def _unary(self, node: Node) -> Typed:
        match node.op:
            case "sizeof":
                with self.nested():
                    is_type = isinstance(node.expr, c_ast.Typename)
                    ctype = self.type_of(node.expr) if is_type else self.value(node.expr).type
                if ctype.dtype == VOID or None in ctype.extents:
                    return self.constant(1 if not ctype.extents else 8, SIZE.dtype)
                size = self.constant(itemsize(ctype.dtype), SIZE.dtype)
                for extent in ctype.extents:
                    size = self.binary("*", size, Typed(self.integer(extent), SIZE))
                return size
            case "&" if isinstance(node.expr, c_ast.ArrayRef):
                pointer, position = self._place(node.expr)
                return self.binary("+", pointer, Typed(position, CType("int64")))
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
        raise self.refuse(f"`{node.op}` of this is not supported", "Use an array of one element")

    def binary(self, symbol: str, left: Typed, right: Typed) -> Typed:
        if symbol in _MIRRORED or (symbol == "+" and right.type.extents):
            symbol, left, right = _MIRRORED.get(symbol, symbol), right, left
        integers = left.type.dtype not in FLOATS and right.type.dtype not in FLOATS
        if left.type.extents and symbol in ("+", "-") and right.type.is_number:
            distance = self.binary(
                symbol, self.constant(0, "int64"), self.converted(right, CType("int64"))
            )
            ctype = CType(left.type.dtype, (None, *left.type.extents[1:]))
            return Typed(self.apply(pointers.moved, left.node, distance.node), ctype)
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

    def _choice(self, condition: Node, *arms: Callable[[], Typed]) -> Typed:
        test, values, effects = self.test(condition), [], []
        for arm in arms:
            with self.nested() as statements:
                values.append(arm())
            effects.append(statements)
        ctype = CType(common_type(*(value.type.dtype for value in values)))
        yes, no = (self.converted(value, ctype).node for value in values)
        if not any(effects):
            return Typed(ast.IfExp(test, yes, no), ctype)
        name = self.unique("value'")
        for statements, value in zip(effects, (yes, no), strict=True):
            statements.append(self.located(ast.Assign([ast.Name(name, ast.Store())], value)))
        self.emit(ast.If(test, effects[0], effects[1]))
        return Typed(read(name), ctype)

    def assignment(
        self, target: Node, symbol: str, source: Node, used: bool = True, gives_old: bool = False
    ) -> Typed:
        variable = self.names.get(target.name) if isinstance(target, c_ast.ID) else None
        write: Callable[[ast.expr], None]
        if isinstance(variable, Variable):
            if not symbol and self.allocation(variable, source):
                return self.value(target)
            old, write = self.value(target), partial(self.bind, variable.name)
        elif isinstance(target, c_ast.ArrayRef) or (
            isinstance(target, c_ast.UnaryOp) and target.op == "*"
        ):
            pointer, position = self._place(target)
            place = [
                self.saved(part) if symbol or used else part for part in (pointer.node, position)
            ]
            old = Typed(self.apply(pointers.load, *place), pointer.type.pointee)

            def write(value: ast.expr) -> None:
                self.emit(ast.Expr(self.apply(pointers.store, *place, value)))

        else:
            self.value(target)
            raise self.refuse("cannot assign to this", "Use a local variable or an element")
        if not isinstance(variable, Variable) and not old.type.is_number:
            raise self.refuse("cannot assign to a whole row", "Assign its elements")
        old = Typed(self.saved(old.node), old.type) if gives_old else old
        new = self.binary(symbol, old, self.value(source)) if symbol else self.value(source)
        stored = self.converted(new, old.type).node
        stored = self.saved(stored) if used else stored
        write(
            self.apply(partial(arithmetic.recast, INDEX), stored)
            if variable and old.type == SIZE
            else stored
        )
        return old if gives_old else Typed(stored, old.type)

    def _call(self, name: str, args: Sequence[Node]) -> Typed:
        if name in self.names:
            return self.call(name, args)
        name = name.removeprefix("__builtin_")
        known = arithmetic.MATH.keys() | _CONSTANTS.keys()
        stem, dtype = (name, "float64") if name in known else (name.removesuffix("f"), "float32")
        if stem in _CONSTANTS:
            return self.constant(_CONSTANTS[stem], dtype)
        if name in ("abs", "labs", "llabs") and len(args) == 1:
            value = self.converted(self.number(args[0]), INT if name == "abs" else CType("int64"))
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
