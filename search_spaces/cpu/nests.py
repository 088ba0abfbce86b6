"""The general rule for a loop nest on the CPU: order, tiles, threads, jamming and vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, permutations, product, zip_longest

from autotune.ir.dependences import Kind, accesses
from autotune.ir.expr import Sym, symbols
from autotune.ir.limits import CpuLimits
from autotune.ir.nodes import Body, Loop
from autotune.ir.tree import find_all, locate, loops_of, walk
from autotune.ir.work import has_long_steps
from autotune.search_spaces.contractions import find_contraction
from autotune.search_spaces.cpu.direct_tiles import direct_tiles, suits_direct_tiles
from autotune.search_spaces.cpu.leaves import leaf, leaves_of, side_by_side, vectors
from autotune.search_spaces.cpu.register_tiles import register_tiles
from autotune.search_spaces.cpu.scratch_arrays import privatise_scratch_arrays
from autotune.search_spaces.cpu.skewed_tiles import chosen_plan, skewed_tiles
from autotune.search_spaces.cpu.threads import can_thread, is_uneven, is_worth_threads
from autotune.search_spaces.draft import Draft, Section, outermost_loops, up_to
from autotune.search_spaces.fusion import FusionPolicy, fuse_neighbours
from autotune.transformations import (
    LoopInterchange,
    LoopSplitting,
    LoopTiling,
    Multithreading,
)
from autotune.transformations.fill_fusion import filling_of
from autotune.transformations.made import Role
from autotune.transformations.normal_form.loops import by_stride, stride_cost

_LEAST_SKEWED_WORK = 5000
_TILE_SIZES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def _fusion(cpu: CpuLimits) -> FusionPolicy:
    return FusionPolicy((Kind.MAP, Kind.REDUCE), least_items=2 * cpu.cores)


def cpu_program(draft: Draft, cpu: CpuLimits) -> None:
    fuse_neighbours(draft, outermost_loops(draft.program.body), _fusion(cpu))
    privatise_scratch_arrays(draft)
    _in_sections(draft, lambda: draft.program.body, cpu)


def _in_turn(draft: Draft, names: Sequence[str]) -> Iterator[str]:
    """The nests as they are to be scheduled. One that fills an array waits for the sum that may absorb it."""
    waiting: list[str] = []
    for name, following in zip_longest(names, names[1:]):
        nest = following and find_contraction(draft.band(following), draft.trips)
        fill = nest and filling_of(draft.loop(name))
        if nest and fill and fill[0].target.array == nest.update.target.array:
            waiting.append(name)
            continue
        yield name
        remaining = _names_in(draft.program.body) if waiting else ()
        yield from (earlier for earlier in waiting if earlier in remaining)
        waiting.clear()


def _in_sections(draft: Draft, body: Callable[[], Body], cpu: CpuLimits) -> None:
    """Schedule each nest of a body that changes meanwhile, and note which knobs are its own."""
    for name in _in_turn(draft, outermost_loops(body())):
        known, sections, before = set(draft.offered), len(draft.sections), _names_in(body())
        # The statement count distinguishes this nest from a fused version of it in another candidate.
        label = f"{draft.roles.of(name)}/{len(list(walk([draft.loop(name)])))}"
        others = before - _names_in((draft.loop(name),))
        cpu_nest(draft, name, cpu)
        # The nests of a time loop have made sections of their own.
        if len(draft.sections) == sections:
            keys = frozenset(knob.key for knob in draft.offered.values() if knob.name not in known)
            draft.sections.append(Section(label, keys, _names_in(body()) - others))


def _names_in(body: Body) -> frozenset[str]:
    return frozenset(loop.name for loop in find_all(body, Loop))


def cpu_nest(draft: Draft, name: str, cpu: CpuLimits, may_thread: bool = True) -> None:
    band = draft.band(name)
    may_skew = may_thread and draft.roles.is_original(name)
    if nest := find_contraction(band, draft.trips):
        is_direct = draft.wants("direct tiles", suits_direct_tiles(draft, nest), of=name)
        is_direct = is_direct and draft.allows(
            partial(direct_tiles, nest=nest, cpu=cpu, may_thread=may_thread)
        )
        tiles = direct_tiles if is_direct else register_tiles
        rule = partial(tiles, nest=nest, cpu=cpu, may_thread=may_thread)
        roomy = min(map(draft.trips, (nest.rows, nest.columns))) >= 4 and draft.work(name) > 20_000
        is_offered = is_direct or not draft.explores or draft.allows(rule)
        wanted = is_offered and draft.wants("register tiles", roomy, cautious=roomy, of=name)
        if wanted and draft.attempt_rule(rule):
            return
    if (may_skew and _skewed(draft, name, cpu)) or _split_at_pivot(draft, band, cpu, may_thread):
        return
    order = _tiled(draft, _ordered(draft, [loop.name for loop in band]), cpu)
    is_leaf = not find_all(band[-1].body, Loop)
    threaded = _thread_loop(draft, order, cpu) if may_thread else None
    if is_leaf and threaded == order[-1]:
        # A loop cannot be both threaded and vectorised, so tile it into one loop for each.
        size = draft.choose(
            "share", (8, 64, 256, 1024, 4096), draft.trips(threaded) // (8 * cpu.cores), of=threaded
        )
        if tiled := draft.try_add(LoopTiling((threaded,), (size,))):
            order, threaded = [tiled.inner(threaded)], tiled.outer(threaded)
    if is_leaf:
        if (jammed := leaf(draft, order, cpu)) and threaded == order[-2]:
            threaded = jammed.outer(threaded)
    else:
        inner = fuse_neighbours(draft, outermost_loops(draft.loop(order[-1]).body), _fusion(cpu))
        if groups := side_by_side(draft, order[-1], cpu):
            threaded = groups if threaded == order[-1] else threaded
        elif may_thread and not threaded and _is_time_loop(draft, order[-1]):
            _in_sections(draft, lambda: draft.loop(order[-1]).body, cpu)
        else:
            for nested in _in_turn(draft, inner):
                cpu_nest(draft, nested, cpu, may_thread and not threaded)
    if threaded:
        chunks = (0, 1, 4, 16, 64)
        default = max(draft.trips(threaded) // (32 * cpu.cores), 1) * is_uneven(
            draft.loop(threaded)
        )
        # Dynamic scheduling would make a reduction's rounding vary from run to run.
        is_map = draft.verdict(threaded).kind is Kind.MAP
        chunk = draft.choose("chunk", chunks, default, cautious=True, of=threaded) if is_map else 0
        draft.attempt(Multithreading(threaded, chunk))


def _is_time_loop(draft: Draft, name: str) -> bool:
    """With a margin, since the printer asks the same once the nests have been rewritten."""
    loop, path = locate(draft.program, name)
    return not path and has_long_steps(draft.program, loop, margin=2)


def _skewed(draft: Draft, name: str, cpu: CpuLimits) -> bool:
    if draft.work(name) < _LEAST_SKEWED_WORK or draft.verdict(name).kind is not Kind.FOR:
        return False
    inner = leaves_of(draft.loop(name))
    has_vectors = any(draft.verdict(loop.name).kind is not Kind.FOR for loop in inner)
    if not (plan := chosen_plan(draft, name, cpu, has_vectors)):
        return False
    if not (made := skewed_tiles(draft, name, plan, cpu, has_vectors)):
        return False
    within_tiles = made.all(Role.INNER)
    points = [s for s in find_all(draft.program.body, Loop) if s.name in within_tiles]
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
    for front in made.all(Role.WAVEFRONT):
        if draft.verdict(front).kind is Kind.MAP:
            draft.attempt(Multithreading(front, 1))
    return True


def _split_at_pivot(draft: Draft, band: Sequence[Loop], cpu: CpuLimits, may_thread: bool) -> bool:
    """Index-set splitting, for a loop that is sequential only because of one of its iterations.

    It matches a loop `i` that writes `A[.., i, ..]` and uses `A[.., k, ..]` on the same axis, where
    `k` is the index of a loop around it, as in Floyd-Warshall. The iterations before, at and after
    `i == k` may then each be a map. Subscripts with an offset or a factor are not matched.
    """
    for loop in band:
        pivots = [outer.name for outer in loops_of(locate(draft.program, loop.name)[1])]
        found = accesses(loop.body) if pivots else ()
        meeting = {
            theirs.name
            for write, read in product((a for a in found if a.writes), found)
            if write.load.array == read.load.array
            for ours, theirs in zip(write.load.args, read.load.args, strict=True)
            if ours == Sym(loop.name) and isinstance(theirs, Sym) and theirs.name in pivots
        }
        if not meeting or draft.verdict(loop.name).kind is not Kind.FOR:
            continue
        step, scratch = LoopSplitting(loop.name, min(meeting, key=pivots.index)), draft.scratch()
        made = scratch.try_add(step)
        frees = made and all(scratch.verdict(s).kind is Kind.MAP for s in made.all(Role.PART))
        if frees and draft.wants("split", True, cautious=True, of=loop.name):
            pieces = draft.add(step).all(Role.PART)
            tops = pieces if loop is band[0] else [band[0].name]
            for name in tops:
                cpu_nest(draft, name, cpu, may_thread)
            return True
    return False


def _ordered(draft: Draft, names: list[str]) -> list[str]:
    """Offer the legal orders of the innermost loops."""
    outer, inner = names[:-3], names[-3:]
    if len(inner) < 2:
        return names
    # Fusion may have made a perfect nest of loops that normalisation could not reorder.
    best = tuple(by_stride(draft.band(inner[0])[: len(inner)]))
    orders = permutations(inner) if draft.explores else (tuple(inner), best)
    legal = [o for o in orders if list(o) == inner or draft.preview(LoopInterchange(o))]
    default = best if best in legal else tuple(inner)
    order = draft.choose_loops("order", legal, default, cautious=True, of=names[0])
    draft.attempt(LoopInterchange(order))
    return [*outer, *order]


def _tiled(draft: Draft, names: list[str], cpu: CpuLimits) -> list[str]:
    outer, inner = names[:-3], names[-3:]
    if len(inner) < 2:
        return names
    # Tiling reuses cache lines if an access is strided in the innermost loop but contiguous
    # in the next.
    transposes = any(
        a.load.args
        and inner[-2] in symbols(a.load.args[-1])
        and inner[-1] in symbols(a.load) - symbols(a.load.args[-1])
        for a in accesses(draft.loop(inner[-1]).body)
    )
    pays = transposes and draft.trips(inner[-1]) > 64
    if not (pays or draft.explores):
        return names
    while len(inner) > 1 and not draft.preview(LoopTiling(tuple(inner), (32,) * len(inner))):
        outer, inner = [*outer, inner[0]], inner[1:]
    if len(inner) < 2 or not draft.wants("tile", pays, of=inner[0]):
        return names
    defaults = [32] * (len(inner) - 1) + [512]
    if transposes:
        # Long runs on both sides suit the prefetcher, but the threads each need several tiles.
        defaults[-2:] = min(max(draft.trips(inner[-2]) // (4 * cpu.cores), 32), 128), 128
    sizes = [
        draft.choose("tile size", up_to(_TILE_SIZES, draft.trips(name)), default, of=name)
        for name, default in zip(inner, defaults, strict=True)
    ]
    if not (tiled := draft.try_add(LoopTiling(tuple(inner), tuple(sizes)))):
        return names
    return [*outer, *map(tiled.outer, inner), *map(tiled.inner, inner)]


def _thread_loop(draft: Draft, order: Sequence[str], cpu: CpuLimits) -> str | None:
    if not draft.explores and not is_worth_threads(draft.work(order[0]), cpu):
        return None
    candidates = list(islice((name for name in order if can_thread(draft, name)), 2))
    if not candidates:
        return None
    wide = [name for name in candidates if draft.trips(name) >= cpu.cores]
    # The threads of a reduction synchronise twice more, to combine their partial results in order.
    meetings = 3 if wide and draft.verdict(wide[0]).kind is Kind.REDUCE else 1
    pays = wide and is_worth_threads(draft.work(wide[0]) // meetings, cpu)
    options = [(), *((name,) for name in candidates)]
    chosen = draft.choose_loops("threads", options, (wide[0],) if pays else (), of=order[0])
    return chosen[0] if chosen else None
