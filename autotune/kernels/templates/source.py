"""A hand-written function as the source of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from autotune.frontends.core.signature import (
    ArgumentType,
    ArrayType,
    Fixed,
    Lifted,
    Returned,
    SameAs,
    ScalarType,
    extent_name,
)
from autotune.ir.dtypes import COMPLEX_PARTS
from autotune.ir.errors import UsageError
from autotune.ir.expr import Const, Expr, Sym
from autotune.ir.nodes import Container, Program, Storage
from autotune.ir.templates import Template
from autotune.kernels.arguments import Arguments
from autotune.kernels.source import Call, Expected, Outline, Source, signature_of
from autotune.kernels.templates.rules import UserRules

RETURNED = "the returned value"


class TemplateSource(Source):
    """`result` is the dtype that a C function returns, if any."""

    def __init__(
        self,
        file: str,
        template: Template,
        result: str,
        where: Callable[..., object] | None,
        launch: Callable[..., Any] | None,
        expected: Expected,
    ) -> None:
        names = dict.fromkeys([*dict(template.declarations), *dict(template.constants).values()])
        name = template.entry.partition("<")[0].rpartition(":")[2]
        super().__init__(name, file, signature_of(list(names)), strict_fp=False)
        self.template, self.result, self.where, self.launch = template, result, where, launch
        self.expected = expected

    def lift(self, types: Mapping[str, ArgumentType], outline: Outline) -> Lifted:
        containers, symbols, operands = [], list[str](), {}
        for name, kind in types.items():
            operands[name] = kind.parameter if isinstance(kind, SameAs) else name
            if isinstance(kind, ArrayType) and kind.rank:
                symbols += (extents := [extent_name(name, axis) for axis in range(kind.rank)])
                pair: list[Expr] = [Const(2)] * (kind.dtype in COMPLEX_PARTS)
                storage = Storage.DEVICE if kind.on_device else Storage.HOST
                dtype = COMPLEX_PARTS.get(kind.dtype, kind.dtype)
                containers.append(Container(name, dtype, (*map(Sym, extents), *pair), storage))
            elif isinstance(kind, ScalarType) and kind.symbolic:
                symbols.append(name)
            elif isinstance(kind, ScalarType) and kind.dtype not in COMPLEX_PARTS:
                containers.append(Container(name, kind.dtype))
            elif isinstance(kind, Fixed) and kind.value is None:
                operands[name] = ""
            elif not isinstance(kind, SameAs):
                raise UsageError(
                    f"argument `{name}` of `{self.name}` must be a real number, an array with "
                    "at least one axis, or None for a null pointer"
                )
        arrays = {container.name for container in containers if container.shape}
        for variable, name in self.template.constants:
            if operands[name] not in arrays:
                raise UsageError(f"argument `{name}` must be an array, to fill `{variable}`")
        template = replace(
            self.template,
            operands=tuple(operands[name] for name, _ in self.template.declarations),
            constants=tuple((v, operands[name]) for v, name in self.template.constants),
            rules=UserRules(self.where, self.launch, list(operands.values())),
        )
        results = (Container(RETURNED, self.result),) * bool(self.result)
        program = Program(self.name, tuple(containers), tuple(symbols), (), results)
        program = replace(program, results=(RETURNED,) * bool(results), template=template)
        returns = Returned(RETURNED, weak=True) if results else Fixed(None)
        return Lifted(program, returns, {}, (), ())

    def call(self, lifted: Lifted, arguments: Arguments) -> Call:
        return Call(lifted, arguments, self.expected)
