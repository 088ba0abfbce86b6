"""Offer to compute a temporary array again instead of storing it: on a GPU, memory costs more."""

from __future__ import annotations

import math

from autotune.ir.dependences import Access, accesses
from autotune.ir.expr import loads
from autotune.ir.nodes import Assign
from autotune.ir.tree import find_all, loop_names, loops_of
from autotune.search_spaces.draft import Draft
from autotune.transformations import Recomputation

# An element that is read more often than this, as in a contraction, is always stored.
_MOST_READS = 16


def recompute_temporaries(draft: Draft, names: list[str]) -> list[str]:
    """Return those of the nests that remain."""
    for name in names:
        if name in loop_names(draft.program):
            stores = find_all([draft.loop(name)], Assign)
            if len(stores) == 1 and _wants(draft, name, stores[0]):
                draft.add(Recomputation(stores[0].target.array))
    remaining = set(loop_names(draft.program))
    return [name for name in names if name in remaining]


def _wants(draft: Draft, name: str, store: Assign) -> bool:
    array = store.target.array
    if store.combine or array in draft.program.visible or not draft.preview(Recomputation(array)):
        return False

    def count(access: Access) -> int:
        return math.prod(draft.trips(loop.name) for loop in loops_of(access.path))

    uses = [a for a in accesses(draft.program.body) if a.load.array == array]
    stored = sum(count(a) for a in uses if a.writes)
    reads = [count(a) for a in uses if not a.writes]
    if sum(reads) > _MOST_READS * stored:
        return False
    # Each use reads the operands in place of the array, which saves its store.
    operands = sum(len(load.args) >= len(store.target.args) for load in set(loads(store.value)))
    saves_traffic = sum(reads) * operands < sum(reads) + stored * (operands + 1)
    is_cheap = max(reads, default=0) <= stored and len(reads) <= 4
    return draft.wants("recompute", saves_traffic and is_cheap, of=name)
