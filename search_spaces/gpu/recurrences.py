"""Rules for loops whose iterations hand something on: scans, and the time steps of a stencil."""

from __future__ import annotations

from contextlib import suppress

from autotune.ir.dependences import Kind
from autotune.ir.errors import IllegalScheduleError
from autotune.ir.linear import coefficient
from autotune.ir.nodes import Assign, Loop
from autotune.ir.siblings import siblings
from autotune.ir.tree import find_all, locate, loop_names, touched_names, written_names
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.fusion import shrink_temporaries
from autotune.transformations import CarryForwarding, LoopFusion, ScanSplitting, SweepFusion
from autotune.transformations.base import require
from autotune.transformations.gpu.scans import find_scan
from autotune.transformations.made import Role

_SHORTEST_SCAN, _SHORTEST_SPLIT, _MOST_CHUNKS = 64, 2048, 1024
_FEWEST_STEPS = 5


def is_scan(draft: Draft, name: str) -> bool:
    with suppress(IllegalScheduleError):
        return draft.trips(name) >= _SHORTEST_SCAN and bool(
            find_scan(draft.program, *locate(draft.program, name))
        )
    return False


def prepare_scans(draft: Draft, names: list[str]) -> list[str]:
    """Bring the scans in these nests to the form that threads can share. Return the nests that result."""
    for loop in find_all(map(draft.loop, names), Loop):
        match loop.body:
            case [Assign(target)] if target.args and coefficient(target.args[-1], loop.name) == 1:
                if (
                    loop.name in loop_names(draft.program)
                    and draft.trips(loop.name) >= _SHORTEST_SCAN - 1
                ):
                    _forward_carry(draft, loop.name)
    nests = []
    for name in (name for name in names if name in loop_names(draft.program)):
        parts = None
        if draft.trips(name) >= _SHORTEST_SPLIT and is_scan(draft, name):
            least = max(draft.trips(name) // _MOST_CHUNKS, _SHORTEST_SPLIT)
            chunk = draft.choose("scan chunk", [2**n for n in range(10, 21, 2)], least, of=name)
            parts = draft.try_add(ScanSplitting(name, chunk))
        depth = len(locate(draft.program, parts.all()[0] if parts else name)[1])
        nests += (
            [n for n in parts.all() if len(locate(draft.program, n)[1]) == depth]
            if parts
            else [name]
        )
    return nests


def _forward_carry(draft: Draft, name: str) -> None:
    if draft.verdict(name).kind is not Kind.FOR or not draft.preview(CarryForwarding(name)):
        return
    draft.add(CarryForwarding(name))
    loop, path = locate(draft.program, name)
    row = siblings(draft.program, path)
    # A map that takes the results on may join the scan, and then they need no array.
    for user in row[row.index(loop) + 1 :][:1]:
        if isinstance(user, Loop) and written_names(loop.body) & touched_names((user,)):
            with draft.all_or_nothing():
                require(draft.verdict(user.name).kind is Kind.MAP, "only a map joins a scan")
                draft.add(LoopFusion(name, user.name))
                shrink_temporaries(draft, name)
                find_scan(draft.program, *locate(draft.program, name))


def fuse_time_steps(draft: Draft, names: list[str]) -> list[str]:
    """Offer it for each time loop. Return the nests that result."""
    nests = []
    for name in names:
        is_time_loop = len(draft.loop(name).body) == 2 and draft.verdict(name).kind is Kind.FOR
        may_fuse = (
            is_time_loop and draft.trips(name) >= _FEWEST_STEPS and draft.preview(SweepFusion(name))
        )
        if may_fuse and draft.wants("fuse time steps", False, of=name):
            made = draft.add(SweepFusion(name))
            nests += [made.one(Role.COPY), made.outer(name)]
        nests.append(name)
    return nests
