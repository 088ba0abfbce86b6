"""Rules for the host code around GPU kernels. They are applied after the rules for loop nests."""

from __future__ import annotations

from autotune.ir.nodes import Body, Launch, LibraryCall, Loop, children
from autotune.ir.tree import find_all, locate, walk_paths
from autotune.ir.work import operations
from autotune.search_spaces.draft import Draft, up_to
from autotune.transformations import (
    CallOffload,
    GraphReplay,
    RemainderOffload,
    TransferMinimization,
)

# Beyond this, running on one GPU thread is likely slower than copying the data to the host
# and back.
_MOST_SERIAL_OPERATIONS = 4096
# For GPU kernels with more operations, launch overhead is hidden behind the previous kernel.
_SHORT_KERNEL = 1 << 27
_FEWEST_ITERATIONS = 4


def _library_calls(draft: Draft) -> None:
    calls = find_all(draft.program.body, LibraryCall)
    if any(call.function.runs_on_devices for call in calls) and draft.wants(
        "library calls on device", True, cautious=True
    ):
        draft.attempt(CallOffload())


def host_side(draft: Draft) -> None:
    _library_calls(draft)
    if draft.program.resident:
        _remainder(draft)
    draft.add(TransferMinimization())
    _graphs(draft, draft.program.body)


def _remainder(draft: Draft) -> None:
    every = _host_loops(draft.program.body)
    short = tuple(name for name in every if draft.work(name) <= _MOST_SERIAL_OPERATIONS)
    if short == every or not draft.wants("rest:long loops on one thread", False, cautious=True):
        every = short
    # Offloading fails if a loop's private temporaries do not fit on a GPU thread's stack.
    if not draft.attempt(RemainderOffload(every)):
        draft.attempt(RemainderOffload())


def _host_loops(body: Body) -> tuple[str, ...]:
    """The outermost loops that contain no GPU kernel launch."""
    found: tuple[str, ...] = ()
    for statement in body:
        if isinstance(statement, Loop) and not find_all([statement], Launch):
            found += (statement.name,)
        elif not isinstance(statement, Launch):
            found += _host_loops(children(statement))
    return found


def _graphs(draft: Draft, body: Body) -> None:
    for statement in body:
        if isinstance(statement, Launch) or not find_all([statement], Launch):
            continue
        if not isinstance(statement, Loop) or not _replay(draft, statement.name):
            _graphs(draft, children(statement))


def _replay(draft: Draft, name: str) -> bool:
    """Offer graph replay for a loop that launches short GPU kernels. Return False otherwise."""
    if draft.trips(name) < _FEWEST_ITERATIONS or not draft.preview(GraphReplay(name)):
        return False
    loop, path = locate(draft.program, name)
    launches = ((s, inner) for s, inner in walk_paths([loop], path) if isinstance(s, Launch))
    if all(operations(draft.program, s.body, inner) > _SHORT_KERNEL for s, inner in launches):
        return False
    sizes = up_to((0, 8, 32, 128), draft.trips(name))
    if iterations := draft.choose("iterations in a graph", sizes, 0, of=name):
        draft.add(GraphReplay(name, iterations))
    return True
