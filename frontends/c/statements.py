"""Translates C statements, and finds all that is unsupported in them."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from pycparser import c_ast

from autotune.frontends.c.jumps import always_jumps, arriving_at
from autotune.frontends.c.loops import Loops
from autotune.frontends.c.nodes import Leave
from autotune.frontends.c.objects import Typed
from autotune.frontends.c.parsing import Node, Unit
from autotune.frontends.c.types import INT, CType, promoted
from autotune.ir.dtypes import INTEGERS

# The parts of a refused construct that would only repeat its refusal, or make no sense alone.
_NO_VALUES = ("type", "to_type", "field", "name")
_NOT_EVALUATED = c_ast.Constant, c_ast.Typename, c_ast.NamedInitializer


def _allocates(node: Node) -> bool:
    node = node.expr if isinstance(node, c_ast.Cast) else node
    return isinstance(node, c_ast.FuncCall) and str(getattr(node.name, "name", "")).endswith(
        "alloc"
    )


def _without_labels(items: Sequence[Node]) -> Iterator[Node]:
    """The items of a block, with each label as an item of its own before its statement."""
    for item in items:
        yield item
        if isinstance(item, c_ast.Label):
            yield from _without_labels([item.stmt])


class Statements(Loops):
    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        # The labels further down in the enclosing blocks, each with the name of its flag.
        self.labels: dict[str, str] = {}

    @abstractmethod
    def return_value(self, node: Node | None) -> None: ...

    def block(self, node: Node | None) -> list[ast.stmt]:
        with self.scope(), self.nested() as statements:
            self.statement(node)
            self.emit(ast.Pass())
        return statements

    def statement(self, node: Node | None) -> None:
        if node is None:
            return
        with self.at(node), self.noting_refusals() as refused:
            self._statement(node)
        if refused:
            self._look_into(node)

    def _look_into(self, node: Node) -> None:
        """Translate the parts of what was refused, for the sake of their own refusals."""
        with self.at(node), self.scope():
            for role, part in node.children():
                if isinstance(node, c_ast.Switch) and role == "stmt":
                    with self.noting_refusals():
                        self._sections(part)
                elif isinstance(part, c_ast.InitList) or role == "args" or _allocates(part):
                    self._look_into(part)
                elif role not in _NO_VALUES and not isinstance(part, _NOT_EVALUATED):
                    self.statement(part)

    def _statement(self, node: Node) -> None:
        match node:
            case c_ast.Compound():
                with self.scope():
                    self._sequence(node.block_items or ())
            case c_ast.DeclList():
                self._sequence(node.decls)
            case c_ast.Decl() | c_ast.Typedef():
                self.declaration(node)
            case c_ast.If():
                test = self.test(node.cond)
                self.emit(ast.If(test, self.block(node.iftrue), self.block(node.iffalse)))
            case c_ast.For():
                with self.scope():
                    self.statement(node.init)
                    with self.changed(in_loop=True):
                        self.for_loop(node)
            case c_ast.While():
                with self.changed(in_loop=True):
                    self.while_loop(node.cond, node.stmt, lambda: None)
            case c_ast.DoWhile():
                with self.changed(in_loop=True):
                    self.do_loop(node.cond, node.stmt)
            case c_ast.Switch():
                self._switch(node)
            case c_ast.Break():
                self.emit(Leave(self.switch_end) if self.switch_end else ast.Break())
            case c_ast.Continue():
                self.next_iteration()
            case c_ast.Return():
                self.return_value(node.expr)
            case c_ast.Goto() if node.name in self.labels:
                self.emit(Leave(self.labels[node.name]))
            case c_ast.Goto():
                raise self.refuse(
                    "`goto` can only jump forward, and not into a block", "Use a loop or an `if`"
                )
            case c_ast.Label():
                self.statement(node.stmt)
            case c_ast.Case() | c_ast.Default():
                raise self.refuse(
                    "a `case` inside another statement is not supported",
                    "Put it directly in its `switch`",
                )
            case c_ast.EmptyStatement() | c_ast.Pragma() | c_ast.StaticAssert():
                pass
            case _:
                self.effect(node)

    def _sequence(self, items: Sequence[Node]) -> None:
        items, first = list(_without_labels(items)), len(self.statements)
        own = {i.name: self.unique(f"at_{i.name}'") for i in items if isinstance(i, c_ast.Label)}
        with self.changed(labels=self.labels | own):
            for item in items:
                if not isinstance(item, c_ast.Label):
                    self.statement(item)
                elif label := self.labels.pop(item.name, None):
                    self.statements[first:] = arriving_at(label, self.statements[first:])

    def _sections(self, body: Node) -> list[tuple[Node, list[ast.stmt]]]:
        """Each `case` or `default` of a switch, with its statements."""
        sections = []
        for item in (body.block_items or ()) if isinstance(body, c_ast.Compound) else [body]:
            if isinstance(item, c_ast.Case | c_ast.Default):
                with self.nested() as statements:
                    self._sequence(item.stmts or ())
                sections.append((item, statements))
            elif isinstance(item, c_ast.Decl | c_ast.Typedef) and not getattr(item, "init", None):
                self.statement(item)
            else:
                with self.at(item):
                    raise self.refuse("this comes before the first `case`", "Move it up")
        return sections

    def _switch(self, node: Node) -> None:
        """A section runs if the value selects it or an earlier one, and no `break` came between."""
        value = self.number(node.cond)
        if (ctype := CType(promoted(value.type.dtype))).dtype not in INTEGERS:
            raise self.refuse("an integer is needed here", "Cast it to int")
        value = Typed(self.saved(self.converted(value, ctype).node), ctype)
        end = self.unique("switched'")
        with self.scope(), self.changed(switch_end=end):
            sections = self._sections(node.stmt)

        def compared(symbol: str, cases: Sequence[tuple[Node, object]]) -> list[ast.expr]:
            labels = (self.converted(self.number(case.expr), ctype) for case, _ in cases)
            return [self.binary(symbol, value, label).node for label in labels]

        first, is_past_default = 0, False
        with self.nested() as chain:
            for position, (case, statements) in enumerate(sections):
                is_past_default |= isinstance(case, c_ast.Default)
                if is_past_default:
                    tests = compared("!=", sections[position + 1 :])
                    test = ast.BoolOp(ast.And(), tests or [self.constant(1, INT.dtype).node])
                else:
                    test = ast.BoolOp(ast.Or(), compared("==", sections[first : position + 1]))
                if statements:
                    self.emit(ast.If(test, statements, []))
                first = position + 1 if always_jumps(statements) else first
        self.statements += arriving_at(end, chain)
