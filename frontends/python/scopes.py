"""Python's nested scopes (lambdas, functions and comprehensions), and its rarer syntax."""

from __future__ import annotations

import ast
import inspect
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np

from autotune.frontends.core import lists
from autotune.frontends.core.arrays.memory import list_length
from autotune.frontends.core.arrays.shapes import larger
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.sequences import as_sequence, consume, items_of
from autotune.frontends.core.syntax.control_flow import assigned
from autotune.frontends.core.syntax.expressions import Apply
from autotune.frontends.core.values import (
    NONE,
    Closure,
    Deferred,
    ListValue,
    Scalar,
    Static,
    SymbolicSequence,
    Value,
    containers_in,
)
from autotune.frontends.python.containers import LONGEST_LIST, Collections
from autotune.ir.expr import ZERO, Const, loads, op

Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp
_CONVERSIONS = {ord("r"): "repr", ord("s"): "str", ord("a"): "ascii"}
_GATHERED = "gathered'"


class Scopes(Collections):
    # The frame whose variables a nested function or a comprehension can read.
    parent: Scopes | None = None

    @abstractmethod
    def inner_frame(self, parent: Self, tag: object) -> Self:
        """A frame for code within the parent's function, which is called from this frame."""

    def run_frame(
        self, frame: Scopes, body: Sequence[ast.stmt], parameters: dict[str, Value]
    ) -> Value:
        """Lift a call in another frame, which sees and may change the members of objects."""
        name_hint, before = self.builder.name_hint, self.stored_members()
        result = frame.run(body, before | parameters)
        self.take_members(frame, before)
        self.builder.name_hint = name_hint
        return result

    def take_members(self, frame: Scopes, before: dict[str, Value]) -> None:
        changed = {n: v for n, v in frame.stored_members().items() if v != before.get(n)}
        for name, value in [
            (name, self.snapshot("member", frame.variable(name))) for name in changed
        ]:
            self.bind_name(name, value)

    def outside_references(self) -> set[str]:
        if not self.parent:
            return set()
        return self.parent.external_refs | containers_in((*self.parent.variables.values(),))

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Lambda():
                return self._closure(node)
            case ast.ListComp():
                return self.listed(node)
            case ast.DictComp(key, item, generators):
                pairs = self._unrolled(generators, ast.Tuple([key, item]), is_needed=True)
                return self.call(Static(dict), [tuple(pairs)], {})
            case ast.GeneratorExp():
                raise self.builder.refuse(
                    "a generator expression can only be unpacked, or passed to `sum` or its like",
                    "Put it in square brackets",
                )
            case ast.Dict(keys, items):
                members: dict[Any, Value] = {}
                for key_node, value in zip(keys, self.values(items), strict=True):
                    members.update(
                        [(self.key(self.value(key_node)), value)] if key_node else self.pairs(value)
                    )
                return self.new_record(dict, members)
            case ast.Compare(left, [ast.In() | ast.NotIn()] as operators, [ast.Set(items)]):
                return super()._value(ast.Compare(left, operators, [ast.Tuple(items)]))
            case ast.NamedExpr(ast.Name(name), source) if not self.parent:
                self.bind_name(name, self.value(source))
                return self.variable(name)
            case ast.JoinedStr(parts):
                texts = self.values(parts)
                if all(isinstance(text, Static) for text in texts):
                    return Static("".join(text.value for text in texts))  # type: ignore[union-attr]
                return Deferred("builtins", "str.join", (Static(""), tuple(texts)))
            case ast.FormattedValue(source, conversion, form):
                value, text = self.values([source, form or ast.Constant("")])
                if conversion in _CONVERSIONS:
                    value = Deferred("builtins", _CONVERSIONS[conversion], (value,))
                return self.formatted(value, text)
        return super()._value(node)

    def formatted(self, value: Value, form: Value) -> Value:
        """A string that names a member, such as f"W{layer}", must be known while lifting."""
        known = getattr(getattr(value, "expr", value), "value", None)
        if isinstance(form, Static) and type(known) in (int, str):
            return Static(format(known, form.value))
        return Deferred("builtins", "format", (value, form))

    def key(self, value: Value) -> Any:
        if isinstance(value, Deferred):
            raise self.builder.refuse_varying("the key of a dict must be a constant", "Use a list")
        return super().key(value)

    def statement(self, node: ast.stmt, live: set[str]) -> None:
        match node:
            case ast.FunctionDef(name, decorator_list=decorators):
                value: Value = self._closure(node)
                for decorator in reversed(decorators):
                    value = self.call(self.value(decorator), [value], {})
                self.bind_name(name, value)
            case ast.Import(names) | ast.ImportFrom(_, names):
                for alias in names:
                    self.bind_name(assigned([alias]).pop(), self._imported(node, alias))
            case ast.With(items):
                for item in items:
                    self._enter(item)
            case ast.Delete(targets) if not any(isinstance(t, ast.Attribute) for t in targets):
                for target in (t for t in targets if isinstance(t, ast.Subscript)):
                    owner, key = self.values([target.value, target.slice])
                    self.call(self.attribute(owner, "pop"), [key], {})
            case ast.Global(names) | ast.Nonlocal(names):
                if rebound := sorted(self.own_names & set(names)):
                    raise self.builder.refuse(
                        f"`{rebound[0]}` is assigned, but belongs to another scope", "Return it"
                    )
            case ast.Assign([ast.Tuple() | ast.List()] as targets, ast.GeneratorExp() as source):
                self.assign(targets, as_list(source))
            case _:
                super().statement(node, live)

    # The names that the function assigns.
    own_names: frozenset[str] = frozenset()
    package: str | None = None

    def _imported(self, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
        name = (
            alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        )
        try:
            module = import_module(name, self.package)
            if isinstance(node, ast.Import):
                return Static(module if alias.asname else import_module(name.partition(".")[0]))
            if not hasattr(module, alias.name):
                import_module(f"{module.__name__}.{alias.name}")
        except ImportError as error:
            raise self.builder.refuse(
                f"the import fails ({error})", "Install the package"
            ) from None
        return self.attribute(Static(module), alias.name)

    def _enter(self, item: ast.withitem) -> None:
        """Compiled code gives no warnings, so there are none to silence."""
        call = item.context_expr
        if isinstance(call, ast.Call) and not item.optional_vars:
            function, *settings = self.values([call.func, *(k.value for k in call.keywords)])
            is_quiet = all(setting in (Static("ignore"), Static("warn")) for setting in settings)
            if is_quiet and function in (Static(np.errstate), Static(warnings.catch_warnings)):
                return
        raise self.builder.refuse(
            "`with` can only silence warnings here", "Move it out of the kernel"
        )

    def _closure(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        given = node.args
        positional = [*given.posonlyargs, *given.args]
        pairs = [
            *zip(positional[::-1], given.defaults[::-1], strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        defaults = {p.arg: self.snapshot(p.arg, self.value(value)) for p, value in pairs if value}
        return Closure(node, self, defaults)

    def listed(self, node: Comprehension) -> Value:
        """A comprehension's list: item by item if it is short, and else in memory."""
        identity = self.new_identity()

        def appended() -> Value:
            start = ast.copy_location(ast.List([]), node)
            append = ast.Call(ast.Attribute(_load(_GATHERED), "append"), [node.elt], [])
            return self.gathered(node, start, ast.Expr(append))

        is_needed = lists.is_hopeless(self.builder, identity)
        return self.attempt(  # type: ignore[no-any-return]
            lambda: ListValue(self._unrolled(node.generators, node.elt, is_needed)),
            partial(self._mapped, node),
            appended,
            catching=Declined,
        )

    def gathered(self, node: Comprehension, start: ast.expr, *each: ast.stmt) -> Value:
        """Run statements for each item of a comprehension. They update a variable, which is returned."""
        body = list(each)
        for generator in reversed(node.generators):
            for test in reversed(generator.ifs):
                body = [ast.If(test, body, [])]
            body = [ast.For(generator.target, generator.iter, body, [])]
        body = [
            ast.Assign([ast.Name(_GATHERED, ast.Store())], start),
            *body,
            ast.Return(_load(_GATHERED)),
        ]
        placed = [ast.fix_missing_locations(ast.copy_location(s, node)) for s in body]
        return self.run_frame(self.inner_frame(self, node.lineno), placed, {})

    def folded(self, function: Any, node: Comprehension, start: Value | None) -> Value:
        """`sum`, `any` or `all` of a generator, which needs no list."""

        def in_a_loop() -> Value:
            if function is sum:
                total = ast.BinOp(_load(_GATHERED), ast.Add(), node.elt)
                first = self.snapshot("total", start or self.inputs.constant("start", 0))
                return self.gathered(
                    node,
                    Apply(lambda _: first),
                    ast.Assign([ast.Name(_GATHERED, ast.Store())], total),
                )
            test = node.elt if function is any else ast.UnaryOp(ast.Not(), node.elt)
            settled = ast.If(test, [ast.Return(ast.Constant(function is any))], [])
            return self.gathered(node, ast.Constant(function is all), settled)

        def as_one_formula() -> Value:
            if function is not sum:
                raise Declined
            terms = tuple(self._unrolled(node.generators, node.elt, is_needed=False))
            return self.call(Static(sum), [terms, *[start] * bool(start)], {})  # type: ignore[list-item]

        return self.attempt(as_one_formula, in_a_loop, catching=Declined)  # type: ignore[no-any-return]

    def _in_inner_frame(self, node: ast.expr, work: Callable[[Self], Any]) -> Any:
        frame, before = self.inner_frame(self, getattr(node, "lineno", 0)), self.stored_members()
        frame.enter([], before)
        result = work(frame)
        self.take_members(frame, before)
        return result

    def _unrolled(
        self, generators: list[ast.comprehension], element: ast.expr, is_needed: bool
    ) -> list[Value]:
        builder = self.builder

        def items(frame: Scopes, depth: int) -> Value:
            if depth == len(generators):
                return (frame.value(element),)
            source = consume(builder, frame.iterable(frame.value(generators[depth].iter)))
            if not isinstance(source, tuple) and not is_needed:
                source = as_sequence(builder, source)
                count = builder.simplify(op("sub", source.stop, source.start))
                if not isinstance(count, Const) or count.value > LONGEST_LIST:
                    raise Declined
            taken = [
                frame.snapshot("item", item) if isinstance(source, tuple) else item
                for item in items_of(builder, source)
            ]
            groups = frame.in_order([partial(step, frame, depth, item) for item in taken])
            return tuple(item for group in groups for item in group)  # type: ignore[union-attr]

        def step(frame: Scopes, depth: int, item: Value) -> Value:
            frame.bind(generators[depth].target, item)
            for test in map(frame.test, generators[depth].ifs):
                holds = test.value if isinstance(test, Const) else builder.decide(test)
                if holds is None:
                    raise (
                        builder.refuse_varying(
                            "these items must not depend on the data", "Use an array"
                        )
                        if is_needed
                        else Declined
                    )
                if not holds:
                    return ()
            return items(frame, depth + 1)

        return list(self._in_inner_frame(element, lambda frame: items(frame, 0)))

    def _mapped(self, node: Comprehension) -> Value:
        """With one loop and no filter, each item has its place, so the iterations stay independent."""
        builder, identity, (generator, *more) = self.builder, self.new_identity(), node.generators
        if more or generator.ifs:
            raise Declined

        def fill(frame: Scopes) -> Value:
            items = as_sequence(builder, frame.value(generator.iter))
            count = larger(builder, builder.simplify(op("sub", items.stop, items.start)), ZERO)
            made = lists.new_list(builder, identity, count, None)
            length = op("min", list_length(builder, made), count) if loads(count) else count

            def numbered(n: Any) -> Value:
                return Scalar.typed(n, weak=True), items.item(
                    builder.simplify(op("add", items.start, n))
                )

            def put(_: object, position: Any, value: Value) -> Value:
                frame.put(made, position.expr, value)
                return NONE

            target = ast.Tuple([ast.Name(_GATHERED, ast.Store()), generator.target], ast.Store())
            source = Apply(lambda _: SymbolicSequence(ZERO, length, numbered, items.arrays))
            frame.for_loop(
                ast.For(target, source, [ast.Expr(Apply(put, _load(_GATHERED), node.elt))], []),
                set(),
            )
            return made

        return self._in_inner_frame(node, fill)  # type: ignore[no-any-return]


def as_list(node: ast.GeneratorExp) -> ast.expr:
    return ast.copy_location(ast.ListComp(node.elt, node.generators), node)


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def signature_of(closure: Closure) -> inspect.Signature:
    given, parameter = closure.definition.args, inspect.Parameter
    groups = (
        (given.posonlyargs, parameter.POSITIONAL_ONLY),
        (given.args, parameter.POSITIONAL_OR_KEYWORD),
        ([given.vararg], parameter.VAR_POSITIONAL),
        (given.kwonlyargs, parameter.KEYWORD_ONLY),
        ([given.kwarg], parameter.VAR_KEYWORD),
    )
    return inspect.Signature(
        [
            parameter(name.arg, kind, default=closure.defaults.get(name.arg, parameter.empty))
            for names, kind in groups
            for name in filter(None, names)
        ]
    )
