"""The user's `where` and `launch`, which say what knobs are allowed and how a kernel is started."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from autotune.ir.dtypes import numpy_dtype
from autotune.ir.errors import IllegalScheduleError, UsageError
from autotune.ir.expr import Sym
from autotune.ir.limits import GpuLimits
from autotune.ir.nodes import Program
from autotune.ir.templates import LaunchShape, Settings, nearest_allowed, settings_text

_TRIES = 100_000
_ANY_CARD = GpuLimits("any", 0, 0)


@dataclass(frozen=True)
class Outline:
    """What the rules see of an array. They must not depend on its content."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)


def _takes_arguments(where: Callable[..., object]) -> bool:
    _, *others = inspect.signature(where).parameters.values()
    return any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in others)


class UserRules:
    """`arguments` names the container or symbol of each argument of a call."""

    def __init__(
        self,
        where: Callable[..., object] | None,
        launch: Callable[..., Any] | None,
        arguments: Sequence[str],
    ) -> None:
        self._where, self._launch, self._arguments = where, launch, arguments
        self._where_takes_arguments = bool(where and _takes_arguments(where))

    def __repr__(self) -> str:
        # It is part of the digest of a program, which must be the same in every process.
        return "UserRules()"

    def defaults_for(self, program: Program) -> Settings:
        assert program.template
        options, refusals = dict(program.template.options), list[IllegalScheduleError]()

        def allows(knobs: Settings) -> bool:
            try:
                self.launch_for(knobs, program)
            except IllegalScheduleError as refusal:
                refusals[:] = refusals or [refusal]
                return False
            return True

        first = {name: values[0] for name, values in options.items()}
        if (found := nearest_allowed(first, options, allows, _TRIES)) is None:
            raise UsageError(
                f"no knobs of `{program.name}` were found that are allowed: {refusals[0]}. "
                "Put allowed values first."
            )
        return found

    def launch_for(self, knobs: Settings, program: Program) -> LaunchShape | None:
        if self._where:
            args = self._outlines(program) if self._where_takes_arguments else ()
            if not _called("where", self._where, knobs, args):
                raise IllegalScheduleError(f"`where` rules out {settings_text(knobs)}")
        if not self._launch:
            return None
        shape = _as_shape(_called("launch", self._launch, knobs, self._outlines(program)), knobs)
        sides = zip(shape.grid + shape.block, _ANY_CARD.grid + _ANY_CARD.block, strict=True)
        threads = math.prod(shape.block)
        if any(n > most for n, most in sides) or not 0 < threads <= _ANY_CARD.threads_per_block:
            raise IllegalScheduleError(
                f"no card takes the grid {shape.grid} with the block {shape.block}, "
                f"which `launch` gives for {settings_text(knobs)}"
            )
        return shape

    def _outlines(self, program: Program) -> list[object]:
        sizes: dict[str, object] = dict(program.sizes)
        for c in program.arguments:
            if shape := tuple(dict(program.sizes)[e.name] for e in c.shape if isinstance(e, Sym)):
                dtype = numpy_dtype(c.dtype)
                is_complex = len(shape) < len(c.shape)
                sizes[c.name] = Outline(shape, np.result_type(dtype, 1j) if is_complex else dtype)
        return [sizes.get(name) for name in self._arguments]


def _called(
    name: str, function: Callable[..., Any], knobs: Settings, args: Sequence[object]
) -> Any:
    try:
        return function(dict(knobs), *args)
    except UsageError:
        raise
    except Exception as error:
        hint = ". It gets the knobs, and then the call's integers and the shapes of its arrays"
        raise UsageError(
            f"`{name}` failed for {settings_text(knobs)}: {type(error).__name__}: {error}"
            + hint * isinstance(error, TypeError | AttributeError)
        ) from error


def _as_shape(given: Any, knobs: Settings) -> LaunchShape:
    def numbers(value: Any) -> tuple[int, ...]:
        items = list(value) if isinstance(value, tuple | list) else [value]
        if not 0 < len(items) <= 3 or not all(
            isinstance(n, Real) and float(n).is_integer() and float(n) >= 0 for n in items
        ):
            raise ValueError
        return (*map(int, items), 1, 1)[:3]

    try:
        grid, block, *shared = map(numbers, given)
        ((nbytes, *_),) = shared or [(0,)]
    except (TypeError, ValueError):
        raise UsageError(
            "`launch` must give a grid, a block and perhaps the bytes of shared memory, in whole "
            f"numbers as in ((8, 8), (256,)), and for {settings_text(knobs)} gives {given!r:.60}"
        ) from None
    return LaunchShape(grid, block, nbytes)
