from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, count, takewhile

import islpy as isl

from autotune.ir.dependences import context, turned_around
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.expr import ZERO, Const, Expr, op
from autotune.ir.isl_context import IslMap, IslSet, parse_union_map
from autotune.ir.linear import Linear
from autotune.ir.nodes import Body, Container, Loop, Program
from autotune.ir.pieces import Piece, Times, dependences_between, pieces_of
from autotune.ir.scanning import names_for, scanned
from autotune.ir.tree import locate, loop_names, substitute_in, with_local
from autotune.transformations.bands import serial_loop, with_suffix
from autotune.transformations.base import LoopName, Transformation, require, require_between
from autotune.transformations.made import NewElement, Role

_ROWS = re.compile(r"-?\d{1,4}( -?\d{1,4})*(, -?\d{1,4}( -?\d{1,4})*){0,11}")


def as_text(times: Times) -> tuple[str, ...]:
    return tuple(", ".join(" ".join(map(str, row)) for row in rows) for rows in times)


@dataclass(frozen=True)
class AffineTiling(Transformation):
    """Give each loop-free piece of a nest new coordinates, and tile the first of them.

    That shifts, skews and fuses at once. `times` has for each piece the rows of its coordinates: a
    factor for each index around it, then a constant. A size of 0 leaves one whole. Within a tile
    they run in the `order`. In a `wavefront`, the tiles of loop `loop.t1` are independent. With
    `separate`, a tile that has no dependences inside runs each piece as a nest of its own. The
    search takes the `times` from isl's scheduler, for time tiles, blocked solvers and wavefronts.

    Example on `sweep`: AffineTiling("_t", ("1 0 0, 1 1 0",), (4, 16), (0, 1))
    """

    loop: LoopName
    times: tuple[str, ...]
    sizes: tuple[int, ...]
    order: tuple[int, ...]
    wavefront: bool = False
    separate: bool = False

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        pieces, known = pieces_of(loop), context(program, path)
        require(len(self.times) == len(pieces), f"loop `{loop.name}` has {len(pieces)} pieces")
        require(len(self.sizes) > self.wavefront, "too few coordinates are tiled")
        for size in self.sizes:
            require_between(size, 0, 2**20, "a tile size")
        split = [self._coordinates(p, text) for p, text in zip(pieces, self.times, strict=True)]
        sequential = (
            _tiles_with_dependences(pieces, [t for t, _ in split], known) if self.separate else None
        )
        length = self._inner_coordinates(loop)
        owners: list[Piece] = []
        times: list[IslMap] = []
        for number, (piece, (tiles, points)) in enumerate(zip(pieces, split, strict=True)):
            # The indices come last, so that no two instances have the same time.
            rest = [*points, Const(number), *piece.indices, *[ZERO] * length][:length]
            versions = [piece.placed([*tiles, ZERO, *rest])]
            if sequential is not None:
                inside = piece.placed(tiles).intersect_range(sequential).domain()
                alone = piece.placed([*tiles, Const(number + 1), *rest]).subtract_domain(inside)
                versions = [versions[0].intersect_domain(inside), alone]
            times += [version.coalesce() for version in versions]
            owners += [piece] * len(versions)
        moves = (
            p.placed(p.part.time).reverse().apply_range(t)
            for p, t in zip(owners, times, strict=True)
        )
        retime = reduce(lambda a, b: a.union(b), moves)
        if broken := turned_around([piece.part for piece in pieces], lambda: retime, known):
            raise IllegalScheduleError(f"{broken}: these times would turn that around")
        copies = count(1)

        def instance(number: int, indices: Sequence[Expr]) -> tuple[Body, tuple[Container, ...]]:
            piece = owners[number]
            values = {s.name: e for s, e in zip(piece.part.band, indices, strict=True)}
            return with_suffix(
                substitute_in(piece.part.body, values), piece.locals, str(next(copies))
            )

        body, private = scanned(times, [*chain(*self._labels(length))], known, instance)
        return with_local(program, loop, body, *private)

    def roles(self, before: Program, after: Program) -> Iterator[NewElement]:
        """The `INNER` loops are those within a tile. The `WAVEFRONT` loops go along one front."""
        present = set(loop_names(after))
        tiles, points = self._labels(self._inner_coordinates(locate(before, self.loop)[0]))
        fronts = tiles[1:2] if self.wavefront else []
        for role, labels in ((Role.WAVEFRONT, fronts), (Role.INNER, points)):
            for label in labels:
                names = takewhile(present.__contains__, names_for(label))
                yield from (NewElement(name, role, self.loop) for name in names)

    def _inner_coordinates(self, loop: Loop) -> int:
        return len(self.order) + max(len(piece.indices) for piece in pieces_of(loop)) + 1

    def _labels(self, inner: int) -> tuple[list[str], list[str]]:
        tiles = [f"{self.loop}.t{d}" for d in range(len(self.sizes) + 1)]
        return tiles, [f"{self.loop}.p{d}" for d in range(inner)]

    def _coordinates(self, piece: Piece, text: str) -> tuple[list[Expr], list[Expr]]:
        """Those of a piece's tile, and those within the tile."""
        require(_ROWS.fullmatch(text), f"`{text:.40}` is not rows of small integers")
        rows = [[int(word) for word in row.split()] for row in text.split(",")]
        require(
            all(len(row) == len(piece.indices) + 1 for row in rows),
            f"each row of `{text}` needs {len(piece.indices) + 1} numbers",
        )
        require(
            len(self.sizes) <= len(rows) and all(0 <= d < len(rows) for d in self.order),
            f"there are only {len(rows)} coordinates",
        )
        whole = [
            (Linear({}, row[-1]) + Linear(dict(zip(piece.indices, row, strict=False)))).expr()
            for row in rows
        ]
        tiles: list[Expr] = [
            op("floordiv", e, size) if size else ZERO
            for e, size in zip(whole, self.sizes, strict=False)
        ]
        whole[: len(tiles)] = [
            op("mod", e, size) if size else e for e, size in zip(whole, self.sizes, strict=False)
        ]
        if self.wavefront:
            tiles[0] = op("add", tiles[0], tiles[1])
        return tiles, [whole[d] for d in self.order]


def _tiles_with_dependences(
    pieces: Sequence[Piece], tiles: Sequence[list[Expr]], known: IslSet
) -> IslSet:
    """At least the tiles in which one instance must come before another."""
    tile_of = parse_union_map()
    for piece, tile in zip(pieces, tiles, strict=True):
        tile_of = tile_of.union(piece.part.formula().map(piece.part.time, tile))
    pairs = dependences_between(pieces, known, commuting=False)
    between = pairs.apply_domain(tile_of).apply_range(tile_of)
    inside = between.intersect(between.domain().identity()).domain()
    space = pieces[0].placed(tiles[0]).range().get_space()
    found = isl.Set.empty(space) if inside.is_empty() else isl.Set.from_union_set(inside)
    # Only the relations between the coordinates matter, such as being on the diagonal.
    hulls = [
        part.detect_equalities().remove_divs().affine_hull() for part in found.get_basic_sets()
    ]
    return reduce(lambda a, b: a.union(b), hulls, isl.Set.empty(space)).coalesce()
