"""Offer to merge neighbouring loops that pass over the same data."""

from __future__ import annotations

from collections.abc import Collection

from autotune.ir.dependences import Kind
from autotune.ir.nodes import Body, Loop
from autotune.ir.tree import find_all, touched_names
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.transformations import LoopFusion


def fuse_neighbours(draft: Draft, body: Body, welcome: Collection[Kind]) -> list[str]:
    """The outermost loops of the body after fusing. By default the result must be `welcome`."""
    names: list[str] = []
    for name in outermost_loops(body):
        if names and _fuses(draft, names[-1], name, welcome):
            fuse_neighbours(draft, draft.loop(names[-1]).body, welcome)
        else:
            names.append(name)
    return names


def _fuses(draft: Draft, first: str, second: str, welcome: Collection[Kind]) -> bool:
    loops = draft.loop(first), draft.loop(second)
    used = [touched_names((loop,)) for loop in loops]
    ranks = {name: len(draft.program.containers[name].shape) for name in used[0] | used[1]}
    if (
        not any(ranks[name] for name in used[0] & used[1])
        or f"{first}+{second}:fuse" in draft.knobs
    ):
        return False
    # Fusion would break up the perfect nest that a contraction's tiles need.
    if any(find_contraction(draft.band(s.name), draft.trips) for s in find_all(loops, Loop)):
        return False
    fused = draft.preview(LoopFusion(first, second))
    if fused is None:
        return False
    saves_a_pass = any(ranks[name] == max(ranks.values()) for name in used[0] & used[1])
    kinds = {draft.verdict(name).kind for name in (first, second)}
    harmless = fused.verdict(first).kind in kinds & set(welcome)
    if not draft.wants(f"{first}+{second}:fuse", saves_a_pass and harmless):
        return False
    draft.add(LoopFusion(first, second))
    return True
