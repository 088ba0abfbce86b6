from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from autotune.ir.nodes import Launch, Loop, Mode, Program
from autotune.ir.order import stamped
from autotune.ir.tree import find_all
from autotune.transformations.base import Transformation, require
from autotune.transformations.normal_form.loops import distributed, ordered_by_stride
from autotune.transformations.normal_form.reductions import with_reductions
from autotune.transformations.normal_form.scalars import with_scalars_forwarded, with_sums_in_place
from autotune.transformations.normal_form.sums import with_sums_freed


@dataclass(frozen=True)
class Normalization(Transformation):
    """Bring the many spellings of one computation to one form, with its reductions marked.

    It comes first. It forwards scalar temporaries, splits imperfect nests, and orders loops by
    stride.

    Example on `row_sums`: Normalization()
    """

    def apply(self, program: Program) -> Program:
        loops = find_all(program.body, Loop)
        untouched = all(loop.mode is Mode.SERIAL and "." not in loop.name for loop in loops)
        require(untouched and not find_all(program.body, Launch), "it must be the first step")
        return replace(_normalised(replace(program, sizes=())), sizes=program.sizes)


@lru_cache(maxsize=64)
def _normalised(program: Program) -> Program:
    program = with_reductions(with_sums_in_place(with_scalars_forwarded(program)))
    # The rewrites of scalars replace statements, so the verifier's original order is the one after them.
    return ordered_by_stride(distributed(stamped(with_sums_freed(program))))
