"""The one kind of assignment in which NumPy may overwrite an element before it has read it."""

from __future__ import annotations

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.values import Array
from autotune.ir.expr import ZERO, Expr, Sym, all_of, op
from autotune.ir.linear import coefficient, is_affine
from autotune.ir.nodes import Loop


def require_orderly_copy(builder: Builder, target: Array, source: Array) -> None:
    """Between vectors that run the same way NumPy makes no temporary, even if their strides differ.

    It copies backwards if the source starts first, and else forwards.
    """
    if (target.rank, source.rank, source.base) != (1, 1, target.base) or target.mask:
        return
    written, read = target.parts[0].args, source.parts[0].args
    if not all(map(is_affine, (*written, *read))):
        return
    ours, theirs = ([coefficient(e, "?0") or 0 for e in args] for args in (written, read))
    leads = [next(filter(None, steps), 0) for steps in (ours, theirs)]
    if ours == theirs or leads[0] * leads[1] <= 0:
        return
    own, other = Sym("?0"), Sym("?other")
    # Across rows, the direction depends on how the array lies in memory.
    is_later: Expr = op("ne", own, other)
    if (
        leads[0] > 0
        and ours.index(leads[0]) == theirs.index(leads[1]) == 0
        and not any([*ours[1:], *theirs[1:]])
    ):
        starts = (array.at([ZERO]).parts[0].args[0] for array in (source, target))
        if (backwards := builder.decide(builder.simplify(op("lt", *starts)))) is not None:
            is_later = op("lt", other, own) if backwards else op("lt", own, other)
    same = (op("eq", *pair) for pair in zip(written, source.at([other]).parts[0].args, strict=True))
    loops = (Loop(name, ZERO, target.shape[0], ()) for name in ("?0", other.name))
    if builder.assumptions.decide(all_of([is_later, *same]), (*builder.path, *loops)) is not False:
        raise builder.refuse(
            "the two sides overlap with different strides, and NumPy may then overwrite an element before it reads it",
            "Add `.copy()` to the right side",
        )
