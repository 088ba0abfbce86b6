"""Recognise a contraction with its prologue and epilogue, or attention, in the formulas of some nests."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from autotune.ir.dtypes import FLOATS, HALVES, convert, itemsize
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import (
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
    operands_of,
    rewrite,
    subexpressions,
    symbols,
)
from autotune.ir.nodes import SCORE, SUM, Assign, Axis, Softmax, TiledProduct, Tiling
from autotune.ir.simplify import simplify, substitute
from autotune.ir.tile_operators import unsupported_in_tiles
from autotune.transformations.base import require
from autotune.transformations.gpu.formulas import Formulas, coordinates

_NO_PRODUCT = "the loops compute neither one contraction nor attention"


def as_product(formulas: Formulas, outputs: Sequence[Load], tiling: Tiling) -> TiledProduct:
    """`outputs` has an element, at its `coordinates`, of each array that must be stored."""
    require(outputs, _NO_PRODUCT)
    extents = {tuple(extent for _, extent in formulas.boxes[x.array]) for x in outputs}
    require(len(extents) == 1, "the loops store arrays of different shapes")
    axes = [
        Axis(c.name, e)
        for c, e in zip(coordinates(len(outputs[0].args)), extents.pop(), strict=True)
    ]
    stores = []
    for cell in outputs:
        firsts = (first for first, _ in formulas.boxes[cell.array])
        places = {
            a.name: op("add", first, Sym(a.name)) for a, first in zip(axes, firsts, strict=True)
        }
        target, value = (
            simplify(substitute(e, places)) for e in (cell, formulas.elements[cell.array])
        )
        assert isinstance(target, Load)
        stores.append(Assign(target, value))
    product = _Matcher(formulas, axes, stores, tiling).product()
    _require_usable(product)
    return product


def _bare(expr: Expr) -> Expr:
    """Without the conversions between floats round it."""
    while (
        isinstance(expr, Op)
        and expr.op == "cast"
        and expr.args[0].dtype in FLOATS
        and expr.dtype in FLOATS
    ):
        expr = expr.args[0]
    return expr


def _references(*exprs: Expr) -> list[Load]:
    return list(dict.fromkeys(x for e in exprs for x in loads(e) if x.array.startswith("?sum")))


def _replaced(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(expr, lambda e: cast(new, e.dtype) if e == old else e)


def _operand(factors: Sequence[Expr]) -> Expr:
    """In the narrowest dtype that holds it exactly."""
    require(factors, _NO_PRODUCT)
    value = fold("mul", factors)
    while (
        isinstance(value, Op) and value.op == "cast" and value.args[0].dtype in (*HALVES, "float32")
    ):
        if value.dtype not in FLOATS or itemsize(value.dtype) <= itemsize(value.args[0].dtype):
            break
        value = value.args[0]
    require(value.dtype in (*HALVES, "float32"), f"tensor cores do not multiply {value.dtype}")
    return value


def _in_float32(score: Expr) -> Expr:
    """Narrow the operations on `?score`. Masks and all else that it meets keep their own precision."""
    if not isinstance(score, Op) or SCORE not in loads(score):
        return score
    args = tuple(map(_in_float32, score.args))
    if score.op == "cast" and score.dtype == "float64":
        return cast(args[0], "float32")
    if score.op == "cast":
        return cast(args[0], score.dtype)
    wide = [arg for arg in args if arg.dtype == "float64"]
    require(
        all(_survives_float32(arg, is_scale=score.op in ("mul", "div")) for arg in wide),
        "the scores meet a float64 value that float32 may not hold",
    )
    args = tuple(simplify(cast(arg, "float32")) if arg in wide else arg for arg in args)
    return replace(score, args=args, dtype=score.dtype.replace("float64", "float32"))


def _survives_float32(value: Expr, is_scale: bool) -> bool:
    """A factor loses only its last digits. A large term would swallow the scores."""
    match value:
        case Const(number):
            return math.isinf(number) or math.isfinite(convert(number, "float32"))
        case Op("cast", (narrow,)) if itemsize(narrow.dtype) <= 4:
            return True
        case Op("select", (_, *branches)):
            return all(_survives_float32(branch, is_scale) for branch in branches)
    return is_scale


class _Matcher:
    def __init__(
        self, formulas: Formulas, axes: list[Axis], stores: list[Assign], tiling: Tiling
    ) -> None:
        self.formulas, self.axes, self.stores, self.tiling = formulas, axes, stores, tiling

    def product(self) -> TiledProduct:
        values = [store.value for store in self.stores]
        match _references(*values):
            case [total] if not _references(self.formulas.term(total)):
                return self._contraction(total)
            case [total]:
                return self._attention(total, total, None)
            case [_, _]:
                # The weights were summed as they are, and the result is divided afterwards.
                for quotient in (e for value in values for e in subexpressions(value)):
                    if isinstance(quotient, Op) and quotient.op == "div":
                        above, below = map(_bare, quotient.args)
                        if [above, below] == _references(above, below) and isinstance(above, Load):
                            return self._attention(quotient, above, below)
        raise IllegalScheduleError(_NO_PRODUCT)

    def _summed(self, total: Load) -> tuple[tuple[Axis, ...], list[Expr], list[Expr]]:
        """The axes of a float32 sum, the factors that vary along them, and the others."""
        reduction = self.formulas.reductions[total.array]
        require(
            reduction.combine == "add" and total.dtype == "float32",
            "tensor cores gather only sums, in float32",
        )
        names, factors = {axis.name for axis in reduction.axes}, _factors(self.formulas.term(total))
        varying = [factor for factor in factors if symbols(factor) & names]
        return reduction.axes, varying, [factor for factor in factors if factor not in varying]

    def _contraction(self, total: Load) -> TiledProduct:
        depth, factors, scales = self._summed(total)
        last = [a.name for a in self.axes if len({a.name in symbols(f) for f in factors}) == 2][-1:]
        right = [factor for factor in factors if symbols(factor) & set(last)]
        left = _operand([factor for factor in factors if factor not in right])
        return self._assembled(
            depth, left, symbols(left), (), _operand(right), total, fold("mul", [*scales, SUM])
        )

    def _attention(self, result: Expr, total: Load, divisor: Expr | None) -> TiledProduct:
        reduction = self.formulas.reductions[total.array]
        require(reduction.combine == "add" and len(reduction.axes) == 1, _NO_PRODUCT)
        (keys,) = reduction.axes
        above, below = _fraction(self.formulas.term(total))
        below += [divisor] if divisor else []
        match [_bare(factor) for factor in above if _references(factor)], list(map(_bare, below)):
            case [Op("exp", (exponent,)) as weight], [normaliser]:
                pass
            case _:
                raise IllegalScheduleError(_NO_PRODUCT)
        gap = _bare(exponent)
        require(
            isinstance(gap, Op)
            and gap.op == "sub"
            and self._gathers(_bare(gap.args[1]), ("max", "maximum"), gap.args[0], keys)
            and self._gathers(normaliser, ("add",), weight, keys),
            "the weights are no softmax with its maximum taken off",
        )
        require(
            all(itemsize(store.target.dtype) <= 4 for store in self.stores),
            "the result is float64, which tensor cores do not give",
        )
        score, inner = gap.args[0], _references(gap.args[0])
        require(len(inner) == 1, _NO_PRODUCT)
        features, factors, scales = self._summed(inner[0])
        key = _operand([factor for factor in factors if keys.name in symbols(factor)])
        query = _operand([factor for factor in factors if keys.name not in symbols(factor)])
        score = _replaced(score, inner[0], fold("mul", [*scales, SCORE]))
        score = cast(_in_float32(score), "float32")
        value = _operand([factor for factor in above if not _references(factor)])
        weights, used = (
            Softmax(features, query, key, score),
            symbols(query) | symbols(key) | symbols(score),
        )
        return self._assembled((keys,), weights, used, symbols(key), value, result, SUM)

    def _gathers(self, reference: Expr, combines: Collection[str], term: Expr, keys: Axis) -> bool:
        """Whether this is a reduction of that term over all keys."""
        if not isinstance(reference, Load) or reference.array not in self.formulas.reductions:
            return False
        reduction = self.formulas.reductions[reference.array]
        return (
            reduction.combine in combines
            and [axis.extent for axis in reduction.axes] == [keys.extent]
            and keys.name not in symbols(reference)
            and _bare(self.formulas.term(reference, [Sym(keys.name)])) == _bare(term)
        )

    def _assembled(
        self,
        depth: tuple[Axis, ...],
        left: Expr | Softmax,
        in_left: Collection[str],
        in_key: Collection[str],
        right: Expr,
        old: Expr,
        new: Expr,
    ) -> TiledProduct:
        """The stores get `new` in place of `old`."""
        in_right = symbols(right)
        rows = tuple(
            a for a in self.axes if a.name in in_left and a.name not in {*in_right, *in_key}
        )
        columns = tuple(a for a in self.axes if a.name in in_right and a.name not in in_left)
        require(rows and columns, "one side of the product is a vector")
        batch = tuple(axis for axis in self.axes if axis not in rows + columns)
        stores = tuple(replace(s, value=_replaced(s.value, old, new)) for s in self.stores)
        return TiledProduct(batch, rows, columns, depth, left, right, stores, self.tiling)


def _factors(expr: Expr) -> list[Expr]:
    if isinstance(expr, Op) and expr.op == "neg":
        return [const(-1, expr.dtype), *_factors(expr.args[0])]
    parts = operands_of("mul", expr)
    return parts if parts == [expr] else [factor for part in parts for factor in _factors(part)]


def _fraction(expr: Expr) -> tuple[list[Expr], list[Expr]]:
    """The factors above and below the line. Only those with a reduction in them are taken apart."""
    match _bare(expr):
        case Const(1):
            return [], []
        case Op("mul" | "div" as name, (first, second)) if _references(expr):
            (above, below), others = _fraction(first), _fraction(second)
            more_above, more_below = others if name == "mul" else others[::-1]
            return above + more_above, below + more_below
    return [expr], []


def _require_usable(product: TiledProduct) -> None:
    left, targets = product.left, {store.target.array: store.target for store in product.stores}
    operands = [
        product.right,
        *((left.query, left.key, left.score) if isinstance(left, Softmax) else [left]),
    ]
    values = [store.value for store in product.stores]
    for expr in (*operands, *values):
        require(set(_references(expr)) <= {SUM}, _NO_PRODUCT)
        require(
            not (what := unsupported_in_tiles(expr)),
            f"a kernel for the tensor cores cannot hold {what}",
        )
    # Other blocks store their results meanwhile.
    read = [x for e in operands for x in loads(e)] + [
        x for e in values for x in loads(e) if x not in targets.values()
    ]
    for load in read:
        require(load.array not in targets, f"`{load.array}` is read while it is stored")
