"""Offer to merge neighbouring loops that pass over the same data."""

from __future__ import annotations

from collections.abc import Collection

from autotune.ir.dependences import Kind
from autotune.ir.nodes import Body, Loop
from autotune.ir.tree import find_all, local_names, read_names, touched_names, written_names
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.transformations import ArrayPrivatization, LoopFusion

# How many preceding loops are considered for fusion with a loop.
_REACH = 3


def fuse_neighbours(draft: Draft, body: Body, welcome: Collection[Kind]) -> list[str]:
    """Offer fusions, and return the outermost loops that remain.

    By default, loops are fused only if the fused loop's kind is among `welcome`.
    """
    names: list[str] = []
    for name in outermost_loops(body):
        earlier = (
            first for first in names[: -_REACH - 1 : -1] if _fuses(draft, first, name, welcome)
        )
        if host := next(earlier, None):
            fuse_neighbours(draft, draft.loop(host).body, welcome)
        else:
            names.append(name)
    for name in names:
        for loop in find_all([draft.loop(name)], Loop):
            shrink_temporaries(draft, loop.name)
    return names


def shrink_temporaries(draft: Draft, name: str) -> None:
    """Privatise the temporaries that an iteration writes and reads, if that lowers their rank."""
    loop = draft.loop(name)
    temporaries = (written_names(loop.body) & read_names(loop.body)) - draft.program.visible
    for array, container in draft.program.containers.items():
        if array in temporaries and container.shape and array not in local_names(loop.body):
            step = ArrayPrivatization(name, array)
            after = draft.preview(step)
            if after and len(after.program.containers[array].shape) < len(container.shape):
                draft.add(step)


def _fuses(draft: Draft, first: str, second: str, welcome: Collection[Kind]) -> bool:
    loops = draft.loop(first), draft.loop(second)
    used = [touched_names((loop,)) for loop in loops]
    ranks = {name: len(draft.program.containers[name].shape) for name in used[0] | used[1]}
    if not any(ranks[name] for name in used[0] & used[1]) or draft.has_decided(
        "fuse", of=(first, second)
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
    if not draft.wants("fuse", saves_a_pass and harmless, of=(first, second)):
        return False
    draft.add(LoopFusion(first, second))
    return True
