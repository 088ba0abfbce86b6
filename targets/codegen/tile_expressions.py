"""IR expressions as lines in Triton's language, in which an index may stand for a whole tile of values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from autotune.ir.alignment import flat_offset
from autotune.ir.dtypes import BOOL, HALVES, INDEX
from autotune.ir.expr import Const, Expr, Load, Op, Sym, cast, loads, symbols
from autotune.ir.half_precision import in_float32
from autotune.ir.linear import Interval, interval, is_affine
from autotune.ir.nodes import If, Program
from autotune.ir.tile_operators import TILE_OPERATORS
from autotune.ir.tree import operand_guard


class TileExpressionWriter:
    """Every value gets a numbered variable, so no name of the user's reaches the text."""

    def __init__(self, program: Program, ranges: Mapping[str, Interval]) -> None:
        self.containers, self.ranges = program.containers, dict(ranges)
        self.index_type = "tl.int64"
        self.lines: list[str] = []
        # The variable of each buffer, and of each index and other expression that has one.
        self.pointers: dict[str, str] = {}
        self.known: dict[Expr, str] = {}
        # For each index that is a tile: which of its values are in range, or "" if all are.
        self.masks: dict[str, str] = {}
        self._depth = self._count = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * (self._depth + 1) + text)

    def define(self, text: str) -> str:
        self._count += 1
        self.line(f"v{self._count} = {text}")
        return f"v{self._count}"

    @contextmanager
    def scope(self, header: str = "") -> Iterator[None]:
        """Indices that are bound inside, and what is computed from them, are forgotten at its end."""
        saved = dict(self.known), dict(self.masks), self._depth
        if header:
            self.line(header)
            self._depth += 1
        yield
        self.known, self.masks, self._depth = saved

    def type_of(self, dtype: str) -> str:
        return "tl.int1" if dtype == BOOL else f"tl.{dtype}"

    def value(self, expr: Expr, guards: tuple[Expr, ...] = ()) -> str:
        """`guards` are the conditions under which Python would evaluate it."""
        if is_affine(expr) and expr.dtype == INDEX:
            return self.define(f"tl.cast({self.index(expr)}, tl.int64)")
        if expr in self.known:
            return self.known[expr]
        variable = self.define(self._text(expr, guards))
        if not guards:
            self.known[expr] = variable
        return variable

    def index(self, expr: Expr) -> str:
        """An integer of `index_type`. It stays in one piece, so that Triton sees what is contiguous."""
        match expr:
            case Const(value):
                return f"({value})" if value < 0 else str(value)
            case Sym():
                return self.known[expr]
            case Op("add" | "sub" | "mul" | "floordiv" | "mod" | "min" | "max" as name, args):
                template = TILE_OPERATORS[name]
                if name in ("floordiv", "mod") and interval(args[0], self.ranges)[0] >= 0:
                    template = "{0} // {1}" if name == "floordiv" else "{0} % {1}"
                return f"({template.format(*map(self.index, args))})"
        return self.define(self._text(expr, ()))

    def _text(self, expr: Expr, guards: tuple[Expr, ...]) -> str:
        match expr:
            case Const(value, dtype):
                if dtype in HALVES:
                    return f"{self.value(Const(value, 'float32'))}.to(tl.{dtype})"
                literal = repr(value) if math.isfinite(value) else f'float("{value}")'
                return f"tl.full([], {literal}, {self.type_of(dtype)})"
            case Load():
                address, mask = self.address(expr, guards)
                loaded = f"tl.load({address}{f', mask={mask}, other=0' * bool(mask)})"
                return loaded + " != 0" * (expr.dtype == BOOL)
            case Op("cast", (value,), dtype):
                if dtype == BOOL:
                    return f"{self.value(cast(value, 'float32') if value.dtype in HALVES else value, guards)} != 0"
                if "float32" not in (dtype, value.dtype) and {dtype, value.dtype} & set(HALVES):
                    value = cast(value, "float32")
                return f"{self.value(value, guards)}.to(tl.{dtype})"
        assert isinstance(expr, Op), "a product holds no check, and every index is bound"
        if (wide := in_float32(expr)) is not expr:
            return self.value(wide, guards)
        if expr.dtype == BOOL and expr.args[0].dtype == INDEX and is_affine(expr) and symbols(expr):
            return TILE_OPERATORS[expr.op].format(*map(self.index, expr.args))
        operands = []
        for position, arg in enumerate(expr.args):
            own = tuple(
                step.condition
                for step in operand_guard(expr, expr.args[:position])
                if isinstance(step, If)
            )
            operands.append(self.value(arg, guards + own if loads(arg) else ()))
        return TILE_OPERATORS[expr.op].format(*operands)

    def address(self, load: Load, guards: tuple[Expr, ...] = ()) -> tuple[str, str]:
        """The pointers to an element, and the mask of those that may be used."""
        offset = flat_offset(load, self.containers[load.array], {}).expr()
        tests = [self.value(guard, guards[:n]) for n, guard in enumerate(guards)]
        in_range = sorted(filter(None, {self.masks.get(name, "") for name in symbols(load)}))
        mask = " & ".join([*in_range, *tests])
        address = f"{self.pointers[load.array]} + {self.index(offset)}"
        # A guard may have more axes than the element.
        return address + "".join(f" + 0 * {test}.to(tl.int32)" for test in tests), mask
