"""Translates C's loops. One that only counts becomes a `for`, and any other a `while`."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from pycparser import c_ast

from autotune.frontends.c.counting import (
    DOWNWARD,
    UPWARD,
    checked_range,
    final_counter,
    step_of,
    storage_names,
    targets_in,
)
from autotune.frontends.c.declarations import Declarations
from autotune.frontends.c.jumps import arriving_at, jumps_in_loop
from autotune.frontends.c.nodes import (
    Advance,
    Bounds,
    CallWithArrays,
    Leave,
    advanced_pointers,
    nodes_in,
)
from autotune.frontends.c.objects import Variable
from autotune.frontends.c.parsing import STEPS, Node, Unit, identifiers, walk
from autotune.frontends.c.scopes import AlreadyRefused, integer_syntax
from autotune.frontends.c.types import INT, LONG, CType, common_type
from autotune.frontends.core.syntax.control_flow import assigned, read_names
from autotune.ir.dtypes import INTEGERS, itemsize
from autotune.ir.errors import UnsupportedError

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Loops(Declarations):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # The pointers that are assigned from other pointers, together with those others.
        self.aliased: set[str] = set()
        # Emits a `continue`, with what C runs before the next iteration, such as a loop's `i++`.
        self.next_iteration: Callable[[], None] = lambda: None
        # Where `break` leads inside a `switch`.
        self.switch_end = ""

    @abstractmethod
    def block(self, node: Node | None) -> list[ast.stmt]: ...

    @abstractmethod
    def statement(self, node: Node | None) -> None: ...

    def _leave_unless(self, condition: Node) -> None:
        self.emit(
            ast.If(ast.UnaryOp(ast.Not(), self.test(condition)), [self.located(ast.Break())], [])
        )

    def _body(
        self, body: Node, continuation: Callable[[], None], shares_steps: bool = False
    ) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """The statements of the body, and those of the continuation.

        `continue` repeats the continuation, unless it `shares_steps` and jumps to the end instead.
        """
        names, end = self.names, self.unique("continued'")

        def next_iteration() -> None:
            if not shares_steps:
                with self.changed(names=names):
                    continuation()
            self.emit(Leave(end) if shares_steps else ast.Continue())

        with self.changed(next_iteration=next_iteration, switch_end=""):
            statements = arriving_at(end, self.block(body))
        with self.nested() as last:
            continuation()
        return statements, last

    def for_loop(self, loop: Node) -> None:
        steps = loop.next.exprs if isinstance(loop.next, c_ast.ExprList) else [loop.next]
        stepped = [step_of(step)[0] for step in steps]
        moves_pointer = any(
            isinstance(v := self.names.get(name), Variable) and v.type.extents for name in stepped
        )
        if len(steps) > 1 and (moves_pointer or self._has_objects):
            for step, name in zip(steps, stepped, strict=True):
                others = c_ast.ExprList([other for other in steps if other is not step])
                if name not in identifiers(others) and self._counted_loop(loop, step, others):
                    return
        if not self._counted_loop(loop, loop.next):
            self.while_loop(loop.cond, loop.stmt, partial(self.statement, loop.next), moves_pointer)

    def while_loop(
        self,
        condition: Node | None,
        body: Node,
        continuation: Callable[[], None],
        shares_steps: bool = False,
    ) -> None:
        always = self.constant(1, INT.dtype).node
        with self.nested() as first:
            test = always if condition is None else self.test(condition)
        if first:
            with self.nested() as first:
                self._leave_unless(condition)
        statements, last = self._body(body, continuation, shares_steps)
        whole = first + statements + last
        if not (first and advanced_pointers(whole) and self._walk(condition, statements + last)):
            self.emit(ast.While(always if first else test, whole, []))

    def do_loop(self, condition: Node, body: Node) -> None:
        statements, last = self._body(body, partial(self._leave_unless, condition))
        is_once = getattr(condition, "value", None) == "0"
        if not jumps_in_loop(statements) and (
            advanced_pointers(statements + last) or (is_once and self._has_objects)
        ):
            with self.nested() as later:
                is_plain = is_once or self._walk(condition, statements)
            if is_plain:
                self.statements += statements + later
                return
        self.emit(ast.While(self.constant(1, INT.dtype).node, statements + last, []))

    def _walk(self, condition: Node, body: list[ast.stmt]) -> bool:
        """Emit a loop that advances pointers, with the `n--` of its condition set apart.

        Its iterations can only be counted in advance if the condition changes nothing.
        """
        if isinstance(condition, c_ast.UnaryOp) and condition.op == "--":
            condition = c_ast.BinaryOp("!=", condition, integer_syntax(0))
        is_comparison = isinstance(condition, c_ast.BinaryOp) and condition.op in (*_MIRRORED, "!=")
        sides = [condition.left, condition.right] if is_comparison else [condition]
        steps = [s for s in sides if isinstance(s, c_ast.UnaryOp) and s.op in STEPS]
        with self.nested() as others:
            for position, side in enumerate(sides):
                if side in steps and side.op.startswith("p"):
                    sides[position] = side.expr
                elif side in steps and (condition.op, side.op, getattr(sides[-1], "value", "")) == (
                    "!=",
                    "--",
                    "0",
                ):
                    # `n - 1` could wrap around, which would hide that it moves evenly.
                    sides[:] = side.expr, integer_syntax(1)
                elif side in steps:
                    ctype = self.value(side.expr).type
                    if not ctype.extents and itemsize(ctype.dtype) < 4:
                        return False
                    sides[position] = c_ast.BinaryOp(side.op[0], side.expr, integer_syntax(1))
            test = self.test(c_ast.BinaryOp(condition.op, *sides) if is_comparison else sides[0])
        if others or not all(isinstance(step.expr, c_ast.ID) for step in steps):
            return False
        with self.nested() as effects:
            for step in steps:
                self.effect(step)
        self.emit(ast.While(test, effects + body, effects))
        return True

    def _counted_loop(self, loop: Node, counter_step: Node, other_steps: Node = None) -> bool:
        counter, sign, step = step_of(counter_step)
        whole = c_ast.Compound([loop.stmt, other_steps]) if other_steps else loop.stmt
        variable, condition = self.names.get(counter), loop.cond
        variable = self.variable(counter) if isinstance(variable, c_ast.Decl) else variable
        if not isinstance(variable, Variable) or getattr(condition, "op", "") not in _MIRRORED:
            return False
        symbol, left, end = condition.op, condition.left, condition.right
        if getattr(left, "name", None) != counter:
            symbol, left, end = _MIRRORED[symbol], end, left
        ctype = variable.type
        if (
            getattr(left, "name", None) != counter
            or not (ctype.is_number and ctype.dtype in INTEGERS and itemsize(ctype.dtype) >= 4)
            or (isinstance(step, c_ast.Constant) and (sign == "+") != (symbol in UPWARD))
            or counter in identifiers(end) | identifiers(step)
            or not all(self._is_invariant(node, whole) for node in (left, end, step))
        ):
            return False
        known, accesses = len(self.made), self.accesses
        with self.nested() as before:
            limit, stride = self.number(end), self.number(step)
        # A helper in a bound may run just once if it only computes a value from variables.
        own = set(self.made[known:]) - self.outside
        if before and (self.accesses > accesses or assigned(before) - own):
            return False
        parts = nodes_in([limit.node, stride.node])
        if self._has_objects and any(isinstance(part, CallWithArrays) for part in parts):
            return False
        common = common_type(ctype.dtype, limit.type.dtype)
        if common not in INTEGERS or stride.type.dtype not in INTEGERS:
            return False
        past = self.constant((UPWARD | DOWNWARD)[symbol], LONG.dtype)
        bounds = (
            self.converted(self.value(left), LONG),
            self.binary("+", self.converted(self.converted(limit, CType(common)), LONG), past),
            self.binary(sign, self.constant(0, LONG.dtype), self.converted(stride, LONG)),
        )
        counting = partial(checked_range, symbol, {common, ctype.dtype})
        used = read_names([*before, limit.node, stride.node])
        with self.changed(statements=before):
            items = self.saved(self.apply(counting, *(bound.node for bound in bounds)), Bounds)
        body, last = self._body(loop.stmt, partial(self.statement, other_steps), bool(other_steps))
        # Integers that step along with the counter become formulas of it, as pointers do.
        body += [
            ast.copy_location(Advance(s.targets, s.value), s) if isinstance(s, ast.Assign) else s
            for s in last
        ]
        # Members, globals and references can change where the C does not name them.
        if variable.name in used or assigned(body) & {variable.name, *used}:
            return False
        with self.nested() as afterwards:
            self.bind(variable.name, self.apply(final_counter, items))
        self.statements += before
        self.emit(ast.For(ast.Name(variable.name, ast.Store()), items, body, afterwards))
        return True

    @property
    def _has_objects(self) -> bool:
        return self.has_structs or bool(self.outside)

    def aliased_in(self, function: Node) -> set[str]:
        parts = list(walk(function))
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
            for name in (pointer, *identifiers(source))
        }

    def _is_number(self, declaration: Node) -> bool:
        try:
            return self.type_of(declaration).is_number
        except (UnsupportedError, AlreadyRefused):  # such as a type that a block has yet to define
            return False

    def _is_invariant(self, node: Node, body: Node) -> bool:
        """Whether nothing that the body does can change the value of an expression."""
        targets = list(targets_in(body))
        if any(targets_in(node)) or identifiers(node) & {
            t.name for t in targets if isinstance(t, c_ast.ID)
        }:
            return False
        if self._has_objects:
            # Names say little of which pointers share an array, so lifting checks this again.
            return storage_names(targets).isdisjoint(storage_names(walk(node)))

        def arrays(nodes: Sequence[Node]) -> set[Variable]:
            found = (self.names.get(name) for part in nodes for name in identifiers(part))
            return {v for v in found if isinstance(v, Variable) and v.type.extents}

        read_arrays = arrays([node])
        if not read_arrays:
            return True
        places = []
        for target in targets:
            while isinstance(target, c_ast.ArrayRef):
                target = target.name
            places.append(target)
        calls = [part for part in walk(body) if isinstance(part, c_ast.FuncCall)]
        aliases = [
            part
            for part in walk(body)
            if isinstance(part, c_ast.Decl) and part.init and not self._is_number(part)
        ]
        written = arrays([*places, *calls, *aliases])
        passed = arrays([part for part in walk(node) if isinstance(part, c_ast.FuncCall)])
        stored_through = {name for part in (*places, *calls) for name in identifiers(part)}
        read_through = {name for name in identifiers(node) if self.names.get(name) in read_arrays}
        return (
            not passed
            and not (stored_through & self.aliased and read_through & self.aliased)
            and written.isdisjoint(read_arrays)
            and written | read_arrays <= self.distinct_arrays
        )
