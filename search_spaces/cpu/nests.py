"""The general rule for a loop nest on the CPU: order, tiles, threads, jamming and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice, permutations, product

from autotune.ir.dependences import Kind, accesses
from autotune.ir.expr import Sym, symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.nodes import Loop
from autotune.ir.tree import find_all, locate, loops_of, walk
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.cpu.leaves import leaf, leaves_of, side_by_side, vectors
from autotune.search_spaces.cpu.register_tiles import register_tiles
from autotune.search_spaces.cpu.skewed_tiles import chosen_plan, skewed_tiles
from autotune.search_spaces.cpu.threads import can_thread, is_uneven, is_worth_threads
from autotune.search_spaces.draft import Draft, Section, outermost_loops, up_to
from autotune.search_spaces.fusion import fuse_neighbours
from autotune.transformations import (
    LoopInterchange,
    LoopSplitting,
    LoopTiling,
    Multithreading,
)
from autotune.transformations.normal_form.loops import by_stride, stride_cost
from autotune.transformations.splitting import SIDES

_LEAST_SKEWED_WORK = 5000
_WELCOME = (Kind.MAP, Kind.REDUCE)
_TILE_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def cpu_program(draft: Draft, cpu: CpuLimits) -> None:
    fuse_neighbours(draft, draft.program.body, _WELCOME)
    statements = draft.program.body
    for position, statement in enumerate(statements):
        names, known = outermost_loops((statement,)), set(draft.offered)
        later = len(statements) - position - 1
        start = len(draft.program.body) - later - 1
        for name in names:
            cpu_nest(draft, name, cpu)
        if names:
            made = draft.program.body[start : len(draft.program.body) - later]
            # The count tells a nest from what fusion makes of it.
            label = f"{names[0]}/{len(list(walk([statement])))}"
            loops = frozenset(loop.name for loop in find_all(made, Loop))
            draft.sections.append(Section(label, frozenset(draft.offered.keys() - known), loops))


def cpu_nest(draft: Draft, name: str, cpu: CpuLimits, may_thread: bool = True) -> None:
    band = draft.band(name)
    may_skew = may_thread and "." not in name.rstrip(".0123456789")
    if nest := find_contraction(band, draft.trips):
        rule = partial(register_tiles, nest=nest, cpu=cpu, may_thread=may_thread)
        roomy = min(map(draft.trips, (nest.rows, nest.columns))) >= 4 and draft.work(name) > 20_000
        wanted = draft.allows(rule) and draft.wants(f"{name}:register tiles", roomy, cautious=roomy)
        if wanted and draft.attempt_rule(rule):
            return
    if (may_skew and _skewed(draft, name, cpu)) or _split(draft, band, cpu, may_thread):
        return
    order = _tiled(draft, _ordered(draft, [loop.name for loop in band]))
    is_leaf = not find_all(band[-1].body, Loop)
    threaded = _thread_loop(draft, order, cpu) if may_thread else None
    if is_leaf and threaded == order[-1]:
        # One loop cannot be both threads and vectors: give each a level.
        size = draft.choose(
            f"{threaded}:share", (8, 64, 256, 1024, 4096), draft.trips(threaded) // (8 * cpu.cores)
        )
        if draft.attempt(LoopTiling((threaded,), (size,))):
            order[-1:], threaded = [f"{threaded}.o", f"{threaded}.i"], f"{threaded}.o"
            order = order[-1:]
    if is_leaf:
        if leaf(draft, order, cpu) and threaded == order[-2]:
            threaded = f"{threaded}.o"
    else:
        inner = fuse_neighbours(draft, draft.loop(order[-1]).body, _WELCOME)
        if side_by_side(draft, order[-1], cpu):
            threaded = f"{threaded}.o" if threaded == order[-1] else threaded
        else:
            for nested in inner:
                cpu_nest(draft, nested, cpu, may_thread and not threaded)
    if threaded:
        chunks = (0, 1, 4, 16, 64)
        default = max(draft.trips(threaded) // (32 * cpu.cores), 1) * is_uneven(
            draft.loop(threaded)
        )
        # Handing out chunks by turns would make a reduction's rounding vary from run to run.
        is_map = draft.verdict(threaded).kind is Kind.MAP
        chunk = draft.choose(f"{threaded}:chunk", chunks, default, cautious=True) if is_map else 0
        draft.attempt(Multithreading(threaded, chunk))


def _skewed(draft: Draft, name: str, cpu: CpuLimits) -> bool:
    if draft.work(name) < _LEAST_SKEWED_WORK or draft.verdict(name).kind is not Kind.FOR:
        return False
    inner = leaves_of(draft.loop(name))
    has_vectors = any(draft.verdict(loop.name).kind is not Kind.FOR for loop in inner)
    if not (plan := chosen_plan(draft, name, cpu, has_vectors)):
        return False
    rule = partial(skewed_tiles, name=name, plan=plan, cpu=cpu, has_vectors=has_vectors)
    if not draft.attempt_rule(rule):
        return False
    made = [s for s in find_all(draft.program.body, Loop) if s.name.startswith(f"{name}.")]
    points = [s for s in made if s.name.startswith(f"{name}.p")]
    nested = {inner.name for s in points for inner in find_all(s.body, Loop)}
    for top in (s for s in points if s.name not in nested):
        nest = find_contraction(draft.band(top.name), draft.trips)
        if not (
            nest
            and draft.attempt_rule(partial(register_tiles, nest=nest, cpu=cpu, may_thread=False))
        ):
            for loop in leaves_of(top):
                if stride_cost(loop.name, loop.body) < 8 * len(accesses(loop.body)):
                    vectors(draft, loop.name, cpu)
    for loop in made:
        is_second = loop.name == f"{name}.t1" or loop.name.startswith(f"{name}.t1.")
        if (
            is_second
            and draft.decided.get(f"{name}:wavefront")
            and draft.verdict(loop.name).kind is Kind.MAP
        ):
            draft.attempt(Multithreading(loop.name, 1))
    return True


def _split(draft: Draft, band: Sequence[Loop], cpu: CpuLimits, may_thread: bool) -> bool:
    """A loop may be sequential only because one iteration changes a pivot that the others read."""
    for loop in band:
        pivots = [outer.name for outer in loops_of(locate(draft.program, loop.name)[1])]
        found = accesses(loop.body)
        meeting = {
            theirs.name
            for write, read in product((a for a in found if a.writes), found)
            if write.load.array == read.load.array
            for ours, theirs in zip(write.load.args, read.load.args, strict=True)
            if ours == Sym(loop.name) and isinstance(theirs, Sym) and theirs.name in pivots
        }
        if not meeting or draft.verdict(loop.name).kind is not Kind.FOR:
            continue
        step = LoopSplitting(loop.name, min(meeting))
        after = draft.preview(step)
        frees = after and all(
            after.verdict(f"{loop.name}.{side}").kind is Kind.MAP for side in SIDES
        )
        if frees and draft.wants(f"{loop.name}:split", True, cautious=True):
            draft.add(step)
            tops = [f"{loop.name}.{side}" for side in SIDES] if loop is band[0] else [band[0].name]
            for name in tops:
                cpu_nest(draft, name, cpu, may_thread)
            return True
    return False


def _ordered(draft: Draft, names: list[str]) -> list[str]:
    """Offer the legal orders of the innermost loops."""
    outer, inner = names[:-3], names[-3:]
    if len(inner) < 2:
        return names
    legal = {
        " ".join(order): order
        for order in permutations(inner)
        if list(order) == inner or draft.preview(LoopInterchange(order))
    }
    # Fusion may have made a perfect nest of loops that normalisation could not reorder.
    best = " ".join(by_stride(draft.band(inner[0])[: len(inner)]))
    default = best if best in legal else " ".join(inner)
    order = legal[draft.choose(f"{names[0]}:order", legal, default, cautious=True)]
    draft.attempt(LoopInterchange(order))
    return [*outer, *order]


def _tiled(draft: Draft, names: list[str]) -> list[str]:
    outer, inner = names[:-3], names[-3:]
    while len(inner) > 1 and not draft.preview(LoopTiling(tuple(inner), (32,) * len(inner))):
        outer, inner = [*outer, inner[0]], inner[1:]
    if len(inner) < 2:
        return names
    # An access that jumps in the innermost loop and steps in the next needs tiles to reuse lines.
    transposes = any(
        a.load.args
        and inner[-2] in symbols(a.load.args[-1])
        and inner[-1] in symbols(a.load) - symbols(a.load.args[-1])
        for a in accesses(draft.loop(inner[-1]).body)
    )
    if not draft.wants(f"{inner[0]}:tile", transposes and draft.trips(inner[-1]) > 64):
        return names
    defaults = [32] * (len(inner) - 1) + [32 if transposes else 512]
    sizes = [
        draft.choose(f"{name}:tile size", up_to(_TILE_SIZES, draft.trips(name)), default)
        for name, default in zip(inner, defaults, strict=True)
    ]
    if not draft.attempt(LoopTiling(tuple(inner), tuple(sizes))):
        return names
    return [*outer, *(f"{name}.o" for name in inner), *(f"{name}.i" for name in inner)]


def _thread_loop(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> str | None:
    candidates = list(islice((name for name in order if can_thread(draft, name)), 2))
    if not candidates:
        return None
    wide = [name for name in candidates if draft.trips(name) >= cpu.cores]
    # The threads of a reduction meet twice more, to add up their results in order.
    meetings = 3 if wide and draft.verdict(wide[0]).kind is Kind.REDUCE else 1
    default = wide[0] if wide and is_worth_threads(draft.work(wide[0]) // meetings, cpu) else "none"
    chosen = draft.choose(f"{order[0]}:threads", ("none", *candidates), default)
    return None if chosen == "none" else chosen
