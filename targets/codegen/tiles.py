"""A `TiledProduct` as a function in Triton's language."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from autotune.ir.dtypes import BOOL, HALVES, INDEX
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Sym,
    cast,
    const,
    fold,
    loads,
    op,
    rewrite,
    subexpressions,
    symbols,
)
from autotune.ir.limits import GpuLimits
from autotune.ir.linear import Interval, interval
from autotune.ir.nodes import SCORE, SUM, Axis, Launch, Program, Softmax
from autotune.ir.simplify import simplify
from autotune.targets.codegen.device import DeviceFunction
from autotune.targets.codegen.tile_expressions import TileExpressionWriter
from autotune.targets.plan import TileKernel

_IMPORTS = """import triton
import triton.language as tl
from triton.language import max as largest, sum as total_of
from triton.language.extra import libdevice
"""
_DOWN, _ACROSS = "[:, None]", "[None, :]"
# Queries with so many features or fewer stay in the block while it passes over the keys.
_MOST_HELD_FEATURES, _FEATURE_STEP = 256, 64
# With room for the tiles that reach past an array's end.
_NARROW_LIMIT = 2**30
# Three halves hold all the digits of a float32.
_PIECES = 3


def _count(axes: Sequence[Axis]) -> Expr:
    return simplify(fold("mul", [ONE, *(axis.extent for axis in axes)]))


def _tiles(count: Expr, size: int) -> Expr:
    return simplify(op("floordiv", op("add", count, size - 1), size))


class TileWriter(TileExpressionWriter):
    def __init__(
        self, program: Program, launch: Launch, ranges: Mapping[str, Interval], limits: GpuLimits
    ) -> None:
        super().__init__(program, ranges)
        assert launch.tiles
        self.launch, self.product, self.tiling, self.limits = (
            launch,
            launch.tiles,
            launch.tiles.tiling,
            limits,
        )
        self.precision = "tf32" if program.allow_tf32 and limits.has_tf32 else "ieee"

    def kernel(self, name: str) -> tuple[DeviceFunction, TileKernel]:
        product, tiling = self.product, self.tiling
        buffers, values = self._parameters()
        down, across = (
            _tiles(_count(product.rows), tiling.rows),
            _tiles(_count(product.columns), tiling.columns),
        )
        blocks = simplify(op("mul", _count(product.batch), op("mul", down, across)))
        if isinstance(blocks, Const) and blocks.value > self.limits.grid[0]:
            raise IllegalScheduleError(
                f"kernel `{self.launch.name}` needs more blocks than {self.limits.arch} takes"
            )
        self._place_block(down, across)
        self.line(f"sums = tl.full(({tiling.rows}, {tiling.columns}), 0, tl.float32)")
        if isinstance(product.left, Softmax):
            self._attend(product.left)
        else:
            self._multiply(product.left)
        self._store()
        names = [f"p{n}" for n in range(len(buffers) + len(values))]
        source = "\n".join(
            [_IMPORTS, "", "@triton.jit", f"def {name}({', '.join(names)}):", *self.lines, ""]
        )
        dtypes = [
            *(f"*{self.containers[b].dtype}" for b in buffers),
            *(dtype for _, dtype in values),
        ]
        # Triton adds two pointers to scratch memory, which these kernels do not use.
        passed = (*values, (ZERO, INDEX), (ZERO, INDEX))
        block, grid = (tiling.warps * self.limits.warp, 1, 1), (blocks, Const(tiling.splits), ONE)
        return (
            DeviceFunction(name, block, grid, buffers, passed, can_fail=False),
            TileKernel(name, source, tuple(dtypes), tiling.warps, tiling.stages),
        )

    def _parameters(self) -> tuple[tuple[str, ...], list[tuple[Expr, str]]]:
        """Bind the buffers and the values that the host passes, and choose the width of indices."""
        product, exprs = self.product, list[Expr]()
        product.mapped(lambda expr: exprs.append(expr) or expr)  # type: ignore[func-returns-value]
        features = product.left.features if isinstance(product.left, Softmax) else ()
        groups = product.batch, product.rows, product.columns, product.depth, features
        for axis in (axis for group in groups for axis in group):
            self.ranges[axis.name] = 0, max(interval(axis.extent, self.ranges)[1] - 1, 0)
        used = {x.array for expr in exprs for x in loads(expr)} - {SUM.array, SCORE.array}
        buffers = tuple(region.array for region in self.launch.regions if region.array in used)
        exprs += [self.containers[name].elements for name in buffers] + list(map(_count, groups))
        indices = (
            e for expr in exprs for e in subexpressions(expr) if e.dtype == INDEX and not loads(e)
        )
        is_narrow = all(
            max(map(abs, interval(e, self.ranges))) < _NARROW_LIMIT
            for e in indices
            if symbols(e) or e in exprs
        )
        self.index_type = "tl.int32" if is_narrow else "tl.int64"
        free = sorted({n for expr in exprs for n in symbols(expr) if not n.startswith("?")})
        values: list[tuple[Expr, str]] = [(Sym(n), self.index_type[3:]) for n in free]
        values += [
            (c.at(), c.dtype) for c in map(self.containers.__getitem__, sorted(used - set(buffers)))
        ]
        self.pointers = {name: f"p{n}" for n, name in enumerate(buffers)}
        for n, (value, dtype) in enumerate(values, start=len(buffers)):
            bits = (
                f"p{n}.to(tl.{dtype}, bitcast=True)"
                if dtype in HALVES
                else f"p{n}" + " != 0" * (dtype == BOOL)
            )
            self.known[value] = self.define(bits)
        return buffers, values

    def _place_block(self, down: Expr, across: Expr) -> None:
        """Blocks go down a group of rows before they go across, so that neighbours share operands in L2."""
        rows, columns, group = self.index(down), self.index(across), self.launch.block_rows
        self.line(f"block = tl.program_id(0).to({self.index_type})")
        self._bind(self.product.batch, self.define(f"block // ({rows} * {columns})"), "")
        self.line(f"block = block % ({rows} * {columns})")
        self.line(f"top = block // ({group} * {columns}) * {group}")
        self.line(f"height = tl.minimum({rows} - top, {group})")
        self.line(f"block = block % ({group} * {columns})")
        self.line(f"first_row = (top + block % height) * {self.tiling.rows}")
        self.line(f"first_column = block // height * {self.tiling.columns}")
        self._tile(self.product.rows, "first_row", self.tiling.rows, _DOWN)
        self._tile(self.product.columns, "first_column", self.tiling.columns, _ACROSS)

    def _bind(self, axes: Sequence[Axis], flat: str, mask: str) -> None:
        """Give the axes the values that one flat index stands for."""
        for position, axis in enumerate(axes):
            inner, extent = _count(axes[position + 1 :]), self.index(axis.extent)
            text = (
                flat + f" // {self.index(inner)}" * (inner != ONE) + f" % {extent}" * bool(position)
            )
            self.known[Sym(axis.name)], self.masks[axis.name] = self.define(text), mask

    def _tile(self, axes: Sequence[Axis], first: str, size: int, direction: str) -> str:
        """Let the axes stand for `size` values from `first` on. Return the mask of those in range."""
        count = _count(axes)
        flat = self.define(f"({first} + tl.arange(0, {size}).to({self.index_type})){direction}")
        is_whole = isinstance(count, Const) and not count.value % size
        mask = "" if is_whole else self.define(f"{flat} < {self.index(count)}")
        self._bind(axes, flat, mask)
        return mask

    def _operand(
        self, expr: Expr, axes: Sequence[Axis], first: str, shape: tuple[int, int], direction: str
    ) -> str:
        """A tile with the summed `axes` in that direction. It is 0 past their end."""
        with self.scope():
            mask = self._tile(axes, first, shape[direction == _ACROSS], direction)
            value = self.value(expr)
            if mask and not isinstance(expr, Load):
                value = self.define(
                    f"tl.where({mask}, {value}, {self.value(Const(0.0, expr.dtype))})"
                )
            return self.define(f"tl.broadcast_to({value}, {shape})")

    def _dot(self, left: str, right: str, dtypes: tuple[str, str], sums: str) -> str:
        if dtypes[0] == dtypes[1] != "float32":
            return f"tl.dot({left}, {right}, {sums})"
        return f'tl.dot({left}.to(tl.float32), {right}.to(tl.float32), {sums}, input_precision="{self.precision}")'

    def _steps(self) -> str:
        count, step = self.index(_count(self.product.depth)), self.tiling.depth
        if self.tiling.splits == 1:
            return f"for first in range(0, {count}, {step}):"
        return (
            f"for first in range(tl.program_id(1) * {step}, {count}, {step * self.tiling.splits}):"
        )

    def _multiply(self, left: Expr) -> None:
        tiling, depth, right = self.tiling, self.product.depth, self.product.right
        with self.scope(self._steps()):
            a = self._operand(left, depth, "first", (tiling.rows, tiling.depth), _ACROSS)
            b = self._operand(right, depth, "first", (tiling.depth, tiling.columns), _DOWN)
            self.line(f"sums = {self._dot(a, b, (left.dtype, right.dtype), 'sums')}")

    def _attend(self, weights: Softmax) -> None:
        """The softmax is taken piece by piece: a new maximum scales down all that came before."""
        tiling, keys, values = self.tiling, self.product.depth, self.product.right
        count, shape = _count(weights.features), (tiling.rows, tiling.depth)
        is_held = isinstance(count, Const) and count.value <= _MOST_HELD_FEATURES
        width = (
            max(1 << (interval(count, {})[1] - 1).bit_length(), 16) if is_held else _FEATURE_STEP
        )

        def queries(first: str) -> str:
            return self._operand(
                weights.query, weights.features, first, (tiling.rows, width), _ACROSS
            )

        held, first = (queries("0"), "0") if is_held else ("", "feature")
        self.line(f'peak = tl.full(({tiling.rows},), float("-inf"), tl.float32)')
        self.line(f"total = tl.full(({tiling.rows},), 0, tl.float32)")
        with self.scope(self._steps()):
            with self.scope():
                mask = self._tile(keys, "first", tiling.depth, _ACROSS)
                self.line(f"scores = tl.full({shape}, 0, tl.float32)")
                with self.scope(
                    "" if is_held else f"for feature in range(0, {self.index(count)}, {width}):"
                ):
                    key = self._operand(
                        weights.key, weights.features, first, (width, tiling.depth), _DOWN
                    )
                    dtypes = weights.query.dtype, weights.key.dtype
                    self.line(
                        f"scores = {self._dot(held or queries(first), key, dtypes, 'scores')}"
                    )
                self.known[SCORE] = "scores"
                score = self.value(rewrite(weights.score, _by_reciprocal))
                self.line(
                    f'scores = tl.where({mask}, {score}, float("-inf"))'
                    if mask
                    else f"scores = {score}"
                )
            self.line("highest = tl.maximum(peak, largest(scores, 1))")
            self.line('shift = tl.where(highest == float("-inf"), 0.0, highest)')
            self.line(f"weights = tl.exp2((scores - shift[:, None]) * {math.log2(math.e)})")
            self.line(f"decay = tl.exp2((peak - shift) * {math.log2(math.e)})")
            self.line("peak = highest")
            self.line("total = total * decay + total_of(weights, 1)")
            self.line("sums = sums * decay[:, None]")
            self._weigh(
                self._operand(values, keys, "first", (tiling.depth, tiling.columns), _DOWN),
                values.dtype,
            )
        self.line("sums = sums / total[:, None]")

    def _weigh(self, values: str, dtype: str) -> None:
        """The weights are rounded to the values' half only if the results are too."""
        if dtype not in HALVES:
            self.line(f"sums = {self._dot('weights', values, ('float32', dtype), 'sums')}")
            return
        is_rounded = all(_is_rounded(store.value) for store in self.product.stores)
        for piece in range(1 if is_rounded else _PIECES):
            if piece == 1:
                # A remainder may be zero or negative, and would turn an infinity into NaN.
                is_finite = f'tl.abs({values}.to(tl.float32)) < float("inf")'
                values = self.define(
                    f"tl.where({is_finite}, {values}.to(tl.float32), 0.0).to(tl.{dtype})"
                )
            if piece:
                self.line("weights = weights - piece.to(tl.float32)")
            self.line(f"piece = weights.to(tl.{dtype})")
            self.line(f"sums = tl.dot(piece, {values}, sums)")

    def _store(self) -> None:
        self.known[SUM] = "sums"
        shape = self.tiling.rows, self.tiling.columns
        # Every value is computed before the first is stored, since it may read any of the targets.
        values = [self.value(store.value) for store in self.product.stores]
        for store, value in zip(self.product.stores, values, strict=True):
            address, mask = self.address(store.target)
            rest = f"tl.broadcast_to({value}, {shape})" + f", mask={mask}" * bool(mask)
            self.line(
                f'tl.atomic_add({address}, {rest}, sem="relaxed")'
                if store.atomic
                else f"tl.store({address}, {rest})"
            )


def _by_reciprocal(expr: Expr) -> Expr:
    """A divisor that all scores share is inverted once."""
    match expr:
        case Op("div", (value, divisor), dtype) if SCORE in loads(value) and not loads(divisor):
            scale = op("div", const(1, "float32"), cast(divisor, "float32"))
            return cast(op("mul", cast(value, "float32"), scale), dtype)
    return expr


def _is_rounded(value: Expr) -> bool:
    """Whether the sum reaches this value only by way of a half."""
    return value.dtype in HALVES or (value != SUM and all(map(_is_rounded, value.args)))
