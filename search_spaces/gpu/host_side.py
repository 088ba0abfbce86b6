"""The rules for what the host does round the kernels. They come after those for the nests."""

from __future__ import annotations

from autotune.ir.nodes import Body, Launch, Loop, Program, children
from autotune.ir.tree import find_all, locate, walk_paths
from autotune.ir.work import operations
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import GraphReplay, RemainderOffload, TransferMinimization

# One GPU thread takes about as long for the first as a trip to the host takes.
_SERIAL_OPERATIONS = (4096, 2**62)
# The launch of a kernel with more operations is hidden behind the kernel before it.
_SHORT_KERNEL = 1 << 27
_FEWEST_ITERATIONS = 4


def host_side(draft: Draft) -> None:
    if draft.program.resident:
        _remainder(draft)
    draft.add(TransferMinimization())
    _graphs(draft, draft.program.body)


def _remainder(draft: Draft) -> None:
    outcomes: dict[Program, int] = {}
    for most in _SERIAL_OPERATIONS:
        if after := draft.preview(RemainderOffload(most)):
            outcomes.setdefault(after.program, most)
    if options := list(outcomes.values()):
        knob = "rest:most operations on one thread"
        draft.add(RemainderOffload(draft.choose(knob, options, options[0], cautious=True)))


def _graphs(draft: Draft, body: Body) -> None:
    for statement in body:
        if isinstance(statement, Launch) or not find_all([statement], Launch):
            continue
        if not isinstance(statement, Loop) or not _replay(draft, statement.name):
            _graphs(draft, children(statement))


def _replay(draft: Draft, name: str) -> bool:
    """Offer graphs for a loop of short kernels. False if it is no such loop."""
    if draft.trips(name) < _FEWEST_ITERATIONS or not draft.preview(GraphReplay(name)):
        return False
    loop, path = locate(draft.program, name)
    launches = ((s, inner) for s, inner in walk_paths([loop], path) if isinstance(s, Launch))
    if all(operations(draft.program, s.body, inner) > _SHORT_KERNEL for s, inner in launches):
        return False
    sizes = up_to((0, 8, 32, 128), draft.trips(name))
    if iterations := draft.choose(f"{name}:iterations in a graph", sizes, 0):
        draft.add(GraphReplay(name, iterations))
    return True
