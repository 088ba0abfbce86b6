"""Knobs' values as rows of numbers, so that hundreds of schedules are drawn and ranked at once."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from autotune.search.learning.gaussian_process import Axis
from autotune.search_spaces.knobs import Knob, Moves, Option

# By key, the settings of the knobs that one schedule was offered.
Point: TypeAlias = Mapping[str, float]

_SIZE_WEIGHT, _CHOICE_WEIGHT, _UNEVEN_WEIGHT = 2.0, 0.5, 0.3
_UNEVEN_DOUBT, _CHANGES_DOUBT = 0.02, 0.02
# How far a size moves among its options. With 0 it jumps to any of them.
_STEPS = (-2, -1, -1, 1, 1, 2, *[0] * 12)


@lru_cache(maxsize=4096)
def settings_of(knob: Knob) -> dict[Option, float]:
    """A number for each option, which means the same in every study: a size, or a choice's hash."""
    if knob.is_ordered:
        return {option: float(option) for option in knob.options}
    return {o: float(zlib.crc32(repr(knob.move_to(o)).encode())) for o in knob.options}


def point_of(offered: Iterable[Knob], values: Mapping[str, Option]) -> Point:
    return {knob.key: settings_of(knob)[values[knob.name]] for knob in offered}


def _is_uneven(sizes: Any) -> Any:
    return (sizes > 0) & (np.frexp(sizes)[0] != 0.5)


class KnobTable:
    """A column for each knob met so far. A row has NaN for those that its schedule is not offered."""

    def __init__(self) -> None:
        self.knobs: dict[str, Knob] = {}
        # A knob's options and default may depend on other knobs. These are all that it has had.
        self._settings: dict[str, set[float]] = {}

    def add(self, knobs: Iterable[Knob]) -> None:
        for knob in knobs:
            self.knobs.setdefault(knob.key, knob)
            self._settings.setdefault(knob.key, set()).update(settings_of(knob).values())

    @property
    def breadth(self) -> int:
        """It grows with every new knob or option."""
        return sum(map(len, self._settings.values()))

    @property
    def defaults(self) -> Any:
        return np.array([settings_of(knob)[knob.default] for knob in self.knobs.values()])

    def rows(self, points: Sequence[Point]) -> Any:
        cells = [[point.get(key, np.nan) for key in self.knobs] for point in points]
        return np.array(cells).reshape(len(points), len(self.knobs))

    def translated(self, rows: Any, other: KnobTable) -> Any:
        """Another table's rows, with this one's columns."""
        columns = {key: n for n, key in enumerate(other.knobs)}
        padded = np.column_stack([rows, np.full(len(rows), np.nan)])
        return padded[:, [columns.get(key, -1) for key in self.knobs]]

    def filled(self, rows: Any) -> Any:
        return np.where(np.isnan(rows), self.defaults, rows)

    def moves(self, row: Any, offered: Iterable[Knob]) -> Moves:
        """Moves count from the defaults, so give the knobs of a schedule that is like this one."""
        moves: dict[str, Option] = {}
        own = {knob.key: knob for knob in offered}
        # The table may have gained columns since the row was made.
        for key, setting in zip(self.knobs, row.tolist(), strict=False):
            knob = own.get(key, self.knobs[key])
            gaps = {option: abs(s - setting) for option, s in settings_of(knob).items()}
            nearest = min(gaps, key=gaps.__getitem__)
            is_offered = not gaps[nearest] or (knob.is_ordered and not np.isnan(setting))
            if is_offered and nearest != knob.default:
                moves[key] = knob.move_to(nearest)
        return moves

    def one_step_from(self, point: Point) -> Any:
        """Every row that has at most one knob set otherwise."""
        return self.rows([{**point, key: s} for key in point for s in sorted(self._settings[key])])

    def changed(self, rows: Any, where: Any, random: np.random.Generator) -> Any:
        """The rows with a random setting in some cells."""
        drawn = np.empty_like(rows)
        places, steps = random.random(rows.shape), random.choice(_STEPS, rows.shape)
        for n, (key, knob) in enumerate(self.knobs.items()):
            settings = np.array(sorted(self._settings[key]))
            anywhere = (places[:, n] * len(settings)).astype(int)
            near = np.clip(
                np.searchsorted(settings, rows[:, n]) + steps[:, n], 0, len(settings) - 1
            )
            drawn[:, n] = settings[np.where(steps[:, n] * knob.is_ordered, near, anywhere)]
        return np.where(where, drawn, rows)

    def axes(self, rows: Any, uneven_slope: float = 0.0) -> dict[str, Axis]:
        """What a Gaussian process is to know of the rows. An uneven size is no power of two."""
        rows, defaults = self.filled(rows), self.defaults
        axes: dict[str, Axis] = {}
        uneven = np.zeros(len(rows))
        for (key, knob), column, default in zip(self.knobs.items(), rows.T, defaults, strict=True):
            settings = np.array(sorted(self._settings[key]))
            if not knob.is_ordered:
                axes |= {f"{key} = {s}": Axis(column == s, _CHOICE_WEIGHT) for s in settings}
                continue
            is_size = settings[0] >= 0
            scale = np.log(np.maximum(settings, 0.5)) if is_size else settings
            place = np.interp(column, settings, (scale - scale[0]) / (np.ptp(scale) or 1))
            axes[key] = Axis(place, _SIZE_WEIGHT if len(settings) > 2 else 2 * _CHOICE_WEIGHT)
            if is_size and _is_uneven(settings).any():
                axes[f"{key} is uneven"] = Axis(_is_uneven(column), _UNEVEN_WEIGHT)
                uneven += _is_uneven(column) & (column != default)
        axes["uneven sizes"] = Axis(uneven, 0, uneven_slope, _UNEVEN_DOUBT)
        # Where the defaults are well chosen, a few trials show that each change tends to cost.
        axes["changes"] = Axis((rows != defaults).sum(axis=1), 0, 0, _CHANGES_DOUBT)
        return axes
