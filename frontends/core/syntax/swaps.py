"""Arrays that swap names under conditions which only the data decide.

At each point, the variables hold the arrays in one of a few arrangements. A hidden integer says
which, and each run of statements that uses them is lifted once for every arrangement. Its loops
then see plain arrays, and nothing is copied.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from itertools import groupby

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.syntax.control_flow import assigned, in_scope, live_before, read_names
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.values import Scalar, Value

_MOST_ARRANGEMENTS = 6
_TAG = "arrangement'"


class NewArrangement(Exception):
    """The statements must be rewritten with the arrangement that has just been added."""


def swapped_names(statement: ast.stmt) -> set[str]:
    """The variables that are assigned to each other inside a loop or branch."""
    found: set[str] = set()
    for node in in_scope(
        [statement] if isinstance(statement, ast.If | ast.For | ast.While) else []
    ):
        if isinstance(node, ast.Assign):
            values = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
            if all(isinstance(value, ast.Name) for value in values):
                found |= assigned([node]) | read_names([node])
    return found


class Swaps:
    def __init__(self, arrays: dict[str, Value]) -> None:
        self.names = list(arrays)
        self.arrangements = [tuple(arrays.values())]

    def rewritten(self, body: Sequence[ast.stmt], live: set[str]) -> list[ast.stmt]:
        return [_assign([_TAG], ast.Tuple([ast.Constant(0)])), *self._block(body, live)]

    def _swaps(self, statement: ast.stmt) -> bool:
        return not swapped_names(statement).isdisjoint(self.names)

    def _block(self, body: Sequence[ast.stmt], live: set[str]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        taken = 0
        for swaps, group in groupby(body, self._swaps):
            run = list(group)
            taken += len(run)
            after = live_before(body[taken:], live)
            if swaps:
                done += [
                    self._inside(statement, live_before(run, after) | after) for statement in run
                ]
            elif (read_names(run) | assigned(run)).isdisjoint(self.names):
                done += run
            else:
                done += self._for_each(run, is_last=after.isdisjoint(self.names))
        return done

    def _inside(self, statement: ast.stmt, live: set[str]) -> ast.stmt:
        assert isinstance(statement, ast.If | ast.For | ast.While)
        new = copy.copy(statement)
        new.body, new.orelse = (self._block(part, live) for part in (new.body, new.orelse))
        if isinstance(new, ast.For):
            shapes = [
                n.value
                for n in ast.walk(new.iter)
                if isinstance(n, ast.Attribute) and n.attr == "shape"
            ]
            used = (n for n in ast.walk(new.iter) if isinstance(n, ast.Name) and n not in shapes)
            if any(name.id in self.names for name in used):
                raise Declined
        elif not read_names([new.test]).isdisjoint(self.names):
            tests = [self._renamed(new.test, arrays) for arrays in self.arrangements]
            new.test = tests.pop()
            for number, test in enumerate(tests):
                new.test = ast.IfExp(_is(number), test, new.test)
        return new

    def _renamed(self, test: ast.expr, arrays: Sequence[Value]) -> ast.expr:
        bound = dict(zip(self.names, arrays, strict=True))

        class Renamer(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                return Apply(lambda _: bound[node.id]) if node.id in bound else node

        renamed: ast.expr = Renamer().visit(copy.deepcopy(test))
        return renamed

    def _for_each(self, run: list[ast.stmt], is_last: bool) -> list[ast.stmt]:
        """Outside these branches, the variables always hold the first arrangement."""
        now = (ast.Name(name, ast.Load()) for name in self.names)
        leave = [_assign([_TAG], Apply(self._number, *now)), self._enter(0)] * (not is_last)
        *arms, chain = ([self._enter(n), *run, *leave] for n in range(len(self.arrangements)))
        for number, arm in enumerate(arms):
            chain = [ast.If(_is(number), arm, chain)]
        return chain

    def _enter(self, number: int) -> ast.stmt:
        return _assign(self.names, Apply(lambda _: self.arrangements[number]))

    def _number(self, _: Builder, *arrays: Value) -> Value:
        if arrays in self.arrangements:
            return (Scalar.of(self.arrangements.index(arrays)),)
        if len(self.arrangements) == _MOST_ARRANGEMENTS or set(arrays) - {*self.arrangements[0]}:
            raise Declined
        self.arrangements.append(arrays)
        raise NewArrangement


def _assign(names: Sequence[str], value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Tuple([ast.Name(name, ast.Store()) for name in names])], value)


def _is(number: int) -> ast.expr:
    return ast.Compare(ast.Name(_TAG, ast.Load()), [ast.Eq()], [ast.Constant(number)])
