"""Offer to merge neighbouring loops that pass over the same data."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from autotune.ir.dependences import Kind
from autotune.ir.linear import interval
from autotune.ir.nodes import Loop
from autotune.ir.tree import (
    exact_ranges,
    find_all,
    local_names,
    locate,
    loops_of,
    read_names,
    touched_names,
    written_names,
)
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.draft import Draft, outermost_loops
from autotune.transformations import ArrayPrivatization, LoopFusion

# How many preceding loops are considered for fusion with a loop.
_REACH = 3


@dataclass(frozen=True)
class FusionPolicy:
    """What a processor gains by fusion. It sets the defaults, and the search may go against them.

    Loops are fused if that saves a pass over memory, and the fused loop's kind is among `welcome`.
    Handing on a temporary is reason enough once `enough_iterations` remain to run in parallel.
    A temporary becomes private to an iteration if it then has at most `most_private` elements.
    With `least_items`, nests that hand a temporary on share their loop over a batch's items, so that
    each item's stays in the cache.
    """

    welcome: Collection[Kind]
    enough_iterations: float = math.inf
    most_private: float = math.inf
    least_items: float = math.inf


def fuse_neighbours(draft: Draft, loops: Iterable[str], policy: FusionPolicy) -> list[str]:
    """Offer fusions of neighbouring loops, and return the loops that remain."""
    names: list[str] = []
    for name in loops:
        names.append(name)
        # A loop that has taken in another may now share an array with a still earlier one.
        while host := _host(draft, names[: names.index(name)], name, policy):
            fuse_neighbours(draft, outermost_loops(draft.loop(host).body), policy)
            names.remove(name)
            name = host
    for name in names:
        for loop in find_all([draft.loop(name)], Loop):
            shrink_temporaries(draft, loop.name, policy.most_private)
    return names


def shrink_temporaries(draft: Draft, name: str, most: float = math.inf) -> None:
    """Privatise the temporaries that an iteration writes and reads, if that lowers their rank."""
    loop = draft.loop(name)
    temporaries = (written_names(loop.body) & read_names(loop.body)) - draft.program.visible
    for array, container in draft.program.containers.items():
        if array in temporaries and container.shape and array not in local_names(loop.body):
            step = ArrayPrivatization(name, array)
            after = draft.preview(step)
            small = after.program.containers[array] if after else container
            elements = interval(small.elements, exact_ranges(draft.program))[1]
            if len(small.shape) < len(container.shape) and elements <= most:
                draft.add(step)


def _host(draft: Draft, earlier: list[str], name: str, policy: FusionPolicy) -> str | None:
    """The earlier loop that this one has been fused into, if any."""
    return next((e for e in earlier[: -_REACH - 1 : -1] if _fuses(draft, e, name, policy)), None)


def _fuses(draft: Draft, first: str, second: str, policy: FusionPolicy) -> bool:
    loops = draft.loop(first), draft.loop(second)
    used = [touched_names((loop,)) for loop in loops]
    ranks = {name: len(draft.program.containers[name].shape) for name in used[0] | used[1]}
    if not any(ranks[name] for name in used[0] & used[1]) or draft.has_decided(
        "fuse", of=(first, second)
    ):
        return False
    # Fusion would break up the perfect nest that a contraction's tiles need.
    found = (find_contraction(draft.band(s.name), draft.trips) for s in find_all(loops, Loop))
    tiled = {
        name
        for nest in found
        if nest
        for name in (nest.rows, nest.columns, nest.depth, *nest.other_sums)
    }
    handed_on = (written_names(loops[:1]) & used[1]) - draft.program.visible
    are_items = _are_items(draft, loops, policy)
    if tiled and (not are_items or tiled & {first, second}):
        return False
    fused = draft.preview(LoopFusion(first, second))
    if fused is None:
        return False
    saves_a_pass = any(ranks[name] == max(ranks.values()) for name in used[0] & used[1])
    kinds = {draft.verdict(name).kind for name in (first, second)}
    harmless = fused.verdict(first).kind in kinds & set(policy.welcome)
    if are_items and (tiled or handed_on) and fused.verdict(first).kind is Kind.MAP:
        saves_a_pass = harmless = True
    elif tiled:
        harmless = False
    saves_a_temporary = (
        bool(handed_on)
        and math.isfinite(policy.enough_iterations)
        and all(_iterations(draft, name) >= policy.enough_iterations for name in (first, second))
    )
    if not draft.wants(
        "fuse", (saves_a_pass or saves_a_temporary) and harmless, of=(first, second)
    ):
        return False
    draft.add(LoopFusion(first, second))
    return True


def _are_items(draft: Draft, loops: Sequence[Loop], policy: FusionPolicy) -> bool:
    """Whether two nests run over the same items, and there are enough of those to keep all cores busy."""
    first, second = loops
    outer = loops_of(locate(draft.program, first.name)[1])
    maps = [loop for loop in (*outer, first) if draft.verdict(loop.name).kind is Kind.MAP]
    return (
        (first.start, first.stop) == (second.start, second.stop)
        and all(find_all(loop.body, Loop) for loop in loops)
        and any(draft.trips(loop.name) >= policy.least_items for loop in maps)
    )


def _iterations(draft: Draft, name: str) -> int:
    """Those of the band, and of the maps around it."""
    outer = loops_of(locate(draft.program, name)[1])
    maps = [loop for loop in outer if draft.verdict(loop.name).kind is Kind.MAP]
    return math.prod(draft.trips(loop.name) for loop in (*maps, *draft.band(name)))
