"""Split an imperfect loop nest into loop-free pieces, and ask isl's scheduler to reorder them."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, groupby
from typing import Any, TypeAlias

import islpy as isl

from autotune.ir.dependences import Part, dependences
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ZERO, Const, Expr, Sym
from autotune.ir.isl_context import IslMap, IslSet, parse_union_map
from autotune.ir.linear import is_affine
from autotune.ir.nodes import Container, Loop, Mode, While
from autotune.ir.tree import touched_names, walk

# An affine schedule. For each piece and time dimension: a coefficient per loop index, then
# a constant.
Times: TypeAlias = tuple[tuple[tuple[int, ...], ...], ...]

_MOST_PIECES = 12


@dataclass(frozen=True)
class Piece:
    part: Part
    locals: tuple[Container, ...]

    @property
    def indices(self) -> list[Expr]:
        return [Sym(loop.name) for loop in self.part.band]

    def placed(self, time: Sequence[Expr]) -> IslMap:
        """The isl map from the piece's instances to the given time vector."""
        return self.part.formula().map(self.indices, time)


@lru_cache(maxsize=256)
def pieces_of(nest: Loop) -> tuple[Piece, ...]:
    found = list(_runs(nest, (), ()))
    if not 0 < len(found) <= _MOST_PIECES:
        raise IllegalScheduleError(f"loop `{nest.name}` must have 1 to {_MOST_PIECES} parts")
    length = max(len(piece.part.time) for piece in found)
    padded = (
        Part(p.part.band, p.part.body, p.part.time + (ZERO,) * (length - len(p.part.time)))
        for p in found
    )
    return tuple(Piece(part, piece.locals) for part, piece in zip(padded, found, strict=True))


def _runs(loop: Loop, outer: tuple[Loop, ...], time: tuple[Expr, ...]) -> Iterator[Piece]:
    problem = f"loop `{loop.name}` cannot be given a new order"
    if loop.mode is not Mode.SERIAL or not (is_affine(loop.start) and is_affine(loop.stop)):
        raise IllegalScheduleError(f"{problem}: it is parallel, or its bounds are not affine")
    band, time = (*outer, loop), (*time, Sym(loop.name))
    runs = [tuple(run) for _, run in groupby(loop.body, lambda s: isinstance(s, Loop) and s.name)]
    for position, run in enumerate(runs):
        private = tuple(c for c in loop.locals if c.name in touched_names(run))
        others = touched_names(tuple(s for other in runs if other is not run for s in other))
        first = run[0]
        if any(c.name in others or c.shape or isinstance(first, Loop) for c in private):
            raise IllegalScheduleError(f"{problem}: `{private[0].name}` ties its parts together")
        if isinstance(first, Loop):
            yield from _runs(first, band, (*time, Const(position)))
        elif any(isinstance(s, Loop | While) for s in walk(run)):
            raise IllegalScheduleError(f"{problem}: it holds a loop under a condition")
        else:
            yield Piece(Part(band, run, (*time, Const(position))), private)


def dependences_between(pieces: Sequence[Piece], known: IslSet, commuting: bool) -> IslMap:
    """The dependences between commuting updates, or all the others, as a map on original times."""
    parts = [piece.part for piece in pieces]
    pairs = parse_union_map()
    for conflict in dependences(parts, known):
        if conflict.commutes == commuting:
            pairs = pairs.union(conflict.pairs)
    return pairs.coalesce()


def proposed_times(pieces: Sequence[Piece], known: IslSet) -> tuple[Times, int]:
    """A schedule from isl's scheduler, and how many of its leading dimensions may be tiled."""
    instances = parse_union_map()
    for number, piece in enumerate(pieces):
        old = piece.placed(piece.part.time).set_tuple_name(isl.dim_type.in_, f"S{number}")
        instances = instances.union(old.intersect_params(known))

    def between_instances(commuting: bool) -> IslMap:
        pairs = dependences_between(pieces, known, commuting)
        return instances.apply_range(pairs).apply_range(instances.reverse())

    order = between_instances(commuting=False)
    wanted = isl.ScheduleConstraints.on_domain(instances.domain())
    try:
        # Prefer to keep the terms of one sum in the same tile of the leading dimensions.
        wanted = wanted.set_coincidence(between_instances(commuting=True))
        schedule = wanted.set_validity(order).set_proximity(order).compute_schedule()
    except isl.Error:
        raise IllegalScheduleError("isl finds no other order") from None
    top = schedule.get_root().child(0)
    if top.get_type() != isl.schedule_node_type.band or not top.band_get_permutable():
        raise IllegalScheduleError("its loops cannot be tiled together")
    maps = schedule.get_map().get_map_list()
    by_name = {
        maps.get_at(n).get_tuple_name(isl.dim_type.in_): maps.get_at(n) for n in range(maps.n_map())
    }
    if len(by_name) < len(pieces):
        raise IllegalScheduleError("a part of it never runs")
    times = tuple(_rows(by_name[f"S{n}"]) for n in range(len(pieces)))
    return _unskewed(times, top.band_n_member(), order), top.band_n_member()


def _unskewed(times: Times, depth: int, order: IslMap) -> Times:
    """Reduce skew: subtract outer dimensions from inner ones while no dependence is reversed."""

    def runs_forwards(rows: Sequence[Sequence[int]]) -> bool:
        cases = []
        for number, (*factors, constant) in enumerate(rows):
            names = [f"i{n}" for n in range(len(factors))]
            total = " + ".join([*map("{}*{}".format, factors, names), str(constant)])
            cases.append(f"S{number}[{', '.join(names)}] -> [{total}]")
        value = parse_union_map(f"{{ {'; '.join(cases)} }}")
        backwards = parse_union_map("{ [a] -> [b] : b < a }")
        return bool(order.apply_domain(value).apply_range(value).intersect(backwards).is_empty())

    for earlier, later in combinations(range(depth), 2):
        while True:
            plainer = [tuple(map(operator.sub, rows[later], rows[earlier])) for rows in times]
            if min(f for row in plainer for f in row[:-1]) < 0 or not runs_forwards(plainer):
                break
            times = tuple(
                (*r[:later], row, *r[later + 1 :]) for r, row in zip(times, plainer, strict=True)
            )
    return times


def _rows(time: IslMap) -> tuple[tuple[int, ...], ...]:
    cases: list[Any] = []
    isl.PwMultiAff.from_map(time).foreach_piece(lambda _, case: cases.append(case))
    functions = [cases[0].get_at(d) for d in range(time.dim(isl.dim_type.out))]
    if len(cases) > 1 or any(
        f.dim(isl.dim_type.div) or f.involves_dims(isl.dim_type.param, 0, f.dim(isl.dim_type.param))
        for f in functions
    ):
        raise IllegalScheduleError("the other order depends on the sizes")
    indices = range(time.dim(isl.dim_type.in_))
    return tuple(
        (
            *(f.get_coefficient_val(isl.dim_type.in_, n).to_python() for n in indices),
            f.get_constant_val().to_python(),
        )
        for f in functions
    )
