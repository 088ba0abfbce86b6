"""Translates C statements. A loop that only counts becomes a `for`, and any other a `while`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pycparser import c_ast

from autotune.frontends.c import pointers
from autotune.frontends.c.expressions import Expressions, read
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.scopes import Typed, Variable, enumerators
from autotune.frontends.c.types import INT, SIZE, VOID, CType, common_type
from autotune.frontends.core.builder import Builder
from autotune.frontends.core.conversions import index
from autotune.frontends.core.table import FUNCTIONS
from autotune.frontends.core.values import Scalar, SymbolicSequence, Value
from autotune.ir.dtypes import INDEX, INTEGERS, UNSIGNED, integer_range, itemsize
from autotune.ir.errors import UnsupportedError
from autotune.ir.expr import ONE, Const, op

_UPWARD = {"<": 0, "<=": 1}
_DOWNWARD = {">": 0, ">=": -1}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_STEPS = ("++", "--", "p++", "p--")


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for _, child in node.children():
        yield from _walk(child)


def _targets(node: Node) -> Iterator[Node]:
    for part in _walk(node):
        if isinstance(part, c_ast.Assignment):
            yield part.lvalue
        elif isinstance(part, c_ast.UnaryOp) and part.op in _STEPS:
            yield part.expr


def _identifiers(node: Node) -> set[str]:
    return {part.name for part in _walk(node) if isinstance(part, c_ast.ID)}


def _checked_range(symbol: str, dtypes: set[str], builder: Builder, *bounds: Value) -> Value:
    """Return a loop's `range`, and check that its counter reaches the end without wrapping.

    The `dtypes` are those in which the counter is stored and compared.
    """
    start, stop, step = (index(builder, bound) for bound in bounds)
    upward = symbol in _UPWARD
    # An inclusive bound at the end of the integers has wrapped around to the other end.
    if symbol in ("<=", ">=") and stop == Const(integer_range(INDEX)[not upward]):
        raise builder.refuse("the loop's condition always holds", "Leave the condition out")
    towards = op("lt", 0, step) if upward else op("lt", step, 0)
    if not builder.decide(towards):
        builder.require(towards, "the loop's step does not lead towards its end")
    items = FUNCTIONS[range](builder, *bounds)
    if dtypes & {*UNSIGNED}:
        last = _final_counter(builder, items).expr
        tests = [
            op("le", 0, start),
            op("le", int(symbol == "<="), stop) if upward else op("le", 0, last),
        ]
        if upward and "uint32" in dtypes:
            tests.append(op("le", stop if step == ONE else last, integer_range("uint32")[1]))
        for test in tests:
            if not builder.decide(test):
                builder.require(test, "the loop's unsigned counter wraps around")
    return items


def _final_counter(builder: Builder, items: Value) -> Scalar:
    """Return the counter's value after its loop has finished."""
    assert isinstance(items, SymbolicSequence)
    return Scalar.typed(
        index(builder, items.item(builder.simplify(op("max", items.start, items.stop))))
    )


class Statements(Expressions):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.result = CType(VOID)
        # The arrays that are known not to overlap one another.
        self.distinct_arrays: set[Variable] = set()
        # The pointers that are assigned from other pointers, together with those others.
        self.aliased: set[str] = set()
        # Emits what C runs between `continue` and the next iteration, such as a loop's `i++`.
        self._continuation: Callable[[], None] = lambda: None

    def block(self, node: Node | None) -> list[ast.stmt]:
        with self.scope(), self.nested() as statements:
            self.statement(node)
            self.emit(ast.Pass())
        return statements

    def statement(self, node: Node | None) -> None:
        if node is not None:
            with self.at(node):
                self._statement(node)

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.Compound():
                with self.scope():
                    for item in node.block_items or ():
                        self.statement(item)
            case c_ast.DeclList():
                for item in node.decls:
                    self.statement(item)
            case c_ast.Typedef():
                self.enter_enumerators(node)
                self.names[node.name] = self.with_fixed_extents(self.type_of(node))
            case c_ast.Decl():
                self.declaration(node)
            case c_ast.If():
                test = self.test(node.cond)
                self.emit(ast.If(test, self.block(node.iftrue), self.block(node.iffalse)))
            case c_ast.For():
                with self.scope():
                    self.statement(node.init)
                    if not self._counted_loop(node):
                        self._while_loop(node.cond, node.stmt, partial(self.statement, node.next))
            case c_ast.While():
                self._while_loop(node.cond, node.stmt, lambda: None)
            case c_ast.DoWhile():
                self._while_loop(None, node.stmt, partial(self._leave_unless, node.cond))
            case c_ast.Break():
                self.emit(ast.Break())
            case c_ast.Continue():
                self._continuation()
                self.emit(ast.Continue())
            case c_ast.Return(expr=None):
                self.emit(ast.Return(None))
            case c_ast.Return():
                self.emit(ast.Return(self.converted(self.value(node.expr), self.result).node))
            case c_ast.Goto() | c_ast.Label() | c_ast.Switch() | c_ast.Case() | c_ast.Default():
                raise self.refuse(
                    "`goto` and `switch` are not supported", "Use `if`, `break` and `continue`"
                )
            case c_ast.EmptyStatement() | c_ast.Pragma() | c_ast.StaticAssert():
                pass
            case _:
                self.effect(node)

    def enter_enumerators(self, node: Node) -> None:
        for name, syntax in enumerators(node):
            self.names[name] = self.enumerator(syntax)

    def declaration(self, node: Node) -> None:
        self.enter_enumerators(node)
        if node.name is None or isinstance(node.type, c_ast.FuncDecl):
            return
        if {"static", "extern"} & set(node.storage) and "const" not in node.quals:
            raise self.refuse(f"`{node.name}` outlives the call", "Make it const, or a parameter")
        ctype = self.type_of(node)
        if isinstance(node.init, c_ast.InitList) and ctype.extents[:1] == (None,):
            count = c_ast.Constant("int", str(len(node.init.exprs)))
            ctype = CType(ctype.dtype, (count, *ctype.extents[1:]))
        if ctype.dtype == VOID:
            raise self.refuse(
                "`void` variables are not supported", "Give it the type of its elements"
            )
        ctype = self.with_fixed_extents(ctype)
        variable = self.declare(node.name, ctype)
        if ctype.extents and ctype.extents[0] is not None:
            self._new_array(variable, [self.integer(extent) for extent in ctype.extents], node.init)
        elif node.init is not None:
            self.assignment(c_ast.ID(node.name), "", node.init, used=False)

    def with_fixed_extents(self, ctype: CType) -> CType:
        """Save a type's lengths in variables, since C evaluates them once at the declaration."""
        extents = []
        for extent in ctype.extents:
            if extent is not None and _identifiers(extent):
                length = Variable(self.unique("length'"), CType("int64"))
                self.names[length.name] = length
                self.bind(length.name, self.integer(extent))
                extent = c_ast.ID(length.name)
            extents.append(extent)
        return CType(ctype.dtype, tuple(extents))

    def _new_array(self, variable: Variable, extents: Sequence[ast.expr], values: Node) -> None:
        declare = partial(pointers.declare, variable.name, variable.type.dtype)
        self.bind(variable.name, self.apply(declare, *extents))
        self.distinct_arrays.add(variable)
        if values is not None:
            items = self._initialisers(values, variable.type, ())
            self.emit(ast.Expr(self.apply(pointers.initialise, read(variable.name), *items)))

    def _initialisers(self, node: Node, ctype: CType, place: tuple[int, ...]) -> Iterator[ast.expr]:
        if not ctype.extents:
            yield ast.Tuple([self.constant(n, INT.dtype).node for n in place], ast.Load())
            yield self.converted(self.number(node), ctype).node
        elif isinstance(node, c_ast.InitList):
            for position, item in enumerate(node.exprs):
                yield from self._initialisers(item, ctype.pointee, (*place, position))
        elif getattr(node, "value", None) != "0" or any(place):
            raise self.refuse("this initialiser is not supported", "Put braces around every row")

    def allocation(self, variable: Variable, node: Node) -> bool:
        node = node.expr if isinstance(node, c_ast.Cast) else node
        name = getattr(node.name, "name", "") if isinstance(node, c_ast.FuncCall) else ""
        args = node.args.exprs if name and node.args else []
        if (name, len(args)) not in (("malloc", 1), ("calloc", 2), ("aligned_alloc", 2)):
            return False
        if not variable.type.extents:
            raise self.refuse("memory must be assigned to a pointer", "Declare one")
        size = self.number(c_ast.BinaryOp("*", *args) if name == "calloc" else args[-1])
        count = Typed(
            self.apply(partial(pointers.elements_in, variable.type.dtype), size.node), SIZE
        )
        inner = [self.integer(extent) for extent in variable.type.extents[1:]]
        for extent in inner:
            count = self.binary("/", count, Typed(extent, SIZE))
        self._new_array(
            variable, [count.node, *inner], c_ast.InitList([]) if name == "calloc" else None
        )
        self.distinct_arrays.discard(variable)
        return True

    def _leave_unless(self, condition: Node) -> None:
        self.emit(
            ast.If(ast.UnaryOp(ast.Not(), self.test(condition)), [self.located(ast.Break())], [])
        )

    def _body(self, body: Node, continuation: Callable[[], None]) -> list[ast.stmt]:
        names = self.names

        def in_loop_scope() -> None:
            inner, self.names = self.names, names
            continuation()
            self.names = inner

        outer, self._continuation = self._continuation, in_loop_scope
        statements = self.block(body)
        self._continuation = outer
        with self.nested() as last:
            continuation()
        return statements + last

    def _while_loop(
        self, condition: Node | None, body: Node, continuation: Callable[[], None]
    ) -> None:
        always = self.constant(1, INT.dtype).node
        with self.nested() as first:
            test = always if condition is None else self.test(condition)
        if first:
            with self.nested() as first:
                self._leave_unless(condition)
        self.emit(ast.While(always if first else test, first + self._body(body, continuation), []))

    def _counted_loop(self, loop: Node) -> bool:
        counter, sign, step = self._step(loop.next)
        variable, condition = self.names.get(counter), loop.cond
        if not isinstance(variable, Variable) or getattr(condition, "op", "") not in _MIRRORED:
            return False
        symbol, left, end = condition.op, condition.left, condition.right
        if getattr(left, "name", None) != counter:
            symbol, left, end = _MIRRORED[symbol], end, left
        ctype = variable.type
        if (
            getattr(left, "name", None) != counter
            or not (ctype.is_number and ctype.dtype in INTEGERS and itemsize(ctype.dtype) >= 4)
            or (isinstance(step, c_ast.Constant) and (sign == "+") != (symbol in _UPWARD))
            or counter in _identifiers(end) | _identifiers(step)
            or not all(self._is_invariant(node, loop.stmt) for node in (left, end, step))
        ):
            return False
        limit, stride = self.number(end), self.number(step)
        common = common_type(ctype.dtype, limit.type.dtype)
        if common not in INTEGERS or stride.type.dtype not in INTEGERS:
            return False
        wide = CType("int64")
        past = self.constant((_UPWARD | _DOWNWARD)[symbol], wide.dtype)
        bounds = (
            self.converted(self.value(left), wide),
            self.binary("+", self.converted(self.converted(limit, CType(common)), wide), past),
            self.binary(sign, self.constant(0, wide.dtype), self.converted(stride, wide)),
        )
        counting = partial(_checked_range, symbol, {common, ctype.dtype})
        items = self.saved(self.apply(counting, *(bound.node for bound in bounds)))
        body = self._body(loop.stmt, lambda: None)
        with self.nested() as afterwards:
            self.bind(variable.name, self.apply(_final_counter, items))
        self.emit(ast.For(ast.Name(variable.name, ast.Store()), items, body, afterwards))
        return True

    def _step(self, node: Node) -> tuple[str, str, Node]:
        """Return the variable that a loop's last clause changes, the direction and the amount."""
        match node:
            case c_ast.UnaryOp(expr=c_ast.ID(name=name)) if node.op in _STEPS:
                return name, node.op[-1], c_ast.Constant("int", "1")
            case c_ast.Assignment(op="+=" | "-=", lvalue=c_ast.ID(name=name)):
                return name, node.op[0], node.rvalue
            case c_ast.Assignment(
                op="=", lvalue=c_ast.ID(name=name), rvalue=c_ast.BinaryOp(op="+" | "-") as total
            ):
                if getattr(total.left, "name", None) == name:
                    return name, total.op, total.right
        return "", "", None

    def aliased_in(self, function: Node) -> set[str]:
        parts = list(_walk(function))
        declared = [part for part in parts if isinstance(part, c_ast.Decl)]
        pointers = {part.name for part in declared if not self._is_number(part)}
        given = [(part.name, part.init) for part in declared if part.init]
        given += [
            (part.lvalue.name, part.rvalue)
            for part in parts
            if isinstance(part, c_ast.Assignment) and isinstance(part.lvalue, c_ast.ID)
        ]
        return {
            name
            for pointer, source in given
            if pointer in pointers and not isinstance(source, c_ast.InitList)
            for name in (pointer, *_identifiers(source))
        }

    def _is_number(self, declaration: Node) -> bool:
        try:
            return self.type_of(declaration).is_number
        except UnsupportedError:  # such as a type that a block has yet to define
            return False

    def _is_invariant(self, node: Node, body: Node) -> bool:
        """Whether nothing that the body does can change the value of an expression."""
        targets = list(_targets(body))
        if any(_targets(node)) or _identifiers(node) & {
            t.name for t in targets if isinstance(t, c_ast.ID)
        }:
            return False

        def arrays(nodes: Sequence[Node]) -> set[Variable]:
            found = (self.names.get(name) for part in nodes for name in _identifiers(part))
            return {v for v in found if isinstance(v, Variable) and v.type.extents}

        read_arrays = arrays([node])
        if not read_arrays:
            return True
        places = []
        for target in targets:
            while isinstance(target, c_ast.ArrayRef):
                target = target.name
            places.append(target)
        calls = [part for part in _walk(body) if isinstance(part, c_ast.FuncCall)]
        aliases = [
            part
            for part in _walk(body)
            if isinstance(part, c_ast.Decl) and part.init and not self._is_number(part)
        ]
        written = arrays([*places, *calls, *aliases])
        passed = arrays([part for part in _walk(node) if isinstance(part, c_ast.FuncCall)])
        stored_through = {name for part in (*places, *calls) for name in _identifiers(part)}
        read_through = {name for name in _identifiers(node) if self.names.get(name) in read_arrays}
        return (
            not passed
            and not (stored_through & self.aliased and read_through & self.aliased)
            and written.isdisjoint(read_arrays)
            and written | read_arrays <= self.distinct_arrays
        )
